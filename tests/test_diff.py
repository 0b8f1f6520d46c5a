import json
import random

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
import tfedit
from click.testing import CliRunner
from judge import build, tf1, v1_control_flow
from tfedit.cli import main


def network():
    x = tf1.placeholder(tf.float32, [None, 4], name="x")
    for layer in range(3):
        with tf.name_scope(f"layer_{layer}"):
            kernel = tf.constant(np.arange(16, dtype=np.float32).reshape(4, 4) + layer, name="kernel")
            x = tf.nn.relu(tf.matmul(x, kernel, name="dot") + 1.0, name="relu")
    left, right = tf.split(x, 2, axis=1, name="split")
    with tf.control_dependencies([left.op, kernel.op]):
        tf.subtract(left, right, name="out")


def loop():
    with v1_control_flow():
        tf1.while_loop(lambda i: i < 3, lambda i: i + 1, [tf1.placeholder(tf.int32, [], name="x")])


def calls(factor=2.0, extra=False):
    @tf.function
    def inner(v):
        return v * factor

    @tf.function
    def outer(*values):
        return tf.cond(values[0] > 0, lambda: inner(values[0]), lambda: -values[0])

    x = tf1.placeholder(tf.float32, [], name="x")
    tf.identity(outer(x, x) if extra else outer(x), name="out")


def holding(value):
    g = tfedit.Graph()
    g.const(value, name="w")
    return g


def changed(graph, edit):
    other = graph.copy()
    edit(other)
    return tfedit.diff(graph, other)


def brief(diff):
    return [(c.kind, c.node, c.key, c.before, c.after) for c in diff]


def shuffled(graph):
    proto = graph.to_proto()
    nodes = list(proto.node)
    random.Random(0).shuffle(nodes)
    return tfedit.load(tf1.GraphDef(node=nodes, library=proto.library, versions=proto.versions))


def test_spelling_makes_no_difference():
    g = build(network)
    g["out"].device = "/device:CPU:0"
    proto = shuffled(g).to_proto()
    for node in proto.node:
        data = [name if ":" in name else f"{name}:0" for name in node.input if name[0] != "^"]
        node.input[:] = data + [name for name in reversed(node.input) if name[0] == "^"]
        node.attr.pop("transpose_a", None)
        node.device = node.device and "/cpu:0"
        if node.name.endswith("kernel"):
            tensor = node.attr["value"].tensor
            tensor.float_val[:] = np.frombuffer(tensor.tensor_content, np.float32)
            tensor.ClearField("tensor_content")
    diff = tfedit.diff(g, proto.SerializeToString())
    assert not diff and len(diff) == 0 and str(diff) == "No differences."
    assert not tfedit.diff(g, g)


def test_attribute_order_makes_no_difference():
    entries = ['attr { key: "dtype" value { type: DT_FLOAT } }', 'attr { key: "_note" value { s: "a" } }']
    a, b = (
        f'node {{ name: "x" op: "Placeholder" {" ".join(e)} }}'.encode() for e in (entries, entries[::-1])
    )
    assert not tfedit.diff(a, b)


def test_insertion_and_removal():
    g = build(network)
    inserted = g.copy()
    inserted.replace_uses("x", inserted.add("Tanh", ["x"], name="squash"))
    assert brief(tfedit.diff(g, inserted)) == [
        ("added", "squash", None, None, "Tanh"),
        ("rewired", "layer_0/dot", "input 0", "x:0", "squash:0"),
    ]
    assert tfedit.diff(inserted, g).removed == tfedit.diff(g, inserted).added == ["squash"]


def test_ports_controls_colocation_devices_and_attributes():
    def edit(g):
        g.set_input("out", 1, "split:0")
        g.remove_control_input("out", "layer_2/kernel")
        g.colocate("out", "x")
        g["layer_0/relu"].device = "/device:GPU:1"
        g["layer_1/dot"].attrs["transpose_b"] = True
        g["layer_2/relu"].op = "Relu6"

    assert brief(changed(build(network), edit)) == [
        ("op", "layer_2/relu", None, "Relu", "Relu6"),
        ("rewired", "out", "input 1", "split:1", "split:0"),
        ("rewired", "out", "control input", "layer_2/kernel", None),
        ("rewired", "out", "colocation", None, "x"),
        ("attribute", "layer_1/dot", "transpose_b", "false", "true"),
        ("device", "layer_0/relu", None, None, "/device:GPU:1"),
    ]


def test_a_stripped_default_differs_from_another_value():
    g = build(network)
    g["layer_0/dot"].attrs["transpose_a"] = True
    diff = changed(g, lambda g: g["layer_0/dot"].attrs.pop("transpose_a"))
    assert brief(diff) == [("attribute", "layer_0/dot", "transpose_a", "true", "false")]


@pytest.mark.parametrize("make", [network, loop, calls])
@pytest.mark.parametrize("share", [0.2, 0.6, 1.0])
def test_renames_are_only_renames(make, share):
    g = build(make)
    names = random.Random(1).sample(g.names(), round(share * len(g)))
    renames = {name: f"n{index}" for index, name in enumerate(names)}
    other = g.copy()
    other.rename(renames)
    diff = tfedit.diff(g, shuffled(other))
    assert diff.renamed == renames and list(diff.counts) == ["renamed"]


def test_renames_are_found_beside_other_changes():
    def edit(g):
        g["layer_1/kernel"].value = g["layer_1/kernel"].value + np.float32(0.5)
        g.replace_uses("x", g.add("Tanh", ["x"], name="squash"))
        g.rename({name: f"new/{name}" for name in g.names()})

    g = build(network)
    diff = changed(g, edit)
    assert diff.counts == {"added": 1, "renamed": len(g), "rewired": 1, "weights": 1}
    assert diff.renamed == {name: f"new/{name}" for name in g.names()}


def test_a_name_handed_to_a_new_node():
    def edit(g):
        g.rename("out", "raw")
        g.add("Softmax", ["raw"], name="out")

    diff = changed(build(network), edit)
    assert (diff.renamed, diff.added, len(diff)) == ({"out": "raw"}, ["out"], 2)


def test_a_replacement_is_not_a_rename():
    def edit(g):
        g.replace_uses("layer_0/kernel", g.const(np.eye(4, dtype=np.float32), name="eye"))
        g.remove("layer_0/kernel")

    assert changed(build(network), edit).counts == {"removed": 1, "added": 1, "rewired": 1}


def test_a_long_renamed_chain_of_like_nodes():
    g = tfedit.Graph()
    last = g.add("Placeholder", name="a/x", attrs={"dtype": "float32"})
    for index in range(30_000):
        last = g.add("AddV2", [last, g.const(np.float32(1), name=f"a/c{index}")], name=f"a/n{index}")
    diff = changed(g, lambda g: g.rename_scope("a", "b"))
    assert diff.counts == {"renamed": len(g)}
    assert all(change.before[1:] == change.after[1:] for change in diff)


FLOATS = ["float8_e5m2", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz"]


@pytest.mark.parametrize("name", [*FLOATS, "float4_e2m1fn", "bfloat16", "float16"])
def test_the_difference_of_narrow_floats(name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    patterns = np.arange(16 if "float4" in name else 256) * (257 if dtype.itemsize == 2 else 1)
    zero = holding(np.zeros(2, dtype))
    for value in patterns[1:].astype(f"u{dtype.itemsize}").view(dtype):
        (change,) = tfedit.diff(zero, holding(np.array([0, value], dtype)))
        assert change.max_difference == (np.inf if np.isnan(float(value)) else abs(float(value)))


@pytest.mark.parametrize(
    ("before", "after", "largest", "count"),
    [
        (np.float32([1, 2, 3]), np.float32([1, 2.5, 1]), 2, 2),
        (np.float64([np.nan, 1]), np.float64([np.nan, 4]), 3, 1),
        (np.int64([2**62]), np.int64([2**62 + 1]), 1, 1),
        (np.int8([-128]), np.int8([127]), 255, 1),
        (np.uint64([2**64 - 1]), np.uint64([2**64 - 3]), 2, 1),
        (np.complex64([0]), np.complex64([3 + 4j]), 5, 1),
        (np.array([True, True]), np.array([False, True]), 1, 1),
        (np.array([b"a", b"b"], object), np.array([b"a", b"c"], object), None, 1),
        (np.float32([1, 2]), np.float32([[1, 2]]), None, None),
    ],
)
def test_the_largest_difference(before, after, largest, count):
    (change,) = tfedit.diff(holding(before), holding(after)).of_kind("weights")
    assert (change.node, change.max_difference, change.changed_elements) == ("w", largest, count)


def test_repeated_values_are_compared_without_expanding():
    def filled(size, values):
        listed = " ".join(f"float_val: {value}" for value in values)
        tensor = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ dim {{ size: {size} }} }} {listed} }}"
        dtype = 'attr { key: "dtype" value { type: DT_FLOAT } }'
        return (
            f'node {{ name: "w" op: "Const" {dtype} attr {{ key: "value" value {{ {tensor} }} }} }}'.encode()
        )

    (change,) = tfedit.diff(filled(10**12, [1]), filled(10**12, [1, 1, 4]))
    assert (change.max_difference, change.changed_elements) == (3, 10**12 - 2)
    assert not tfedit.diff(filled(200_000, [7]), holding(np.full(200_000, 7, np.float32)))


def test_weights_left_on_disk_are_compared(tmp_path):
    weights = np.random.default_rng(0).random(200_000, dtype=np.float32)
    holding(weights).save(tmp_path / "a.pb")
    assert not tfedit.diff(tmp_path / "a.pb", holding(weights))
    weights[-1] += 2
    holding(weights).save(tmp_path / "b.pb")
    (change,) = tfedit.diff(tmp_path / "a.pb", tmp_path / "b.pb")
    assert change.changed_elements == 1 and change.max_difference == pytest.approx(2)


def test_two_exports_differ_only_in_function_names():
    assert set(tfedit.diff(build(calls), build(calls)).counts) == {"function_renamed"}


def test_a_change_inside_a_function():
    diff = tfedit.diff(build(calls), build(lambda: calls(factor=2.5)))
    assert set(diff.counts) == {"function_renamed", "weights"}
    (change,) = diff.of_kind("weights")
    assert "inner" in change.function and change.max_difference == 0.5


def test_a_function_with_another_signature():
    (change,) = tfedit.diff(build(calls), build(lambda: calls(extra=True))).of_kind("signature")
    assert "outer" in change.function
    assert (change.before.count("float32"), change.after.count("float32")) == (2, 3)


def test_a_function_that_returns_something_else():
    g = build(calls)
    proto = g.to_proto()
    function = next(f for f in proto.library.function if "inner" in f.signature.name)
    function.ret["identity"] = "mul:z:0"
    assert brief(tfedit.diff(g, proto)) == [
        ("signature", None, "output 'identity'", "Identity:output:0", "mul:z:0")
    ]


def test_functions_added_and_removed():
    g = build(calls)
    bare = tf1.GraphDef(node=g.to_proto().node)
    assert tfedit.diff(g, bare).counts == {"function_removed": 4}
    assert tfedit.diff(bare, g).counts == {"function_added": 4}


def test_recorded_shapes_are_a_kind_of_their_own():
    bare, shaped = build(network), build(network, add_shapes=True)
    assert list(tfedit.diff(bare, shaped).counts) == ["shapes"]
    assert not tfedit.diff(bare, shaped, ignore="_output_shapes")


def test_broken_graphs_compare():
    node = 'node {{ name: "{}" op: "Neg" input: "{}" }}'.format
    a = (node("a", "b") + node("b", "a") + node("c", "gone") + node("c", "a")).encode()
    assert not tfedit.diff(a, a)
    assert brief(tfedit.diff(a, a.replace(b"gone", b"lost"))) == [
        ("rewired", "c", "input 0", "gone:0", "lost:0")
    ]


def test_the_command(tmp_path):
    a, b = str(tmp_path / "a.pb"), str(tmp_path / "b.pbtxt")
    holding(np.float32([1, 2])).save(a)
    other = holding(np.float32([1, np.nan]))
    other.add("Neg", ["w"], name="minus")
    other.save(b)
    run = CliRunner().invoke
    assert run(main, ["diff", a, a]).exit_code == 0
    plain = run(main, ["diff", a, b])
    assert plain.exit_code == 1
    assert plain.stdout.splitlines() == [
        "Nodes added (1)",
        "  + minus: Neg",
        "Weights changed (1)",
        "  ~ w: float32[2] [1.0, 2.0] -> float32[2] [1.0, NaN], 1 changed, largest difference inf",
    ]
    assert "\x1b[32m  + minus" in run(main, ["diff", a, b], color=True).stdout
    report = json.loads(run(main, ["diff", a, b, "--json"]).stdout, parse_constant=pytest.fail)
    assert (report["equal"], report["counts"]) == (False, {"added": 1, "weights": 1})
    assert report["changes"][1]["max_difference"] == "inf"


def test_a_long_report_is_cut_and_names_stay_text():
    nodes = "".join(f'node {{ name: "\\033[2J{index}" op: "NoOp" }}' for index in range(25))
    diff = tfedit.diff(tfedit.Graph(), nodes.encode())
    assert "\x1b" not in str(diff) and str(diff).endswith("... and 5 more")
    assert len(list(diff.lines(None))) == 26


def export(path, *, kernel=(1.0, 2.0), words="a\nb\n", key="y"):
    vocabulary = path.parent / f"{path.name}-assets" / "words.txt"
    vocabulary.parent.mkdir()
    vocabulary.write_text(words)
    model = tf.Module()
    model.kernel, model.words = tf.Variable(kernel, name="kernel"), tf.saved_model.Asset(vocabulary)
    serve = tf.function(lambda x: {key: x * model.kernel}, input_signature=[tf.TensorSpec([2], name="x")])
    tf.saved_model.save(model, str(path), signatures=serve)
    return path


def test_saved_models(tmp_path):
    a = export(tmp_path / "a")
    assert not tfedit.diff(a, a)
    diff = tfedit.diff(a, export(tmp_path / "b", kernel=(1.0, 2.75), words="a\nc\n", key="z"))
    (kernel,) = (change for change in diff.of_kind("weights") if change.key == "saved value")
    assert (kernel.node, kernel.max_difference) == ("kernel", 0.75)
    assert [change.key for change in diff.of_kind("asset")] == ["words.txt"]
    assert [(change.key, change.after is None) for change in diff.of_kind("signature")] == [
        ("output 'y' of the signature 'serving_default'", True),
        ("output 'z' of the signature 'serving_default'", False),
    ]


def test_edits_of_a_saved_model(tmp_path):
    g = tfedit.load(export(tmp_path / "a"))
    assert list(changed(g, lambda g: g.rename({n: f"new/{n}" for n in g.names()})).counts) == ["renamed"]
    output = g.signatures["serving_default"].outputs["y"]
    diff = changed(g, lambda g: g.replace_uses(output, g.add("Neg", [output], name="minus")))
    assert (output, "minus:0") in [(change.before, change.after) for change in diff.of_kind("signature")]


def test_collections_and_bare_checkpoints(tmp_path):
    def meta_graph(members):
        with tf.Graph().as_default():
            nodes = {name: tf.constant(1, name=name) for name in "abc"}
            for name in members:
                tf1.add_to_collection("kept", nodes[name])
            return tf1.train.export_meta_graph()

    assert [(c.kind, c.before, c.after) for c in tfedit.diff(meta_graph("abc"), meta_graph("bc"))] == [
        ("collection", "a:0", None)
    ]
    a, b = (tf.train.Checkpoint(v=tf.Variable(value)).write(tmp_path / f"c{value}") for value in (1, 4))
    assert [(c.key, c.max_difference) for c in tfedit.diff(a, b)] == [("v/.ATTRIBUTES/VARIABLE_VALUE", 3)]


def test_long_values_are_shown_where_they_differ():
    before, after = (f"{'a' * 500}{middle}{'z' * 500}" for middle in ("OLD", "NEW"))
    line = str(tfedit.Change("signature", None, "f", None, before, after, None, None))
    assert len(line) < 400 and "aOLDz" in line and "aNEWz" in line
