"""A rename reaches every reference, and leaves resources shared as they were."""

import pytest
import tensorflow as tf
import tfedit
from judge import build, run, session
from sketch import inputs, refused, sketch


@pytest.fixture
def graph():
    return sketch("a Placeholder", "s/b Neg a", "s AddN a:0 s/b a ^s/b @a", "s2/c Neg s")


def test_all_references_follow_with_their_spelling(graph):
    node = graph["a"]
    graph.rename("a", "x")
    graph["s/b"].name = "y"
    assert node.name == "x" and "a" not in graph
    assert inputs(graph, "s") == ["x:0", "y", "x", "^y"]
    assert graph["s"].attrs["_class"] == ["loc:@x"]
    assert run(graph, "s:0", {"x:0": 2}) == 2


def test_swap(graph):
    graph.rename({"a": "s/b", graph["s/b"]: "a"})
    assert inputs(graph, "a") == ["s/b"]
    assert run(graph, "a:0", {"s/b:0": 2}) == -2


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ("s", "t/u", "a t/u/b t/u s2/c"),
        ("s2/", "", "a s/b s c"),
        ("", "all", "all/a all/s/b all/s all/s2/c"),
        ("s", "s/b", "a s/b/b s/b s2/c"),
    ],
)
def test_scope(graph, old, new, result):
    graph.rename_scope(old, new)
    assert graph.names() == result.split()
    assert run(graph, f"{result.split()[-1]}:0", {f"{result.split()[0]}:0": 2}) == -2


@pytest.mark.parametrize("name", ["", "_a", "a b", "a:0", "^a", "/a", "é", "a\n"])
def test_illegal_names_are_refused(graph, name):
    with refused(graph, "not a legal"):
        graph.rename({"s": "fine", "a": name})


def test_taken_and_unknown_names_are_refused(graph):
    for renames in [{"a": "s"}, {"a": "x", "s": "x"}]:
        with refused(graph, "taken"):
            graph.rename(renames)
    with refused(graph, "absent", KeyError):
        graph.rename({"a": "x", "absent": "y"})
    with refused(graph, "no scope named 's3'", KeyError):
        graph.rename_scope("s3", "t")


def variables(**shared_names):
    graph = tfedit.Graph()
    for name, shared_name in shared_names.items():
        graph.add("VariableV2", name=name, attrs={"dtype": "int32", "shape": [], "shared_name": shared_name})
    return graph


def last_values(graph):
    """What each variable holds after the first is set to 0, the second to 1, and so on."""
    nodes = graph.find(op="VariableV2")
    assigns = [graph.add("Assign", [node, value]).name for value, node in enumerate(nodes)]
    with session(graph) as running:
        for assign in assigns:
            running.run(assign)
        return [running.run(f"{node.name}:0") for node in nodes]


@pytest.mark.parametrize(
    ("shared_names", "renames"),
    [
        ({"a": "", "b": "a"}, {"a": "x"}),
        ({"a": "", "b": "a", "c": ""}, {"a": "c", "c": "a"}),
        ({"a": "", "b": "x"}, {"a": "x"}),
        ({"a": "", "b": "x", "c": "", "d": ""}, {"d": "c", "c": "a", "a": "x"}),
    ],
)
def test_variables_share_as_they_did(shared_names, renames):
    graph = variables(**shared_names)
    graph.rename(renames)
    assert last_values(graph) == last_values(variables(**shared_names))


def test_shared_name_is_otherwise_left_alone():
    graph = variables(a="", b="b")
    graph.rename({"a": "x", "b": "y"})
    assert [node.attrs["shared_name"] for node in graph] == ["", "b"]


@pytest.mark.parametrize("var_name", ["", "temporary"])
def test_a_temporary_variable_is_still_found(var_name):
    def make():
        ref = tf.raw_ops.TemporaryVariable(shape=[], dtype=tf.float32, var_name=var_name, name="temporary")
        tf.raw_ops.DestroyTemporaryVariable(
            ref=tf.raw_ops.Assign(ref=ref, value=3.0), var_name="temporary", name="out"
        )

    graph = build(make)
    graph.rename("temporary", "scratch")
    assert run(graph, "out:0") == 3
