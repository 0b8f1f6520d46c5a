"""The Graph Transform Tool's pipeline strings: `name(key=value, key="a value") name ...`."""

import re
from typing import NamedTuple

from tfedit.errors import EditError

_STEP = re.compile(r"[\s,]*(\w+)(\s*\()?")
_OPTION = re.compile(r"""[\s,]*([\w./:>-]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|([^\s,()"']+))""")
_CLOSE = re.compile(r"[\s,]*\)")
_END = re.compile(r"[\s,]*\Z")


class Call(NamedTuple):
    step: str
    options: dict[str, list[str]]
    """A key that is repeated has several values."""


def parse(text: str) -> list[Call]:
    calls, position = [], 0

    def expect(pattern: re.Pattern[str], what: str) -> re.Match[str]:
        nonlocal position
        if not (found := pattern.match(text, position)):
            rest = text[position:].strip()
            raise EditError(f"bad pipeline: expected {what} at {repr(rest[:40]) if rest else 'its end'}")
        position = found.end()
        return found

    while not _END.match(text, position):
        step, opens = expect(_STEP, "the name of a step").groups()
        calls.append(Call(step, {}))
        while opens and not _CLOSE.match(text, position):
            found = expect(_OPTION, f"key=value or ')' for {step}")
            value = next(value for value in found.groups()[1:] if value is not None)
            calls[-1].options.setdefault(found[1], []).append(re.sub(r'\\(["\\])', r"\1", value))
        if opens:
            expect(_CLOSE, "')'")
    return calls
