"""Constants from arrays, literals and messages, and their values, against TensorFlow's own."""

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import run, tf1
from sketch import names, refused
from tensorflow.core.framework import tensor_pb2, types_pb2

ALL = [tf.as_dtype(number) for number in types_pb2.DataType.values() if 0 < number < 100]
NUMERIC = [dtype for dtype in ALL if dtype not in (tf.string, tf.resource, tf.variant)]


def assert_same(got, wanted):
    assert (got.dtype, got.shape, got.tolist()) == (wanted.dtype, wanted.shape, wanted.tolist())


def written(graph, name="Const"):
    return next(node for node in graph.to_proto().node if node.name == name).attr["value"].tensor


def holding(tensor):
    value = {"dtype": {"type": tensor.dtype}, "value": {"tensor": tensor}}
    return tfedit.load(tf1.GraphDef(node=[{"name": "Const", "op": "Const", "attr": value}]))


@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (0,), (2, 0)], ids=str)
@pytest.mark.parametrize("dtype", NUMERIC, ids=lambda dtype: dtype.name)
def test_every_dtype_both_ways(dtype, shape):
    numbers = (np.arange(np.prod(shape, dtype=int)) % 3 - 1).reshape(shape)
    array = (abs(numbers) if "uint" in dtype.name else numbers).astype(dtype.as_numpy_dtype)
    graph = tfedit.Graph()
    node = graph.const(array)
    assert node.attrs["dtype"] == dtype.name
    assert_same(node.value, array)
    assert_same(tf.make_ndarray(written(graph)), array)
    assert_same(holding(tf.make_tensor_proto(array, dtype))["Const"].value, array)


@pytest.mark.parametrize(
    "value",
    [
        1,
        2**31,
        [1, -(2**40)],
        1.5,
        [1, 2.5],
        True,
        1j,
        "é",
        [b"a\0", b""],
        [],
        [[]],
        ((1, 2), (3, 4)),
        range(3),
    ],
    ids=repr,
)
def test_literals_are_as_in_tf_constant(value):
    graph, wanted = tfedit.Graph(), tf.constant(value)
    assert graph.const(value).attrs["dtype"] == wanted.dtype
    assert_same(graph["Const"].value, np.asarray(wanted.numpy(), wanted.dtype.as_numpy_dtype))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (1, "float"),
        (0.1, "half"),
        (True, "int32"),
        ([1, 2**63], "uint64"),
        (2**64, tf.float32),
        (2, np.complex64),
    ],
)
def test_a_given_dtype_is_as_in_tf_constant(value, dtype):
    assert_same(tfedit.Graph().const(value, dtype=dtype).value, np.asarray(tf.constant(value, dtype)))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        *[(value, None) for value in (None, {}, [1, "a"], ["a", 1], [[1], [1, 2]], 2**70, 1e300)],
        *[
            (1.5, "int32"),
            (300, "uint8"),
            (-1, "uint64"),
            (2**63, "int64"),
            (1e10, "float16"),
            (1j, "float32"),
        ],
        *[("1", "int32"), (1, "string"), (1, "resource"), (1, "absent"), (1, 77)],
        (np.zeros(1, "datetime64[s]"), None),
    ],
    ids=repr,
)
def test_values_that_would_change_are_refused(value, dtype):
    graph = tfedit.Graph()
    with refused(graph, "."):
        graph.const(value, dtype=dtype)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24.0).reshape(2, 3, 4).T,
        np.arange(10)[::-3],
        np.arange(4, dtype=">i4"),
        np.array([1 + 2j], ">c8"),
        np.broadcast_to(np.float32(2), (2, 2)),
        np.array([[b"a\0\0", b"\0"], [b"\xff", b""]], object).T,
    ],
)
def test_any_layout_in_memory(array):
    graph = tfedit.Graph()
    graph.const(array)
    assert run(graph, "Const:0").tolist() == array.tolist()


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "DT_FLOAT", "float_val": [1.5]},
        {"dtype": "DT_INT8", "int_val": [-1, 2]},
        {"dtype": "DT_INT64"},
        {"dtype": "DT_HALF", "half_val": [0x3C00, 0x4000]},
        {"dtype": "DT_COMPLEX64", "scomplex_val": [1, 2, 3, 4]},
        {"dtype": "DT_BOOL", "bool_val": [False, True]},
        {"dtype": "DT_UINT64", "uint64_val": [2**64 - 1]},
        {"dtype": "DT_STRING", "string_val": [b"a", b"b"]},
        {"dtype": "DT_STRING", "tensor_content": b"\x01\x02\x00\x01abcd"},
    ],
    ids=str,
)
def test_every_encoding_reads_as_tensorflow_runs_it(fields):
    tensor = tensor_pb2.TensorProto(tensor_shape={"dim": [{"size": 2}, {"size": 2}]}, **fields)
    graph = holding(tensor)
    assert_same(graph["Const"].value, run(graph, "Const:0"))
    assert_same(tfedit.Graph().const(tensor).value, graph["Const"].value)


def test_a_value_is_a_read_only_view_that_outlives_its_graph():
    source = np.arange(5000, dtype=np.float32)
    graph = holding(tf.make_tensor_proto(source))
    value = graph["Const"].value
    assert np.shares_memory(value, graph["Const"].value) and not value.flags.writeable
    added = graph.const(source)
    source[0] = 9
    assert added.value[0] == 0
    del graph, added
    assert value.tolist() == list(range(5000))


def test_setting_a_value():
    graph = tfedit.Graph()
    node = graph.const(np.float64(1))
    graph.add("Neg", node)
    node.value = [1, 2]
    assert_same(run(graph, "Neg:0"), np.array([-1.0, -2.0]))
    with refused(graph, "needs float64"):
        node.value = np.int32(1)
    with refused(graph, "not a constant"):
        graph["Neg"].value = 1.0


def test_names():
    graph = tfedit.Graph()
    nodes = [graph.const(0), graph.const(0, name="Const_2"), graph.const(0), graph.const(0)]
    with graph.name_scope("a"), graph.name_scope("b/"):
        nodes += [graph.const(0), graph.const(0), graph.const(0, name="c")]
    assert names(nodes) == ["Const", "Const_2", "Const_1", "Const_3", "a/b/Const", "a/b/Const_1", "a/b/c"]
    with refused(graph, "taken"):
        graph.const(0, name="Const")
