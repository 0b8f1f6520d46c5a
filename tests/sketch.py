"""Small graphs written a node a line, sound or not, and reading them back."""

from contextlib import contextmanager

import pytest
import tfedit
from judge import tf1


def sketch(*lines):
    """Each line is `name op input... @group... /device`. All tensors are float32."""
    message = tf1.GraphDef(versions={"producer": 1000})
    for line in lines:
        name, op, *words = line.split()
        node = message.node.add(name=name, op=op, input=[w for w in words if w[0] not in "@/"])
        node.device = "".join(word for word in words if word[0] == "/")
        for group in (word[1:] for word in words if word[0] == "@"):
            node.attr["_class"].list.s.append(b"loc:@" + group.encode())
        if op != "NoOp":
            node.attr["dtype" if op in ("Placeholder", "VariableV2") else "T"].type = 1
        if op in ("AddN", "Merge"):
            node.attr["N"].i = sum(text[0] != "^" for text in node.input)
        if op == "VariableV2":
            node.attr["shape"].shape.SetInParent()
    return tfedit.load(message)


def inputs(graph, name):
    """The node's inputs as they are written."""
    return next(list(node.input) for node in graph.to_proto().node if node.name == name)


def names(items):
    return [item.name for item in items]


@contextmanager
def refused(graph, match, error=tfedit.EditError):
    """The block must raise and leave the graph as it was."""
    before = graph.to_bytes()
    with pytest.raises(error, match=match):
        yield
    assert graph.to_bytes() == before
    graph._audit()
