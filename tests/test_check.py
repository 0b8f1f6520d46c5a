"""`check` finds a fault exactly where TensorFlow refuses to import, and edits repair them."""

import pytest
import tensorflow as tf
import tfedit
from judge import run
from sketch import inputs, refused, sketch


def imports(graph):
    try:
        with tf.Graph().as_default():
            tf.import_graph_def(graph.to_proto(), name="")
    except (ValueError, tf.errors.OpError):
        return False
    return True


@pytest.mark.parametrize(
    ("lines", "kinds"),
    [
        (["a Neg x:0 ^x ^x @x @a"], []),
        (["a Neg b", "b Neg x"], []),
        (["m Merge x n", "n NextIteration m"], []),
        (["a Neg absent"], ["missing-input"]),
        (["a NoOp ^absent"], ["missing-input"]),
        (["x Placeholder"], ["duplicate-name"]),
        (["a Neg x:1"], ["bad-port"]),
        (["a NoOp", "b Neg a"], ["bad-port"]),
        (["a Less x x", "b Neg a"], ["dtype-mismatch"]),
        (["a Assign x x"], ["dtype-mismatch"]),
        (["a Neg x @absent"], ["dangling-colocation"]),
        (["a Neg b", "b Neg a"], ["cycle"]),
        (["a Neg x ^a"], ["cycle"]),
        (["a Add x ^x x"], ["input-order"]),
        (["a Add x"], ["input-count"]),
        (["a Cast x"], ["missing-attribute"] * 2),
        (["a! NoOp"], ["illegal-name"]),
    ],
    ids=str,
)
def test_it_agrees_with_tensorflow(lines, kinds):
    graph = sketch("x Placeholder", *lines)
    assert [problem.kind for problem in graph.check()] == kinds
    assert imports(graph) == (not kinds)


def test_an_unknown_op_is_no_fault():
    assert sketch("a Custom", "b Neg a:7").check() == []


def test_all_faults_come_at_once_and_name_their_nodes():
    problems = sketch("a Neg absent", "b NoOp @gone", "c Neg c").check()
    assert [problem.node for problem in problems] == ["a", "b", "c"]
    assert "'absent'" in str(problems[0]) and "'gone'" in str(problems[1])


@pytest.mark.parametrize(
    "repair",
    [
        lambda graph: graph.rename("x", "absent"),
        lambda graph: graph.const(2.0, name="absent"),
        lambda graph: graph.add("Identity", "x", name="absent"),
        lambda graph: (graph.replace_uses("absent", "x", whole_node=True), graph.drop_dangling_colocation()),
        lambda graph: (
            graph.set_input("out", 0, "x"),
            graph.remove_control_input("out", "^absent"),
            graph.move_colocation("absent", "x"),
        ),
    ],
)
def test_a_missing_node_can_be_supplied_or_replaced(repair):
    graph = sketch("out Neg absent ^absent @absent")
    graph.const(2.0, name="x")
    repair(graph)
    assert run(graph, "out:0") == -2


def test_a_missing_node_gains_no_users_and_needs_the_right_dtype():
    graph = sketch("out Neg absent")
    missing = graph["out"].inputs[0]
    with refused(graph, "absent", KeyError):
        graph.add("Neg", missing, attrs={"T": "float32"})
    with refused(graph, "needs float32"):
        graph.const(1, name="absent")
    assert run(graph.extract("out", missing), "out:0", {"absent:0": 1}) == -1


def test_other_faults_can_be_repaired():
    graph = sketch("x Placeholder", "x Placeholder", "a Neg b", "b Neg a", "c Add b:4", "d Add c ^x c")
    with pytest.raises(ValueError, match="cycle"):
        graph.topological_order()
    graph.rename(list(graph)[1], "unused")
    graph.set_input("a", 0, "x")
    graph.set_input("c", 0, "b")
    graph.insert_input("c", 1, 10)
    graph.remove_control_input("d", "x")
    assert inputs(graph, "d") == ["c", "c"]
    assert run(graph, "d:0", {"x:0": 1}) == 22


@pytest.fixture
def chain():
    return sketch("n0 Placeholder", *(f"n{i + 1} Neg n{i}" for i in range(20_000)))


def test_a_long_cycle_is_refused_before_anything_is_written(chain, tmp_path):
    chain.set_input("n1", 0, "n20000")
    assert [problem.kind for problem in chain.check()] == ["cycle"]
    for write in [chain.to_bytes, chain.copy().to_text, lambda: chain.save(tmp_path / "out.pb")]:
        with pytest.raises(tfedit.EditError, match=r"'n1'.*cycle"):
            write()
    assert list(tmp_path.iterdir()) == []
    chain.set_input("n1", 0, "n0")
    assert tfedit.load(chain.to_bytes()).check() == []


def test_a_long_cycle_is_undone_with_its_transaction(chain):
    with refused(chain, "cycle"), chain.transaction():
        chain.add_control_input("n0", "n20000")
        chain.to_bytes()
    assert chain.check() == []


def test_a_short_cycle_in_a_large_graph_is_refused_at_once(chain):
    with refused(chain, "cycle"):
        chain.set_input("n15000", 0, "n15010")


def test_a_far_edge_that_closes_no_cycle_is_written(chain):
    chain.set_input("n10001", 0, "n0")
    chain.set_input("n1", 0, "n20000")
    assert tfedit.load(chain.to_bytes()).topological_order()[-1].name == "n10000"
    chain._audit()
