"""What a batch remembers in its output folder, so that a rerun does only what is needed.

Workers leave a receipt for each model as they finish it, since the caller may be killed before it
hears. A run that ends merges the receipts into one file.
"""

from __future__ import annotations

import json
import posixpath
import uuid
from collections.abc import Iterable
from typing import Any, NamedTuple

from tfedit.batches.plan import look_up
from tfedit.storage import OWN_PREFIX, Local, Store, file_errors, locate


class Receipt(NamedTuple):
    name: str
    source: str
    key: str
    stamp: str | None
    """Of the output as it was written."""
    nodes_before: int
    nodes_after: int


def json_lines(records: Iterable[Any]) -> bytes:
    return "".join(f"{json.dumps(record._asdict())}\n" for record in records).encode()


def append(path: str, records: Iterable[Any]) -> None:
    with file_errors(path), open(path, "ab") as file:
        file.write(json_lines(records))


class ReceiptBook:
    """Where one call of a worker leaves its receipts."""

    def __init__(self, folder: str) -> None:
        self._store, path = locate(folder)
        self._path = f"{path}/{uuid.uuid4().hex}"
        self._count = 0

    def add(self, receipt: Receipt) -> None:
        self._count += 1
        if isinstance(self._store, Local):
            append(self._path, [receipt])
        else:
            self._store.write(f"{self._path}-{self._count}", json_lines([receipt]))


class Records:
    def __init__(self, store: Store, folder: str) -> None:
        self._store = store
        self._state = posixpath.join(folder, f"{OWN_PREFIX}state")
        self.loose_folder = posixpath.join(folder, f"{OWN_PREFIX}receipts")
        paths = [self._state] if store.stat(self._state) else []
        paths += [f"{self.loose_folder}/{name}" for name in store.files(self.loose_folder)]
        texts = look_up(store.read, paths, is_remote=not isinstance(store, Local))
        self.receipts: dict[str, set[Receipt]] = {}
        """By output. Interrupted runs may leave several, of which one at most fits the file."""
        for line in (line for text in texts for line in text.splitlines()):
            try:
                receipt = Receipt(**json.loads(line))
                self.receipts.setdefault(receipt.name, set()).add(receipt)
            except (ValueError, TypeError):
                continue  # A kill cut it short, so its model is done again.

    def close(self) -> None:
        merged = (receipt for name in sorted(self.receipts) for receipt in self.receipts[name])
        self._store.write(self._state, json_lines(merged))
        if self._store.is_folder(self.loose_folder):
            self._store.remove(self.loose_folder)
