"""Optional dependencies."""

import importlib
from typing import Any

from tfedit.errors import MissingExtraError


def require(module: str, extra: str, purpose: str) -> Any:
    """The module, or an error that says what needs it and which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(f"{purpose} needs {module}; install tfedit's `{extra}` extra") from error
