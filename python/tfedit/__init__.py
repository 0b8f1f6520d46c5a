"""Edit TensorFlow graphs without TensorFlow."""

from tfedit._core import Node, Output, __version__
from tfedit.batches import BatchReport, BatchResult, batch
from tfedit.body import Attrs, Body
from tfedit.diffs import Change, Diff, diff
from tfedit.drawing import Drawing
from tfedit.errors import (
    EditError,
    Error,
    FileError,
    FilePermissionError,
    FormatError,
    LimitError,
    MissingExtraError,
    MissingFileError,
    NotFoundError,
)
from tfedit.graph import Graph, Problem, load
from tfedit.values import AttrRef, DType, FunctionRef, Shape

__all__ = [
    "AttrRef",
    "Attrs",
    "BatchReport",
    "BatchResult",
    "Body",
    "Change",
    "DType",
    "Diff",
    "Drawing",
    "EditError",
    "Error",
    "FileError",
    "FilePermissionError",
    "FormatError",
    "FunctionRef",
    "Graph",
    "LimitError",
    "MissingExtraError",
    "MissingFileError",
    "Node",
    "NotFoundError",
    "Output",
    "Problem",
    "Shape",
    "__version__",
    "batch",
    "diff",
    "load",
]
