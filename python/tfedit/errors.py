"""tfedit's exceptions. Each is also the builtin that Python code would catch for it."""


class Error(Exception):
    """The base of all that tfedit raises."""


class NotFoundError(Error, KeyError):
    """No node, function, attribute or variable has the name."""

    # KeyError would show the message in quotes.
    __str__ = Exception.__str__


class EditError(Error, ValueError):
    """An edit or an argument was refused. Nothing has changed."""


class FormatError(Error, ValueError):
    """The data is damaged, or is not a TensorFlow graph."""


class LimitError(Error, ValueError):
    """The input or the result is past a stated limit."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """The file or its folder does not exist."""


class FilePermissionError(FileError, PermissionError):
    """The file may not be read or written."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""
