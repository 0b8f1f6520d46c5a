"""The structural steps, judged by TensorFlow and the Graph Transform Tool, and pipelines of them."""

import contextlib
import json

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from click.testing import CliRunner
from judge import build, imported, run, session, tf1, v1_control_flow
from tensorflow.python.util._pywrap_transform_graph import TransformGraphWithStringInputs
from tfedit import transforms
from tfedit.cli import main

X = np.float32([[1, -2], [3, 4]])
SAFE_STEPS = [
    "strip_unused_nodes",
    "remove_nodes(op=Identity, op=CheckNumerics, max_inputs=9)",
    "remove_training_nodes",
    "remove_control_dependencies",
    "remove_device",
    'set_device(device="/device:CPU:0")',
    "remove_attribute(attribute_name=_class)",
    "rename_attribute(old_attribute_name=_output_shapes, new_attribute_name=_shapes)",
    "rename_op(old_op_name=AddV2, new_op_name=Add)",
    "strip_default_attributes",
    "strip_default_attributes add_default_attributes",
    "merge_duplicate_nodes",
    "sort_by_execution_order",
    "obfuscate_names",
    "fold_constants(clear_output_shapes=true)",
    "fold_batch_norms fold_old_batch_norms",
    "inline_partitionedcall",
    "optimize_for_inference",
]


def plain():
    x = tf1.placeholder(tf.float32, [2, 2], name="x")
    with tf.device("/device:CPU:0"):
        hidden = tf.nn.relu(tf.matmul(tf.identity(x), tf.identity(tf.constant(X, name="w"))), name="hidden")
    checked = tf.debugging.check_numerics(hidden, "bad")
    with tf.control_dependencies([tf.identity(x)]):
        both = (checked + 1.0) * (checked + 1.0)
    tf.exp(x, name="unused")
    tf.identity(both, name="y")


def tangled():
    @tf.function(autograph=False)
    def double(value):
        first, second = tf.split(tf.identity(value), 2)
        return tf.concat([tf.identity(second) + 1.0, first + 1.0], 0) * (tf.constant(1.0) + 1.0)

    x = tf1.placeholder(tf.float32, [2, 2], name="x")
    anchor = tf.identity(x, name="anchor")
    with tf1.colocate_with(anchor):
        start = double(anchor) + tf.abs(x)
    step = lambda i, v: (i + 1, tf.cond(i < 1, lambda: tf.identity(v) + 1.0, lambda: double(v)))  # noqa: E731
    tf.identity(tf.while_loop(lambda i, _: i < 3, step, [0, start])[1], name="y")
    tf.exp(x)


def tangled_v1():
    with v1_control_flow():
        tangled()


@pytest.mark.parametrize("make", [plain, tangled, tangled_v1])
@pytest.mark.parametrize("pipeline", SAFE_STEPS)
def test_steps_keep_the_outputs(make, pipeline):
    graph = build(make, add_shapes=True)
    expected, twin = run(graph, "y:0", {"x:0": X}), graph.copy()
    graph.transform(pipeline, inputs=["x"], outputs=["y"])
    np.testing.assert_array_equal(run(graph, "y:0", {"x:0": X}), expected)
    assert graph.check(strict=True) == []
    twin.transform(pipeline, inputs=["x"], outputs=["y"])
    assert twin.to_bytes() == graph.to_bytes()


@pytest.mark.parametrize("pipeline", SAFE_STEPS)
def test_a_failed_pipeline_changes_nothing(pipeline):
    graph = build(tangled_v1)
    before = graph.to_bytes()
    with pytest.raises(KeyError, match="rename_node: no node named 'absent'"):
        graph.transform(f"{pipeline} rename_node(old_node_name=absent, new_node_name=b)", outputs="y")
    graph._audit()
    assert graph.to_bytes() == before


@pytest.mark.parametrize(
    ("pipeline", "inputs"),
    [
        ("strip_unused_nodes", "x"),
        ('strip_unused_nodes(type=float, shape="2,2")', "hidden"),
        ('strip_unused_nodes(name=hidden, type_for_name=float, shape_for_name="1,2")', "hidden"),
        ("remove_nodes(op=Identity, op=CheckNumerics)", "x"),
        ("remove_control_dependencies", "x"),
        ("remove_device", "x"),
        ('set_device(device="/job:worker", if_default=true)', "x"),
        ("remove_attribute(attribute_name=transpose_a, op_name=MatMul)", "x"),
        ("rename_attribute(old_attribute_name=grad_a, new_attribute_name=_a)", "x"),
        ("rename_op(old_op_name=Relu, new_op_name=Elu)", "x"),
        ("rename_node(old_node_name=hidden, new_node_name=layer/out)", "x"),
        ("remove_attribute(attribute_name=transpose_b) add_default_attributes", "x"),
        ("sort_by_execution_order", "x"),
    ],
)
def test_results_agree_with_the_graph_transform_tool(pipeline, inputs):
    def nodes(data):
        return {node.name: node for node in tf1.GraphDef.FromString(data).node}

    graph = build(plain)
    theirs = TransformGraphWithStringInputs(graph.to_bytes(), inputs.encode(), b"y", pipeline.encode())
    graph.transform(pipeline, inputs=inputs, outputs="y")
    assert nodes(graph.to_bytes()) == nodes(theirs)


def test_steps_reach_into_functions():
    graph = build(tangled)
    graph.transform("remove_nodes(op=Identity) rename_op(old_op_name=AddV2, new_op_name=Add) obfuscate_names")
    for function in graph.functions.values():
        assert not function.find(op="AddV2")
        assert all(not node.consumers for node in function.find(op="Identity") if not node.control_inputs)
        assert all(len(name) <= 2 for name in function.names())


def test_a_function_is_refused_where_a_graph_is_needed():
    graph = build(tangled)
    function = next(iter(graph.functions.values()))
    for call in lambda: transforms.fold_constants(function), lambda: graph.merge(function, "p"):
        with pytest.raises(ValueError, match="whole graph"):
            call()


def test_strip_drops_uncalled_functions_and_keeps_handles():
    graph = build(tangled)
    x = graph["x"]
    assert transforms.strip_unused_nodes(graph, outputs="Abs") > 0
    assert (graph.names(), len(graph.functions), x.consumers) == (["x", "Abs"], 0, [graph["Abs"]])


def test_strip_cuts_at_any_output():
    graph = build(lambda: tf.subtract(*tf.split(tf.constant([5, 3]), 2, name="s"), name="y"), add_shapes=True)
    graph.transform("strip_unused_nodes fold_constants", inputs="s:1", outputs="y")
    assert run(graph, "y:0", {"s_1:0": [1]}) == [4]


def test_strip_refuses_a_wrong_dtype_and_unknown_outputs():
    graph = build(plain)
    with pytest.raises(ValueError, match="'hidden:0' cannot be a int32 Placeholder"):
        graph.transform("strip_unused_nodes(type=int32)", inputs="hidden", outputs="y")
    with pytest.raises(ValueError, match="name the outputs"):
        graph.transform("strip_unused_nodes")


def test_nodes_colocated_through_a_removed_one_stay_together():
    graph = tfedit.Graph()
    middle = graph.add("Identity", [graph.const(1.0)])
    members = [graph.add("Neg", [middle]) for _ in range(3)]
    graph.colocate(members, middle)
    assert transforms.remove_nodes(graph, "Identity") == 1
    assert [member.colocation for member in members] == [["Neg"]] * 3
    imported(graph)


def test_remove_nodes_leaves_what_consumers_could_not_do_without():
    graph = build(lambda: tf.negative(tf.cast(tf.reshape(X, [4]), tf.int32), name="y"), add_shapes=True)
    assert transforms.remove_nodes(graph, ["Cast", "Reshape"], max_inputs=2) == 1
    np.testing.assert_array_equal(run(graph, "y:0"), -X)


def test_a_long_chain_is_spliced_in_either_order():
    graph = tfedit.Graph()
    chain = [graph.const(1.0)]
    for _ in range(20_000):
        chain.append(graph.add("Identity", [chain[-1]]))
    graph.add("Neg", [chain[-1]], name="y")
    backwards = tfedit.load(tf1.GraphDef(node=reversed(graph.to_proto().node)))
    for each in graph, backwards:
        assert transforms.remove_training_nodes(each) == 20_000
        assert run(each, "y:0") == -1


def test_effects_keep_their_order_inside_functions():
    def make():
        variable = tf.Variable(1.0, name="v")
        bump = tf.function(
            lambda: [variable.assign_add(1.0), variable.assign(variable * 3), variable + 0][-1]
        )
        tf.identity(bump(), name="y")

    graph = build(make)
    graph.transform("remove_control_dependencies merge_duplicate_nodes remove_training_nodes")
    with session(graph) as running:
        running.run("v/Assign")
        assert [running.run("y:0") for _ in range(2)] == [6, 21]


def test_a_table_is_still_filled_before_it_is_read_but_asserts_go():
    def make():
        table = tf1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
        with tf.control_dependencies([tf.group(table.initializer), tf.Assert(False, ["refused"])]):
            tf.identity(table.lookup(tf.constant("a")), name="y")

    graph = build(make)
    graph.transform("remove_control_dependencies strip_unused_nodes", outputs="y")
    assert not graph.find(op="Assert")
    assert run(graph, "y:0") == 7


def test_merging_duplicates_spares_state_inputs_and_outputs():
    def make():
        a, b = (tf1.placeholder(tf.float32, [], name=name) for name in "ab")
        noise = tf.random.uniform([]) - tf.random.uniform([])
        tf.stack([a * 2.0, a * 2.0, b * 2.0, noise, tf.multiply(a, tf.constant(2.0), name="kept")], name="y")

    graph = build(make)
    transforms.merge_duplicate_nodes(graph, outputs=["y", "kept"])
    assert [len(graph.find(op=op)) for op in ("Placeholder", "RandomUniform", "Mul", "Const")] == [2, 2, 3, 2]
    result = run(graph, "y:0", {"a:0": 1, "b:0": 2})
    assert result[:3].tolist() == [2, 2, 4]
    assert result[3] != 0


def test_default_attributes_come_and_go():
    graph = build(plain)
    original = graph.to_proto()
    assert transforms.strip_default_attributes(graph) > 0
    assert set(graph["MatMul"].attrs) == {"T"}
    transforms.add_default_attributes(graph)
    assert graph.to_proto() == original


def test_sorting_puts_inputs_first():
    graph = tfedit.load(tf1.GraphDef(node=reversed(build(plain).to_proto().node)))
    assert transforms.sort_by_execution_order(graph) > 0
    names = graph.names()
    assert all(names.index(i.node.name) < names.index(node.name) for node in graph for i in node.inputs)
    assert transforms.sort_by_execution_order(graph) == 0


def test_outputs_follow_renames_and_may_name_their_result():
    for output in "y", "net/z":
        graph = build(plain)
        pipeline = (
            "rename_node(old_node_name=y, new_node_name=z) rename_scope(old='', new=net) strip_unused_nodes"
        )
        graph.transform(pipeline, outputs=output)
        assert "net/z" in graph
        assert "net/unused" not in graph


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        ("quantize_weights", "'quantize_weights' is not supported"),
        ("fold_constant", "nearest: fold_constants"),
        ("remove_nodes", "remove_nodes: give the option 'op'"),
        ("remove_nodes(op=Identity", "expected key=value or '\\)' for remove_nodes at its end"),
        ("remove_nodes(ops=Identity)", "no option 'ops'; it takes: op, max_inputs"),
        ("remove_nodes(op=A, max_inputs=x)", "'max_inputs' must be of the type int"),
        ("remove_device(ignore_errors=maybe)", "must be true or false"),
        ("set_device(device=gpu0)", "not a device"),
        ("remove_attribute(attribute_name=T)", "lacks the attribute 'T'"),
        ("rename_op(old_op_name=Relu, new_op_name=Mul)", "has 1 data input"),
        ('strip_unused_nodes(shape="a,b")', "not a shape"),
    ],
)
def test_bad_pipelines_are_refused(pipeline, message):
    graph = build(plain)
    before = graph.to_bytes()
    with pytest.raises(tfedit.Error, match=message):
        graph.transform(pipeline, inputs="x", outputs="y")
    assert graph.to_bytes() == before


def test_a_misspelled_output_is_refused_even_if_no_step_needs_it():
    with pytest.raises(KeyError, match="no node named 'z'"):
        build(plain).transform("remove_device", outputs="z")


def test_errors_can_be_ignored_step_by_step():
    graph = build(plain)
    skipped, done = graph.transform("remove_attribute(attribute_name=T, ignore_errors=true) remove_device")
    assert "lacks the attribute 'T'" in skipped.error
    assert (done.changed, graph["MatMul"].attrs["T"]) == (5, "float32")


def test_steps_of_ones_own():
    calls = []

    @transforms.register
    def note(graph, op: list[str], scale=1.0, exact: bool = False, label="", outputs=()):
        calls.append((op, scale, exact, label, outputs))
        return len(graph.find(op=op))

    (report,) = build(plain).transform(
        'note(op=Relu, op=Exp, scale=2, exact=true, label="a, b")', outputs="y"
    )
    assert calls == [(["Relu", "Exp"], 2.0, True, "a, b", ["y"])]
    assert (report.step, report.changed) == ("note", 2)
    with pytest.raises(ValueError, match="built-in"):
        transforms.register(note, "remove_device")


def test_signatures_stand_for_inputs_and_outputs():
    seen = []
    transforms.register(lambda _, inputs, outputs: seen.extend([inputs, outputs]), "peek")
    graph = build(plain)
    graph.signatures["serve"] = tfedit.Signature({"in": "x"}, {"out": "y", "middle": "Identity"})
    graph.transform("optimize_for_inference obfuscate_names peek")
    assert seen == [["x:0"], ["Identity:0", "y:0"]]
    assert not graph.find(op=["Exp", "CheckNumerics"])
    np.testing.assert_array_equal(run(graph, "y:0", {"x:0": X}), run(build(plain), "y:0", {"x:0": X}))


@pytest.mark.parametrize("control_flow", [contextlib.nullcontext, v1_control_flow])
def test_set_pins_an_input_and_drops_the_dead_branch(control_flow):
    def make():
        x, training = (
            tf1.placeholder(tf.float32, [], name="x"),
            tf1.placeholder(tf.bool, [], name="mode/training"),
        )
        tf.identity(tf.cond(training, lambda: x + tf.random.normal([]), lambda: -x), name="y")

    with control_flow():
        graph = build(make)
    twin = graph.copy()
    graph.transform("set(mode/training=false) optimize_for_inference", ["x", "mode/training"], "y")
    assert [node.op for node in graph] == ["Placeholder", "Neg", "Identity"]
    twin.signatures["serve"] = tfedit.Signature({"x": "x", "training": "mode/training"}, {"y": "y"})
    assert transforms.set(twin, training=False) > 1
    assert list(twin.signatures["serve"].inputs) == ["x"]
    assert run(graph, "y:0", {"x:0": 2}) == run(twin, "y:0", {"x:0": 2}) == -2


def test_command_line(tmp_path):
    source, target = str(tmp_path / "in.pb"), str(tmp_path / "out.pb")
    build(plain).save(source)
    command = ["transform", source, "--outputs", "y", "-o", target]
    result = CliRunner().invoke(main, [*command, "strip_unused_nodes", "remove_device", "--json"])
    assert [(step["step"], step["changed"]) for step in json.loads(result.stdout)] == [
        ("strip_unused_nodes", 1),
        ("remove_device", 5),
    ]
    assert "unused" not in tfedit.load(target)
    assert (
        "strip_unused_nodes: 1 changed" in CliRunner().invoke(main, [*command, "strip_unused_nodes"]).stderr
    )
    assert CliRunner().invoke(main, [*command, "round_weights"]).exit_code == 1
    assert CliRunner().invoke(main, command).exit_code == 2
    assert "fold_constants" in CliRunner().invoke(main, ["transform", "--list"]).stdout


def test_a_stripped_model_loses_its_training_and_still_loads(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as running:
        x = tf1.placeholder(tf.float32, [], name="x")
        y = tf.identity(x * tf.Variable(3.0), name="y")
        tf1.train.GradientDescentOptimizer(0.1).minimize(y)
        running.run(tf1.global_variables_initializer())
        tf1.saved_model.simple_save(running, str(tmp_path / "in"), {"x": x}, {"y": y})
    graph = tfedit.load(tmp_path / "in")
    graph.transform("optimize_for_inference remove_control_dependencies")
    assert not graph.find(op="ResourceApplyGradientDescent")
    graph.save(tmp_path / "out", format="saved_model")
    assert (
        tf.saved_model.load(str(tmp_path / "out")).signatures["serving_default"](tf.constant(2.0))["y"] == 6
    )
