"""The values that both models are fed: those given, and seeded random ones for the rest."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfedit.errors import EditError, FileError, FormatError, NotFoundError
from tfedit.graph import Graph, Path
from tfedit.tf.composites import components, composite_type, from_dense
from tfedit.values import DType
from tfedit.verification.compare import INEXACT
from tfedit.verification.matching import Side, parts

# Stand-ins for unknown sizes.
BATCH, LENGTH = 2, 8
# Integers are often indices, and few tables are smaller than this.
INTEGERS = 3
WORDS = [b"0", b"1", b"2", b"3"]


def make_feeds(
    sides: Sequence[Side],
    inputs: Mapping[str, Any] | Path | None,
    shapes: Mapping[str, Sequence[int]],
    seed: int,
) -> dict[str, NDArray[Any]]:
    given = dict(inputs if isinstance(inputs, Mapping) else {} if inputs is None else _read_arrays(inputs))
    composites = {key: value for side in sides for key, value in side.composites.items()}
    given = {_key(sides, composites, name): value for name, value in given.items()}
    shapes = {_key(sides, composites, name): shape for name, shape in shapes.items()}
    random, words = np.random.default_rng(seed), _words(side.graph for side in sides)

    for key, value in sorted(composites.items()):
        keys = [part for part, _ in parts(key, value)]
        if key not in given and not any(part in given for part in keys):
            dtype, shape = composite_type(key, value)
            dense = _random(key, dtype, shapes.get(key, shape), random, words)
            given[key] = from_dense(dense, value)
        if key in given:
            arrays = components(given.pop(key))
            if len(arrays) != len(keys):
                raise EditError(f"the input {key!r} takes a sparse or composite tensor, or else {keys}")
            given.update(zip(keys, arrays, strict=True))

    feeds = {}
    for key in sorted({*given, *(key for side in sides for key in side.needed_inputs())}):
        tensors = [side.inputs[key] for side in sides if key in side.inputs]
        dtypes = sorted({DType(tensor.dtype).base for tensor in tensors if tensor.dtype})
        if len(dtypes) != 1:
            raise EditError(f"the input {key!r} needs one dtype in both models, and has {dtypes}")
        if key in given:
            feeds[key] = _converted(key, given[key], dtypes[0])
        elif len(tensors) == 1:
            which = "first" if key in sides[0].inputs else "second"
            raise EditError(f"only the {which} model has the input {key!r}, so give its value")
        else:
            known = _merged(*(tensor.shape for tensor in tensors))
            feeds[key] = _random(key, dtypes[0], shapes.get(key, known), random, words)
    return feeds


def _read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    try:
        with np.lib.npyio.NpzFile(path) as arrays:  # type: ignore[arg-type]
            return dict(arrays)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, zipfile.BadZipFile) as error:
        raise FormatError(f"{path} is not an .npz file of plain arrays: {error}") from error


def _key(sides: Sequence[Side], composites: Mapping[str, Any], name: str) -> str:
    keys = [*composites, *(key for side in sides for key in side.inputs)]
    by_tensor = (key for side in sides for key, own in side.inputs.items() if own in (name, f"{name}:0"))
    key = name if name in keys else next(by_tensor, None)
    if key is None:
        raise NotFoundError(f"neither model has the input {name!r}, only {sorted(set(keys))}")
    return key


def _converted(key: str, value: Any, dtype: DType) -> NDArray[Any]:
    try:
        return Graph().const(value.numpy() if hasattr(value, "numpy") else value, dtype=dtype).value
    except (TypeError, ValueError) as error:
        raise EditError(f"the input {key!r} takes {dtype}: {error}") from error


def _merged(a: Sequence[int | None] | None, b: Sequence[int | None] | None) -> Sequence[int | None] | None:
    if a is None or b is None or len(a) != len(b):
        return b if a is None else a
    return [other if size is None else size for size, other in zip(a, b, strict=True)]


def _words(graphs: Iterable[Graph]) -> list[bytes]:
    """Keys of the models' tables, since made-up strings would all be looked up in vain."""
    fills = (node for graph in graphs for node in graph.find(["LookupTableImportV2", "InitializeTableV2"]))
    keys = (tensor.node for fill in fills for tensor in fill.inputs[1:2] if tensor.dtype == "string")
    return sorted({word for node in keys if node.op == "Const" for word in node.value.flat[:1000]}) or WORDS


def _random(
    key: str,
    dtype: DType,
    shape: Sequence[int | None] | None,
    random: np.random.Generator,
    words: list[bytes],
) -> NDArray[Any]:
    if shape is None:
        raise EditError(f"the input {key!r} has an unknown rank, so give its shape or its value")
    if dtype in ("resource", "variant"):
        raise EditError(f"the input {key!r} is a {dtype}, which cannot be fed")
    dims = [(LENGTH if axis else BATCH) if size is None else size for axis, size in enumerate(shape)]
    values: Any
    if dtype == "string":
        return np.asarray(np.array(words, object)[random.integers(len(words), size=dims)], object)
    if dtype.startswith("complex"):
        values = random.standard_normal(dims) + 1j * random.standard_normal(dims)
    elif dtype.startswith(INEXACT):
        values = random.standard_normal(dims)
    else:
        values = random.integers(2 if dtype == "bool" else INTEGERS, size=dims)
    return np.asarray(values).astype(dtype.numpy)
