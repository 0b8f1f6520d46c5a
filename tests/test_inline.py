import random
from contextlib import nullcontext

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import CALLS_AS_CALLS, build, run, session, tf1, v1_control_flow
from tensorflow.python.framework import function as legacy

CALLS = ["PartitionedCall", "StatefulPartitionedCall"]
ENGINES = [{}, {"engine": "grappler"}, {"engine": "grappler", "lower_control_flow": True}]


def traced(body, **options):
    return tf.function(body, autograph=False, **options)


def random_program(seed):
    """Functions that call earlier ones, directly or in branches and loops, and read and write variables."""
    rng = random.Random(seed)
    variables = [tf1.get_variable(f"v{i}", initializer=i + 1.0, use_resource=True) for i in range(2)]
    functions = [lambda a, b: (a + b, b)]

    def step(kind, callee, other, variable, a, b):
        match kind:
            case "call":
                return callee(a, b)
            case "effects only":
                callee(b, a)
                return a, b
            case "half":
                return callee(a, b)[0], a
            case "cond":
                return tf.cond(a > b, lambda: callee(a, b), lambda: other(b, a))
            case "loop":
                return tf.while_loop(lambda i, *_: i < 2, lambda i, p, q: (i + 1, *callee(p, q)), (0, a, b))[
                    1:
                ]
            case "write":
                variable.assign(tf.sin(variable + a))
                return a, b
            case "read":
                return tf.cos(a * variable), b

    def random_body(length):
        kinds = ["call", "call", "effects only", "half", "cond", "loop", "write", "read"]
        plan = [
            (rng.choice(kinds), *rng.choices(functions[-3:], k=2), rng.choice(variables))
            for _ in range(length)
        ]

        def body(a, b):
            for choices in plan:
                a, b = step(*choices, a, b)
            return a, b

        return traced(body)

    for _ in range(5):
        functions.append(random_body(rng.randint(1, 3)))
    x, results = tf1.placeholder(tf.float32, [], name="x"), None
    if seed % 3 == 0:
        results = functions[-1](x, -x)
    elif seed % 3 == 1:
        results = functions[-1](*functions[-2](x, -x))
    else:
        concrete = functions[-1].get_concrete_function(x, x)
        with v1_control_flow():
            inside = lambda i, p, q: (i + 1, *tf1.cond(i > 0, lambda: concrete(p, q), lambda: (q, p)))  # noqa: E731
            results = tf1.while_loop(lambda i, *_: i < 3, inside, (0, x, -x), parallel_iterations=1)[1:]
    with tf.control_dependencies([results[0].op, results[1].op]):
        tf.stack(results, name="y")
    tf.stack([variable.read_value() for variable in variables], name="state")
    tf1.variables_initializer(variables, name="init")


def behaviour(graph, **config):
    with session(graph, **config) as running:
        running.run("init")
        return [(running.run("y:0", {"x:0": x}), running.run("state:0")) for x in (0.5, -0.25)]


@pytest.mark.parametrize("seed", range(12))
def test_generated_programs_keep_outputs_and_effects(seed):
    original = build(lambda: random_program(seed))
    expected, sizes = behaviour(original, graph_options=CALLS_AS_CALLS), []
    for options in ENGINES:
        graph = original.copy()
        assert graph.inline(**options).kept == []
        assert options or not graph.find(CALLS, functions=True)
        assert graph.check(strict=True) == []
        np.testing.assert_allclose(behaviour(graph), expected, rtol=1e-5)
        sizes.append(len(graph) + sum(map(len, graph.functions.values())))
    assert sizes[0] <= sizes[1]


@pytest.mark.parametrize("options", ENGINES)
def test_a_write_that_no_output_reads_still_happens(options):
    def make():
        count = tf1.get_variable("count", initializer=0, use_resource=True)
        tf.identity(count, name="state")
        double = traced(lambda v: (count.assign_add(1), v * 2)[1]).get_concrete_function(tf.TensorSpec([]))
        tf.negative(double(tf.constant(1.0)), name="y")

    proto = build(make).to_proto()
    for node in proto.library.function[0].node_def:
        if node.op == "Identity":
            del node.input[1:]
    graph = tfedit.load(proto)
    graph.inline(**options)
    with session(graph) as running:
        running.run("count/Assign")
        assert [running.run("y:0"), running.run("y:0"), running.run("state:0")] == [-2, -2, 2]


def test_a_nested_read_waits_for_what_its_outer_call_does():
    def make():
        count = tf1.get_variable("count", initializer=0.0, use_resource=True)
        read = traced(lambda v: v + count)
        with tf.control_dependencies([count.assign_add(1.0, name="write", read_value=False)]):
            tf.identity(traced(lambda: read(tf.constant(2.0)))(), name="y")

    graph = build(make).extract("y")
    graph.inline()
    (read,) = graph.find("ReadVariableOp")
    assert graph["write"] in graph.ancestors(read)


def test_names_are_readable_and_nothing_needless_is_left():
    inner = traced(lambda v: tf.square(v, name="square"))
    outer = traced(lambda v: tf.negative(inner(v), name="negate"))
    graph = build(lambda: outer(tf1.placeholder(tf.float32, [], name="x")))
    graph.rename("PartitionedCall", "call")
    twin = graph.copy()
    assert graph.inline().inlined == 2
    assert {node.name: node.op for node in graph} == {
        "x": "Placeholder",
        "call/PartitionedCall/square": "Square",
        "call": "Neg",
    }
    assert not graph.functions
    twin.inline()
    assert twin.to_bytes() == graph.to_bytes()


def test_fetchable_outputs_keep_their_names():
    pair = traced(lambda v: (v + 1, v))
    graph = build(lambda: [tf.add(*pair(tf.constant(1.0)), name="sum"), pair(tf.constant(5.0))])
    chosen = graph.copy()
    graph.inline()
    assert run(graph, ["sum:0", "PartitionedCall_1:0", "PartitionedCall_1:1"]) == [3, 6, 5]
    assert "PartitionedCall" not in graph
    assert chosen.inline(calls="PartitionedCall", outputs="PartitionedCall:1").inlined == 1
    assert [node.name for node in chosen.find(CALLS)] == ["PartitionedCall_1"]
    assert run(chosen, "PartitionedCall:1") == 1


def test_devices_and_colocation():
    @legacy.Defun(tf.float32, func_name="f", noinline=False)
    def f(v):
        with tf.device("/device:CPU:1"):
            placed = tf.square(v, name="placed")
        with tf1.colocate_with(v):
            return tf.negative(placed, name="beside")

    graph = build(lambda: f(tf.constant(3.0, name="x")))
    graph.remove(graph.find("f"))
    call = graph.add(
        "PartitionedCall", "x", name="call", attrs={"f": "f"}, device="/job:localhost/device:CPU:0"
    )
    graph.add("Identity", call, name="y")
    graph.colocate("y", call)
    graph.inline()
    assert graph["call/placed"].device == "/job:localhost/device:CPU:1"
    assert (graph["call"].colocation, graph["y"].colocation) == (["x"], ["call"])
    with session(graph, device_count={"CPU": 2}) as running:
        assert running.run("y:0") == -9


def test_v1_loops_of_two_calls_get_their_own_frames():
    @legacy.Defun(tf.int32, func_name="power")
    def power(n):
        with v1_control_flow():
            return tf1.while_loop(lambda i, _: i < n, lambda i, v: (i + 1, v * 2), (0, 1))[1]

    graph = build(lambda: tf.identity(power(power(2)), name="y"))
    graph.inline()
    assert len({node.attrs["frame_name"] for node in graph.find("Enter")}) == 2
    assert run(graph, "y:0") == 16


POLYMORPHIC = b"""
node { name: "a" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
       attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 3 } } } }
node { name: "y" op: "Spread" input: "a" input: "a" input: "a"
       attr { key: "T" value { type: DT_INT32 } } attr { key: "N" value { i: 3 } } }
library { function {
  signature { name: "Spread" attr { name: "T" type: "type" } attr { name: "N" type: "int" }
    input_arg { name: "xs" type_attr: "T" number_attr: "N" }
    output_arg { name: "total" type_attr: "T" } output_arg { name: "parts" type_attr: "T" number_attr: "N" } }
  node_def { name: "sum" op: "AddN" input: "xs"
    attr { key: "T" value { placeholder: "T" } } attr { key: "N" value { placeholder: "N" } } }
  node_def { name: "pack" op: "Pack" input: "xs:0" input: "sum:sum:0" input: "xs:2"
    attr { key: "T" value { placeholder: "T" } } attr { key: "N" value { i: 3 } } }
  node_def { name: "unpack" op: "Unpack" input: "pack:output:0"
    attr { key: "T" value { placeholder: "T" } } attr { key: "num" value { placeholder: "N" } } }
  ret { key: "total" value: "sum:sum:0" } ret { key: "parts" value: "unpack:output" }
} }"""


def test_polymorphic_functions():
    graph = tfedit.load(POLYMORPHIC)
    body, _ = graph.functions["Spread"].to_graph(attrs={"T": "float32", "N": 3})
    assert run(body, "sum:0", {f"xs_{i}:0": i for i in range(3)}) == 3
    graph.inline()
    assert run(graph, [f"y:{port}" for port in range(4)]) == [9, 3, 9, 3]


def doubling_library(depth):
    graph = tfedit.Graph()
    for level in range(depth):
        function = graph.functions.add(f"f{level}")
        op = f"f{level - 1}" if level else "Neg"
        function.add_output(function.add(op, function.add(op, function.add_argument("v", "float32"))), "r")
    graph.add(f"f{depth - 1}", graph.const(1.0), name="y")
    return graph


@pytest.mark.parametrize("options", ENGINES[:2])
def test_runaway_growth_is_refused(options):
    graph = doubling_library(80)
    before = graph.to_bytes()
    with pytest.raises(tfedit.LimitError, match="max_nodes"):
        graph.inline(**options)
    assert graph.to_bytes() == before


def test_deep_nests_keep_names_short():
    graph = doubling_library(1)
    for level in range(1, 2000):
        function = graph.functions.add(f"f{level}")
        function.add_output(
            function.add("Neg", function.add(f"f{level - 1}", function.add_argument("v", "float32"))), "r"
        )
    graph["y"].op = "f1999"
    graph.inline()
    assert len(graph) == 2002 and max(map(len, graph.names())) < 250


def test_calls_that_must_stay_are_reported():
    def make():
        x = tf.constant(2.0)
        traced(lambda v: v + 1, experimental_attributes={"_noinline": True})(x)
        traced(lambda v: v + 2, jit_compile=True)(x)

    graph = build(make)
    loop = graph.functions.add("loop")
    loop.add_output(loop.add_argument("v", "float32"))
    loop.set_output(0, loop.add("loop", "v"))
    graph.add("loop", "Const")
    reasons = [call.reason for call in graph.inline().kept if not call.function]
    assert reasons == ["it is marked _noinline", "it must be compiled by XLA", "the function is recursive"]
    with pytest.raises(tfedit.EditError, match="recursive"):
        graph.inline("grappler")
    assert graph.inline(aggressive=True).inlined == 1


@pytest.mark.parametrize("fault", ["misfit", "loose write"])
def test_doubtful_calls_stay(fault):
    def make():
        count = tf1.get_variable("count", initializer=0, use_resource=True)
        traced(lambda v: (count.assign_add(1, read_value=False), v)[1])(tf.constant(1.0))

    proto = build(make).to_proto()
    (function,) = proto.library.function
    if fault == "misfit":
        function.signature.output_arg.pop()
    else:
        function.ClearField("control_ret")
        function.signature.ClearField("control_output")
        del next(node for node in function.node_def if node.op == "Identity").input[1:]
    (kept,) = tfedit.load(proto).inline().kept
    assert ("returns ()" if fault == "misfit" else "has an effect") in kept.reason


@pytest.mark.parametrize("lower", [False, True])
def test_grappler_never_sees_the_weights(monkeypatch, lower):
    from tfedit.tf import grappler

    weights = np.arange(100_000, dtype=np.float32)
    pick = traced(lambda i: tf.cond(i > 0, lambda: tf.constant(weights)[i], lambda: 0.0))
    graph, sizes, real = (
        build(lambda: tf.identity(pick(tf1.placeholder(tf.int32, [], "i")), "y")),
        [],
        grappler.optimize_functions,
    )
    monkeypatch.setattr(
        grappler, "optimize_functions", lambda data, *rest: sizes.append(len(data)) or real(data, *rest)
    )
    held = graph["y"]
    graph.inline("grappler", lower_control_flow=lower)
    assert sizes[0] < 10_000 and held.name == "y" and "_tfedit" not in graph.to_text()
    assert bool(graph.find("Switch")) == lower
    assert run(graph, "y:0", {"i:0": 99_999}) == 99_999
    with nullcontext() if not lower else pytest.raises(tfedit.EditError, match="only Grappler"):
        graph.inline(lower_control_flow=lower)
