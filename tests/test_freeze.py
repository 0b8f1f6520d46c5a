"""Frozen graphs against the models that they come from, call after call."""

import shutil

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from click.testing import CliRunner
from judge import CALLS_AS_CALLS, session, tf1, v1_control_flow
from test_inline import random_program
from tfedit.cli import main

X = np.float32([[1, -2, 3], [0.5, 0, -1]])
WORDS = np.array([b"elm", b"fir", b"oak"], object)
VARIABLES = ["VarHandleOp", "VariableV2", "TemporaryVariable"]
CALLS = 3


class Model:
    """A saved model, its feeds, and what TensorFlow computes from them in each of several calls."""

    def __init__(self, path, feeds, expected):
        self.path, self.feeds, self.expected = path, feeds, expected

    def freeze(self, **options):
        frozen = tfedit.freeze(self.path, **options)
        assert frozen.to_bytes() == tfedit.freeze(self.path, **options).to_bytes()
        assert frozen.check(strict=True) == []
        self.check(frozen)
        return frozen

    def check(self, frozen):
        (signature,), state = frozen.signatures.values(), dict(frozen.initial_state)
        with session(frozen) as running:
            for expected in self.expected:
                values = {**self.feeds, **state}
                got = running.run(
                    dict(signature.outputs), {t: values[k] for k, t in signature.inputs.items()}
                )
                state = {key: got[key] for key in state}
                for key, value in expected.items():
                    is_float = np.asarray(value).dtype.kind == "f"
                    (np.testing.assert_allclose if is_float else np.testing.assert_equal)(
                        got[key], value, **{"rtol": 1e-5, "atol": 1e-6} if is_float else {}
                    )


@pytest.fixture
def eager(tmp_path):
    def save(function, tracked, **feeds):
        root = tf.Module()
        root.tracked = tracked
        specs = {
            key: tf.TensorSpec(np.shape(value), tf.constant(value).dtype, key) for key, value in feeds.items()
        }
        signature = tf.function(function, autograph=False).get_concrete_function(**specs)
        tf.saved_model.save(root, str(tmp_path / "model"), signature)
        loaded = tf.saved_model.load(str(tmp_path / "model"))
        arguments = {key: tf.constant(value) for key, value in feeds.items()}
        calls = [loaded.signatures["serving_default"](**arguments) for _ in range(CALLS)]
        return Model(tmp_path / "model", feeds, [{k: v.numpy() for k, v in call.items()} for call in calls])

    return save


@pytest.fixture
def graph_mode(tmp_path):
    def save(build, main_op=lambda: None, **feeds):
        with tf.Graph().as_default(), v1_control_flow(), tf1.Session() as running:
            inputs = {k: tf1.placeholder(tf.constant(v).dtype, np.shape(v), k) for k, v in feeds.items()}
            outputs = build(**inputs)
            running.run(tf1.global_variables_initializer())
            builder = tf1.saved_model.Builder(str(tmp_path / "model"))
            signatures = {"serving_default": tf1.saved_model.predict_signature_def(inputs, outputs)}
            assets = tf1.get_collection(tf1.GraphKeys.ASSET_FILEPATHS)
            builder.add_meta_graph_and_variables(running, ["serve"], signatures, assets, main_op=main_op())
            builder.save()
        with tf.Graph().as_default(), tf1.Session() as running:
            tf1.saved_model.load(running, ["serve"], str(tmp_path / "model"))
            fed, fetched = (
                {inputs[k].name: v for k, v in feeds.items()},
                {k: t.name for k, t in outputs.items()},
            )
            return Model(tmp_path / "model", feeds, [running.run(fetched, fed) for _ in range(CALLS)])

    return save


def variable(name, value, resource):
    return tf1.get_variable(name, initializer=np.float32(value), use_resource=resource)


def loop(count, step, start):
    return tf.while_loop(lambda i, _: i < count, lambda i, value: (i + 1, step(value)), (0, start))[1]


def is_plain(frozen):
    return not frozen.find(VARIABLES, functions=True)


both_kinds = pytest.mark.parametrize("resource", [False, True])


def test_keys_become_names(eager):
    w = tf.Variable(X)

    def serve(Zeta, y, unused):
        return {"y": y, "Score": Zeta * w, "score": Zeta * w, "top k": -y}

    frozen = eager(serve, w, Zeta=X, y=X, unused=X).freeze()
    signature = frozen.signatures["serving_default"]
    assert dict(signature.inputs) == {"Zeta": "Zeta:0", "y": "y:0", "unused": "unused:0"}
    assert dict(signature.outputs) == {
        "Score": "Score:0",
        "score": "score:0",
        "top k": "top_k:0",
        "y": "y_1:0",
    }
    assert frozen["Zeta"].outputs[0].shape == (2, 3)
    assert not frozen.find(["NoOp", "StatefulPartitionedCall"]) and not frozen.functions


def test_reads_at_any_depth(eager):
    a, b = tf.Variable(X), tf.Variable(-X)
    compiled = tf.function(lambda v, i: tf.gather(v, i), jit_compile=True)

    def serve(i):
        handle = tf.cond(i > 0, lambda: tf.identity(a.handle), lambda: tf.identity(b.handle))
        rows = tf.data.Dataset.range(2).map(lambda row: tf.gather(b, row))
        return {
            "chosen": tf.raw_ops.ReadVariableOp(resource=tf.identity_n([handle, i])[0], dtype=tf.float32),
            "looped": loop(
                2, lambda v: v + tf.switch_case(i, [lambda: a[0], lambda: b.gather_nd([1])]), X[0]
            ),
            "batched": tf.raw_ops.ResourceGather(
                resource=a.handle, indices=[[i], [0]], dtype=tf.float32, batch_dims=1
            ),
            "compiled": compiled(a, i) + 2 * compiled(b, i),
            "summed": rows.reduce(X[0], tf.add),
            "shape": tf.raw_ops.VariableShape(input=a.handle),
            "ready": a.is_initialized(),
        }

    frozen = eager(serve, [a, b], i=1).freeze()
    assert is_plain(frozen)
    assert frozen.to_bytes().count(X.tobytes()) == 1


@both_kinds
def test_reads_in_v1_loops_and_branches(graph_mode, resource):
    def build(x, i):
        w = variable("w", X, resource)
        ready = tf1.is_variable_initialized(w) if not resource else w.is_initialized()
        step = lambda v: tf1.cond(tf.logical_and(ready, i > 0), lambda: v + tf.gather(w, i), lambda: v * w[0])  # noqa: E731
        return {"y": loop(3, step, x)}

    assert is_plain(graph_mode(build, x=X, i=1).freeze())


def test_a_write_that_no_output_needs_is_dropped(eager, caplog):
    calls, total, w = tf.Variable(0), tf.Variable(0), tf.Variable(X)

    def serve(x):
        total.assign_add(calls.assign_add(1))
        return {"y": loop(2, lambda v: (calls.assign_add(1), v * w)[1], x)}

    frozen = eager(serve, [calls, total, w], x=X).freeze()
    assert is_plain(frozen) and len(frozen.notes) == 2 and "dropped the writes" in caplog.text


def test_a_value_that_reaches_an_output_through_another_variable_is_state(eager):
    calls, copy = tf.Variable(0), tf.Variable(0)
    model = eager(lambda x: {"y": x + copy.assign(calls.assign_add(1))}, [calls, copy], x=5)
    with pytest.raises(
        tfedit.EditError, match=r"variable '\w+' is written by node .*AssignAdd.*state=\"io\""
    ):
        model.freeze()
    assert len(model.freeze(state="io").initial_state) == 1


def test_a_value_that_only_decides_a_branch_is_state(graph_mode):
    def build(x):
        count = tf1.assign_add(variable("count", 0, False), 1)
        return {"y": x + tf1.cond(count > 1, lambda: 1.0, lambda: 2.0)}

    with pytest.raises(tfedit.EditError, match="variable 'count'"):
        graph_mode(build, x=X).freeze()


@pytest.mark.parametrize("where", ["top", "loop", "branch only"])
def test_a_variable_that_is_written_before_it_is_read(eager, where):
    scratch = tf.Variable(X)

    def through(x):
        scratch.assign(2 * x)
        scratch.assign_add(x)
        return scratch + 1

    def serve(x, p):
        if where == "branch only":
            tf.cond(p, lambda: through(x), lambda: x)
            return {"y": scratch + x}
        return {"y": through(x) if where == "top" else loop(2, through, x)}

    model = eager(serve, scratch, x=X, p=False)
    if where == "branch only":
        with pytest.raises(tfedit.EditError, match="in function"):
            model.freeze()
        assert is_plain(model.freeze(set={"p": False}))
    else:
        assert is_plain(model.freeze()) == (where == "top")


STATEFUL = {
    "top": lambda v, x: (v * x, v.assign_add(x), v.assign(v * 2), v + x)[::3],
    "read in a loop": lambda v, x: (loop(2, lambda y: y + v, x), v.assign_sub(x)),
    "written in a loop": lambda v, x: (loop(2, lambda y: y + v.assign_add(y), x),),
    "compiled": lambda v, x: (tf.function(lambda y: v.assign_add(y) * 2, jit_compile=True)(x),),
    "scattered": lambda v, x: (v.scatter_add(tf.IndexedSlices(x[:1], [1])) + x,),
}


@pytest.mark.parametrize("state", ["io", "keep"])
@pytest.mark.parametrize("case", STATEFUL)
def test_state(eager, case, state):
    v = tf.Variable(X)
    model = eager(lambda x: {f"y{i}": y + 0 for i, y in enumerate(STATEFUL[case](v, x))}, v, x=X)
    frozen = model.freeze(state=state)
    assert is_plain(frozen) == (state == "io" and case in ("top", "read in a loop"))


@both_kinds
@pytest.mark.parametrize("state", ["io", "keep"])
@pytest.mark.parametrize("where", ["top", "branch", "loop"])
def test_v1_state(graph_mode, resource, where, state):
    def build(x):
        v = variable("v", X, resource)
        step = lambda y: y + tf1.assign_add(v, y)  # noqa: E731
        if where == "top":
            with tf.control_dependencies([step(x)]):
                return {"y": x * v}
        if where == "branch":
            return {"y": tf1.cond(x[0, 0] > 0, lambda: step(x), lambda: x)}
        return {"y": loop(2, step, x)}

    graph_mode(build, x=X).freeze(state=state)


@pytest.mark.parametrize("seed", range(12))
def test_generated_programs(tmp_path, seed):
    with tf.Graph().as_default() as graph:
        random_program(seed)
        with tf1.Session(config=tf1.ConfigProto(graph_options=CALLS_AS_CALLS)) as running:
            running.run("init")
            prefix = tf1.train.Saver().save(running, str(tmp_path / "model"))
            expected = [{"y": running.run("y:0", {"x:0": 0.5})} for _ in range(CALLS)]
    for state in "io", "keep":
        Model(prefix, {"x": 0.5}, expected).freeze(outputs="y", state=state)
    bare = tfedit.freeze(graph.as_graph_def(), outputs=["y:0"], checkpoint=prefix, state="io")
    Model(None, {"x": 0.5}, expected).check(bare)


def test_pinning_reaches_into_loops(eager):
    mean = tf.Variable(X)

    def serve(x, training):
        step = lambda v: tf.cond(~training, lambda: v - mean, lambda: v - mean.assign(v))  # noqa: E731
        return {"y": loop(2, step, x)}

    frozen = eager(serve, mean, x=X, training=False).freeze(set={"training": False})
    assert is_plain(frozen) and not frozen.find(["If", "StatelessIf"], functions=True)
    assert list(frozen.signatures["serving_default"].inputs) == ["x"]


@both_kinds
def test_pinning_removes_nested_v1_branches(graph_mode, resource):
    def build(x, training, flip):
        mean = variable("mean", X, resource)
        phase = tf1.placeholder_with_default(False, [])
        inner = lambda v: tf1.cond(training | phase, lambda: v - tf1.assign_add(mean, v), lambda: v - mean)  # noqa: E731
        return {"y": loop(2, lambda v: tf1.cond(flip, lambda: inner(-v), lambda: inner(v)), x)}

    model = graph_mode(build, x=X, training=False, flip=True)
    assert is_plain(model.freeze(set={"training": False}))
    assert len(model.freeze(set={"training": False, "flip": True}).find("Merge")) == 2
    with pytest.raises(tfedit.EditError, match=r"is bool \[\]"):
        model.freeze(set={"training": [True, False]})


def test_chosen_variables_stay(eager):
    a, b = tf.Variable(X, name="a"), tf.Variable(-X, name="b")
    model = eager(lambda x: {"y": x * a + b}, [a, b], x=X)
    for options in {"spare": "b"}, {"variables": ["a"]}:
        assert [node.name for node in model.freeze(**options).find(VARIABLES)] == ["b"]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (b"oak\r\nelm\r\n", (tf.string, -2, tf.int64, -1)),
        (b"1.5\toak\n -2e1\telm", (tf.string, 1, tf.float32, 0)),
        (b"elm\tyes\tspare\noak\t\n", (tf.string, 0, tf.string, 1)),
    ],
)
def test_vocabulary_files(eager, tmp_path, text, columns):
    (tmp_path / "trees.txt").write_bytes(text)
    initializer = tf.lookup.TextFileInitializer(str(tmp_path / "trees.txt"), *columns)
    table = tf.lookup.StaticHashTable(initializer, tf.zeros([], columns[2]))
    asset = tf.saved_model.Asset(str(tmp_path / "trees.txt"))

    def serve(words):
        return {
            "y": loop(1, lambda _: table.lookup(words), table.lookup(words)),
            "text": tf.io.read_file(asset),
        }

    model = eager(serve, [table, asset], words=WORDS)
    frozen = model.freeze()
    shutil.rmtree(model.path)
    (tmp_path / "trees.txt").unlink()
    model.check(frozen)


def test_an_asset_that_is_needed_by_path_is_refused(eager, tmp_path):
    (tmp_path / "lines.txt").write_text("one\n")
    asset = tf.saved_model.Asset(str(tmp_path / "lines.txt"))
    model = eager(lambda x: {"y": tf.data.TextLineDataset(asset).reduce(x, lambda n, _: n + 1)}, asset, x=1)
    with pytest.raises(tfedit.EditError, match=r"takes the path of the asset 'lines\.txt'"):
        model.freeze()


def mutable_table(kind):
    if kind == "dense":
        return tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, -1, "<empty>", "<deleted>")
    return tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, [-1, -1] if kind == "vectors" else -1)


@pytest.mark.parametrize("kind", ["scalars", "vectors", "dense", "empty"])
def test_tables_from_the_checkpoint(eager, kind):
    table = mutable_table(kind)
    if kind != "empty":
        table.insert(["oak", "elm"], tf.constant([[1, 2], [3, 4]] if kind == "vectors" else [1, 2], tf.int64))
    frozen = eager(lambda words: {"y": table.lookup(words)}, table, words=WORDS).freeze()
    assert bool(frozen.find("HashTableV2")) == (kind == "scalars")


def test_a_written_table_is_state(eager):
    table = mutable_table("scalars")
    table.insert("oak", tf.constant(5, tf.int64))
    model = eager(
        lambda words: {"y": (table.insert(words, table.lookup(words) + 1), table.lookup(words))[1]},
        table,
        words=WORDS,
    )
    with pytest.raises(tfedit.EditError, match=r"table .* is written"):
        model.freeze(state="io")
    model.freeze(state="keep")


def test_two_frozen_graphs_share_nothing(eager):
    def frozen_function(scale):
        initializer = tf.lookup.KeyValueTensorInitializer(["oak"], tf.constant([scale], tf.int64))
        table, count = tf.lookup.StaticHashTable(initializer, 0), tf.Variable(np.int64(0), name="count")

        def serve(words):
            return {"y": loop(1, lambda v: v * scale, table.lookup(words) + count.assign_add(10))}

        graph = tfedit.load(eager(serve, [table, count], words=b"oak").path)
        (body,) = (name for name in graph.functions if name.startswith("while_body"))
        graph.functions.rename(body, "body")
        proto = tfedit.freeze(graph, state="keep").to_proto()
        return tf1.wrap_function(lambda: tf.import_graph_def(proto, name=""), []).prune("words:0", "y:0")

    results = [frozen_function(1), frozen_function(2)]
    assert [int(call(tf.constant("oak"))) for call in results * 2] == [11, 24, 21, 44]


def test_v1_set_up_is_folded_in(graph_mode):
    def build(words):
        scale = variable("scale", 2, False)
        local = tf1.Variable(scale * 3, collections=[tf1.GraphKeys.LOCAL_VARIABLES], use_resource=False)
        initializer = tf.lookup.KeyValueTensorInitializer(["oak", "elm"], tf.constant([0, 1], tf.int64))
        table = tf1.lookup.StaticVocabularyTable(initializer, 2)
        return {"y": tf.cast(loop(1, lambda _: table.lookup(words), table.lookup(words)), tf.float32) * local}

    model = graph_mode(
        build, lambda: tf.group(tf1.local_variables_initializer(), tf1.tables_initializer()), words=WORDS
    )
    assert is_plain(model.freeze())


def test_a_resource_that_is_set_up_outside_is_refused(graph_mode):
    steps = []

    def build(x):
        iterator = tf1.data.make_initializable_iterator(tf.data.Dataset.range(9))
        steps.append(iterator.initializer)
        return {"y": x + iterator.get_next(), "array": tf.TensorArray(tf.int64, 1).write(0, x).stack()}

    model = graph_mode(build, lambda: tf.group(steps), x=np.int64(1))
    with pytest.raises(tfedit.EditError, match=r"'IteratorV2'.*MakeIterator"):
        model.freeze()
    frozen = tfedit.freeze(
        model.path, outputs=tfedit.load(model.path).signatures["serving_default"].outputs["array"]
    )
    assert frozen.find("TensorArrayV3")


def test_devices_are_cleared_unless_asked(eager):
    w = tf.Variable(X)
    model = eager(lambda x: {"y": x * w}, w, x=X)
    graph = tfedit.load(model.path)
    for function in graph.functions.values():
        function.set_device("/device:GPU:3", function.find("Mul"))
    before = graph.to_bytes()
    model.check(tfedit.freeze(graph))
    assert tfedit.freeze(graph, keep_devices=True)["y"].device == "/device:GPU:3"
    assert graph.to_bytes() == before


@pytest.mark.parametrize("lower", [False, True])
def test_the_grappler_engine(eager, lower):
    w = tf.Variable(X)
    model = eager(lambda x: {"y": loop(2, lambda v: v + tf.gather(w, 1), x)}, w, x=X)
    frozen = model.freeze(engine="grappler", lower_control_flow=lower)
    assert bool(frozen.find("Enter")) == lower


def test_sparse_and_ragged_signatures(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as running:
        x = tf1.sparse_placeholder(tf.float32)
        y = tf.RaggedTensor.from_row_lengths(x.values * variable("w", 2, True), [1, 1])
        running.run(tf1.global_variables_initializer())
        tf1.saved_model.simple_save(running, str(tmp_path / "sparse"), {"x": x}, {"y": y})
    with session(tfedit.freeze(tmp_path / "sparse")) as running:
        assert running.run("y/component_0:0", {"x/values:0": [1, 2]}).tolist() == [2, 4]


def test_command_line(eager, tmp_path):
    count = tf.Variable(1, name="count")
    model = eager(
        lambda x, training: {"y": x + tf.cond(training, lambda: count.assign_add(1), count.value)},
        count,
        x=1,
        training=True,
    )

    def command(*arguments):
        return CliRunner().invoke(main, [arguments[0], str(model.path), *map(str, arguments[1:])])

    refused = command("freeze", "-o", tmp_path / "frozen.pb")
    assert (
        refused.exit_code == 1
        and "variable 'count'" in refused.stderr
        and not (tmp_path / "frozen.pb").exists()
    )
    assert "variable 'count'" in command("info").stdout
    assert (
        command("freeze", "--set", "training=False", "--optimize", "-o", tmp_path / "frozen.pb").exit_code
        == 0
    )
    with session(tfedit.load(tmp_path / "frozen.pb")) as running:
        assert running.run("y:0", {"x:0": 4}) == 5
    command("freeze", "--state", "io", "--initial-state", tmp_path / "first.npz", "-o", tmp_path / "io.pb")
    assert dict(np.load(tmp_path / "first.npz")) == {"count": 1}


def test_all_missing_values_are_listed(graph_mode):
    model = graph_mode(lambda x: {"y": x * variable("a", 1, False) + variable("b", 2, True)}, x=X)
    bare = tfedit.load(model.path).to_bytes()
    with pytest.raises(tfedit.NotFoundError, match=r"'a' .* has no value.*; node 'b' .* has no value"):
        tfedit.freeze(bare, outputs="add")
