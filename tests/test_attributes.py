"""Attributes as plain Python values, and changing a node's op and dtype."""

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from google.protobuf import text_format
from judge import run, tf1
from sketch import refused, sketch
from tfedit import AttrRef, DType, FunctionRef, Shape

KINDS = [
    (True, "b: true"),
    (0, "i: 0"),
    (-(2**63), f"i: {-(2**63)}"),
    (0.5, "f: 0.5"),
    ("é", 's: "é"'),
    (b"\xff\0", r's: "\377\000"'),
    (DType("int64_ref"), "type: DT_INT64_REF"),
    (Shape((None, 0, 3)), "shape { dim { size: -1 } dim {} dim { size: 3 } }"),
    (Shape(()), "shape {}"),
    (None, "shape { unknown_rank: true }"),
    (AttrRef("T"), 'placeholder: "T"'),
    (FunctionRef("f", {"T": DType("bool")}), 'func { name: "f" attr { key: "T" value { type: DT_BOOL } } }'),
    ([], "list {}"),
    ([True, False], "list { b: [true, false] }"),
    ([1, -1], "list { i: [1, -1] }"),
    ([0.5, 2.0], "list { f: [0.5, 2] }"),
    (["a", b"\xff"], r'list { s: ["a", "\377"] }'),
    ([DType("float16"), DType("string")], "list { type: [DT_HALF, DT_STRING] }"),
    ([Shape((2,)), None], "list { shape { dim { size: 2 } } shape { unknown_rank: true } }"),
    ([FunctionRef("f", {"n": [1]})], 'list { func { name: "f" attr { key: "n" value { list { i: 1 } } } } }'),
]


def written(graph, key):
    return graph.to_proto().node[-1].attr[key]


@pytest.mark.parametrize(("value", "text"), KINDS, ids=[text for _, text in KINDS])
def test_every_kind_both_ways(value, text):
    message, graph = text_format.Parse(text, tf1.AttrValue()), tfedit.Graph()
    graph.add("Custom", attrs={"plain": value, "message": message})
    assert written(graph, "plain") == written(graph, "message") == message
    read = tfedit.load(graph.to_bytes())["Custom"].attrs["message"]
    assert read == value and repr(read) == repr(value)


def test_tensors_and_lists_of_them():
    graph = tfedit.Graph()
    node = graph.add("Custom", attrs={"one": np.eye(2), "many": [np.array([1]), tf.make_tensor_proto("a")]})
    assert (
        tf.make_ndarray(written(graph, "one").tensor).tolist()
        == node.attrs["one"].tolist()
        == [[1, 0], [0, 1]]
    )
    assert [tf.make_ndarray(tensor).tolist() for tensor in written(graph, "many").list.tensor] == [[1], b"a"]
    assert [array.tolist() for array in node.attrs["many"]] == [[1], b"a"]


def test_the_op_decides_the_kind():
    graph = tfedit.Graph()
    x = graph.add("Placeholder", attrs={"dtype": np.float32, "shape": [-1, 2]})
    assert x.outputs[0].shape == (None, 2)
    x.attrs["shape"] = tf.TensorShape([1, None])
    leaky = graph.add("LeakyRelu", x, attrs={"alpha": 2})
    graph.add("Squeeze", leaky, attrs={"squeeze_dims": np.array([0]), "T": tf.float32})
    assert run(graph, "Squeeze:0", {"Placeholder:0": [[-1, 1]]}).tolist() == [-2, 1]


def test_attrs_are_a_mapping():
    attrs = sketch("x Placeholder")["x"].attrs
    attrs.update(_a=1, _b="two")
    assert list(attrs) == ["_a", "_b", "dtype"] and len(attrs) == 3
    assert attrs.pop("_a") == 1 and "_a" not in attrs and attrs.get("_a", 5) == 5
    with pytest.raises(KeyError, match="nearest: 'dtype'"):
        attrs["dtyp"]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("padding", "same", "SAME, VALID"),
        ("strides", 1, "list"),
        ("strides", [1.5], "strides"),
        ("T", "string", "cannot be string"),
        ("T", True, "not a dtype"),
        ("T", "float64", "use a transaction"),
        ("_mixed", [1, "a"], "one kind"),
        ("_big", 2**63, "_big"),
        ("_other", object(), "cannot hold"),
        ("_class", "loc:@x", "list of strings"),
    ],
)
def test_bad_values_are_refused(key, value, cause):
    graph = sketch("x Placeholder")
    node = graph.add("Conv2D", ["x", "x"], attrs={"strides": [1] * 4, "padding": "SAME"})
    with refused(graph, cause):
        node.attrs[key] = value


def test_a_required_attribute_cannot_go():
    graph = sketch("x Placeholder")
    with refused(graph, "lacks the attribute 'dtype'"):
        del graph["x"].attrs["dtype"]


def test_changing_the_op():
    graph = tfedit.Graph()
    numbers, words = graph.add("Add", [2.0, 3.0]), graph.add("Add", [b"a", b"b"])
    graph.add("Neg", numbers)
    numbers.op = "Mul"
    assert run(graph, "Neg:0") == -6
    for node, op, cause in [(numbers, "Neg", "takes 1"), (numbers, "Less", "bool"), (words, "Mul", "string")]:
        with refused(graph, cause):
            node.op = op
