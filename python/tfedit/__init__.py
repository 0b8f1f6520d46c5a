"""Edit TensorFlow graphs without TensorFlow."""

from tfedit import patterns, tf, transforms
from tfedit._core import MAX_INLINED_NODES, Node, Output, __version__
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
from tfedit.freezing import FrozenGraph, freeze
from tfedit.functions import Function, Functions, TensorRef, register_ops
from tfedit.graph import Graph, Problem, load
from tfedit.inlining import InlineReport, KeptCall
from tfedit.signatures import Composite, Signature, Sparse, TensorName
from tfedit.values import AttrRef, DType, FunctionRef, Shape
from tfedit.verification import OutputReport, Verification, verify

__all__ = [
    "MAX_INLINED_NODES",
    "AttrRef",
    "Attrs",
    "BatchReport",
    "BatchResult",
    "Body",
    "Change",
    "Composite",
    "DType",
    "Diff",
    "Drawing",
    "EditError",
    "Error",
    "FileError",
    "FilePermissionError",
    "FormatError",
    "FrozenGraph",
    "Function",
    "FunctionRef",
    "Functions",
    "Graph",
    "InlineReport",
    "KeptCall",
    "LimitError",
    "MissingExtraError",
    "MissingFileError",
    "Node",
    "NotFoundError",
    "Output",
    "OutputReport",
    "Problem",
    "Shape",
    "Signature",
    "Sparse",
    "TensorName",
    "TensorRef",
    "Verification",
    "__version__",
    "batch",
    "diff",
    "freeze",
    "load",
    "patterns",
    "register_ops",
    "tf",
    "transforms",
    "verify",
]
