"""Groups of edits that hold or are undone together."""

import numpy as np
import pytest
from judge import run
from sketch import refused, sketch


class Abort(Exception):
    pass


@pytest.fixture
def graph():
    return sketch("x Placeholder", "a Neg x:0 @x", "b AddN a a ^x", "c Identity b", "d Square c")


def test_an_exception_undoes_everything(graph):
    removed = graph["c"]
    with refused(graph, "stop", Abort), graph.transaction():
        graph.rename({"a": "b", "b": "a"})
        added = graph.add("Mul", ["x", 2])
        graph.replace_uses("x", added)
        graph.insert_input("a", 1, 5)
        graph.bypass("c")
        graph.set_device("/cpu:0")
        graph.colocate("d", added)
        graph["d"].op = "Abs"
        graph.to_bytes()
        raise Abort("stop")
    assert removed.name == "c" and added not in graph
    assert graph.const(0).name == "Const" and graph.find(op="Abs") == []
    assert run(graph, "d:0", {"x:0": 1}) == 4


def test_transactions_nest(graph):
    with graph.transaction():
        graph.rename("a", "kept")
        with pytest.raises(Abort), graph.transaction():
            with graph.transaction():
                graph.rename("b", "undone")
            raise Abort
        with pytest.raises(ValueError):
            graph.rename("c", "x")
        graph.rename("d", "also")
    assert graph.names() == ["x", "kept", "b", "c", "also"]


def test_dtypes_may_change_one_by_one(graph):
    with graph.transaction():
        for node in graph:
            node.attrs["dtype" if node.op == "Placeholder" else "T"] = np.float16
    assert run(graph, "d:0", {"x:0": 1}).dtype == np.float16


def test_dtypes_must_fit_by_the_end(graph):
    with refused(graph, "rolled back.*'a'"), graph.transaction():
        graph["x"].attrs["dtype"] = "float64"


def test_a_copy_made_inside_keeps_the_edits(graph):
    with pytest.raises(Abort), graph.transaction():
        graph.rename("d", "out")
        copy = graph.copy()
        raise Abort
    assert "d" in graph and run(copy, "out:0", {"x:0": 1}) == 4
