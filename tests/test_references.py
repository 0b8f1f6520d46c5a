"""Rewiring inputs and control edges, and removing nodes."""

import numpy as np
import pytest
import tfedit
from judge import imported, run
from sketch import inputs, refused, sketch


@pytest.fixture
def graph():
    return sketch(
        "x Placeholder", "y Placeholder", "a Neg x", "b AddN a y:0 a ^y ^y", "c Square a", "d NoOp ^a"
    )


@pytest.fixture
def branches():
    graph = sketch("x Placeholder", "after NoOp")
    graph.add("Switch", ["x", graph.add("Placeholder", name="p", attrs={"dtype": bool})], name="switch")
    return graph


def test_replace_uses_leaves_other_inputs_as_they_are(graph):
    assert graph.replace_uses("a", "y") == 3
    assert inputs(graph, "b") == ["y", "y:0", "y", "^y", "^y"]
    assert inputs(graph, "d") == ["^a"]


def test_the_replacement_itself_is_skipped(graph):
    graph.replace_uses("a", graph.add("Mul", ["a", 10], name="scaled"))
    assert inputs(graph, "scaled")[0] == "a"
    assert run(graph, "c:0", {"x:0": 2}) == 400


def test_inserting_several_nodes_takes_exclude(graph):
    first = graph.add("Abs", "a")
    last = graph.add("Sqrt", first)
    with refused(graph, "cycle.*exclude='Abs'"):
        graph.replace_uses("a", last)
    graph.replace_uses("a", last, exclude=first)
    assert run(graph, "c:0", {"x:0": 4}) == 4


def test_given_consumers_and_literals(graph):
    assert graph.replace_uses("a", 3, consumers=["c", "d"]) == 1
    assert run(graph, ["b:0", "c:0"], {"x:0": 1, "y:0": 0}) == [-2, 9]


def test_whole_node_moves_ports_and_control_edges(graph):
    old, new = (graph.add("IdentityN", order) for order in (["x", "y"], ["y", "x"]))
    graph.add("Sub", [*old.outputs, "^IdentityN"], name="out")
    with refused(graph, "no output 1"):
        graph.replace_uses(old, "a", whole_node=True)
    assert graph.replace_uses(old, new, whole_node=True) == 3
    assert inputs(graph, "out") == ["IdentityN_1", "IdentityN_1:1", "^IdentityN_1"]
    assert run(graph, "out:0", {"x:0": 1, "y:0": 5}) == 4


def test_mismatches_self_edges_and_cycles_are_refused(graph):
    integer = graph.const(1)
    with refused(graph, "'b'.*needs float32.*int32"):
        graph.replace_uses("a", integer)
    with refused(graph, "its own input"):
        graph.set_input("a", 0, "a")
    with refused(graph, "its own input"):
        graph.add_control_input("a", ["y", "a"])
    with refused(graph, "cycle"):
        graph.set_input("a", 0, "c")
    with refused(graph, "cycle"):
        graph.add_control_input("x", "d")
    with refused(graph, "its own input"):
        graph.insert_input("b", 0, "b")
    with refused(graph, "no input 1"):
        graph.set_input("a", 1, 2.0)


def test_a_ref_reads_as_a_value_but_not_the_reverse():
    graph = sketch("v VariableV2", "x Placeholder", "set Assign v x", "y Neg x")
    graph.set_input("y", 0, "v")
    imported(graph)
    with refused(graph, "float32_ref"):
        graph.set_input("set", 0, "x")


def test_counts_follow_inserted_and_removed_inputs():
    graph = tfedit.Graph()
    concat = graph.add("ConcatV2", [[1.0], [2.0], 0], name="out")
    graph.insert_input(concat, 2, [3])
    graph.insert_input(concat, 0, [0.5])
    graph.remove_input(concat, 1)
    assert concat.attrs["N"] == 3
    assert run(graph, "out:0").tolist() == [0.5, 2, 3]
    with refused(graph, "not in a list"):
        graph.remove_input(concat, -1)
    with refused(graph, "needs float32"):
        graph.insert_input(concat, 0, concat.inputs[-1])
    graph.remove_input(concat, 0)
    with refused(graph, "at least 2"):
        graph.remove_input(concat, 0)


def test_type_lists_and_their_outputs_follow():
    graph = tfedit.Graph()
    both = graph.add("IdentityN", [1.5, b"text"])
    graph.add("Identity", both.outputs[1], name="out")
    graph.insert_input(both, 0, 7)
    assert both.attrs["T"] == ["int32", "float32", "string"]
    graph.remove_input(both, 1)
    assert run(graph, ["IdentityN:0", "out:0"]) == [7, b"text"]
    with refused(graph, "'out'.*uses it"):
        graph.remove_input(both, 1)


def test_control_inputs(graph):
    graph.add_control_input("c", ["y", "^d", "y:0"])
    assert inputs(graph, "c") == ["a", "^y", "^d"]
    graph.remove_control_input("b", ["y", "x"])
    assert inputs(graph, "b") == ["a", "y:0", "a"]


def test_control_edges_from_a_switch_are_anchored(branches):
    with refused(branches, "switch:1"):
        branches.add_control_input("after", "switch")
    branches.add_control_input("after", "switch:1")
    assert inputs(branches, "after") == ["^ConstantFoldingCtrl/switch_1"]
    gated = [branches.const(float(port)) for port in (0, 1)]
    for port, node in enumerate(gated):
        branches.add_control_input(node, f"switch:{port}")
    assert len(branches.find(op="Identity")) == 2
    branches.add("Merge", gated)
    assert [run(branches, "Merge:0", {"x:0": 0, "p:0": p}) for p in (False, True)] == [0, 1]
    branches.remove_control_input("after", "switch:1")
    assert inputs(branches, "after") == []


def test_a_switch_gains_no_control_consumers(branches):
    branches.add("NoOp", "^after")
    with refused(branches, "does not tell the branch"):
        branches.replace_uses("after", "switch", whole_node=True)


def test_remove(graph):
    with refused(graph, "'b'.*uses it"):
        graph.remove(["d", "a"])
    with refused(graph, "'d'.*drop_control"):
        graph.remove(["a", "b", "c"])
    graph.remove(["a", "b", "c", "c"], drop_control=True)
    assert graph.names() == ["x", "y", "d"] and inputs(graph, "d") == []


def test_bypass_keeps_the_order_of_execution():
    graph = sketch(
        "x Placeholder", "first NoOp", "a Identity x ^first", "b Identity a", "c Neg b", "d NoOp ^b"
    )
    graph.bypass(["b", "a"])
    assert inputs(graph, "c") == ["x", "^first"]
    assert inputs(graph, "d") == ["^x", "^first"]
    assert run(graph, "c:0", {"x:0": 1}) == -1


def test_bypass_picks_an_input_and_checks_it(graph):
    graph.add("Neg", graph.add("Sub", ["x", "y"]), name="out")
    graph.bypass("Sub", 1)
    assert inputs(graph, "out") == ["y"]
    graph.add("Neg", graph.add("Cast", "x", attrs={"DstT": np.int32}))
    with refused(graph, "cannot bypass node 'Cast'.*int32"):
        graph.bypass("Cast")
    with refused(graph, "no input 0"):
        graph.bypass("x")


def test_bypassing_the_pivot_of_a_branch(branches):
    branches.add("Identity", "switch:1", name="pivot")
    branches.add("Identity", ["switch:1", "^pivot"], name="twin")
    branches.add_control_input("after", "pivot")
    branches.bypass("pivot")
    assert inputs(branches, "twin") == ["switch:1"]
    assert [node.inputs for node in branches["after"].control_inputs] == [[branches.tensor("switch:1")]]
    imported(branches)
