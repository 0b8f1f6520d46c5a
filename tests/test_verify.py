"""`verify` agrees only with what is equal, and runs nothing that reaches outside."""

import json

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from click.testing import CliRunner
from judge import build, tf1
from tfedit.cli import main

NAN, INF = float("nan"), float("inf")


def graph_of(compute, dtype=tf.float32, shape=(None, 3), name="x"):
    return build(lambda: tf.identity(compute(tf1.placeholder(dtype, shape, name)), name="y"))


def constant(value, dtype=None):
    return build(lambda: tf.identity(tf.constant(value, dtype), name="y"))


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    (folder / "words.txt").write_text("cat\ndog\nbird\n")
    model, index = tf.Module(), tf.lookup.TextFileIndex
    words = tf.lookup.TextFileInitializer(
        str(folder / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
    )
    model.words, model.scale = tf.lookup.StaticHashTable(words, -1), tf.Variable(2.0)
    model.extra = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
    model.extra.insert("dog", 0.5)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "word")], autograph=False)
    def serve(word):
        score = tf.cast(model.words.lookup(word), tf.float32) * model.scale + model.extra.lookup(word)
        return {"the score": score, "word": word + "!"}

    tf.saved_model.save(model, str(folder / "saved"), serve)
    (folder / "words.txt").unlink()
    return folder / "saved"


def test_a_saved_model_against_each_form_of_it(saved_model, tmp_path):
    frozen = tfedit.freeze(saved_model)
    frozen.save(tmp_path / "frozen.pb")
    for other in frozen, tmp_path / "frozen.pb", tfedit.load(saved_model):
        result = tfedit.verify(saved_model, other)
        assert result and set(result.outputs) == {"the score", "word"}
    result = tfedit.verify(tmp_path / "frozen.pb", saved_model)
    assert result and set(result.inputs["word"]) <= {b"cat", b"dog", b"bird"}


def test_a_changed_variable_shows(saved_model):
    changed = tfedit.load(saved_model)
    (scale,) = (name for name in changed.variables if changed.variables[name].dtype == np.float32)
    changed.variables[scale] = 2.25
    result = tfedit.verify(saved_model, changed, {"word": ["bird", "dog"]})
    assert not result
    assert (result.outputs["the score"].max_error, result.outputs["word"].problem) == (0.5, None)


@pytest.mark.parametrize("use_resource", [True, False])
def test_a_meta_graph_with_its_checkpoint(tmp_path, use_resource):
    with tf.Graph().as_default(), tf1.Session() as session:
        weights = tf1.get_variable("w", [3, 2], use_resource=use_resource)
        tf.matmul(tf1.placeholder(tf.float32, [None, 3], "x"), weights, name="y")
        session.run(weights.initializer)
        meta = tf1.train.Saver().save(session, str(tmp_path / "model")) + ".meta"
    frozen = tfedit.freeze(meta, outputs="y")
    assert tfedit.verify(meta, frozen)
    assert tfedit.verify(meta, frozen.to_bytes(), outputs="y")


def test_a_sharded_variable(tmp_path):
    from tensorflow.python.distribute.sharded_variable import ShardedVariable

    model = tf.Module()
    model.rows = ShardedVariable([tf.Variable([[1.0], [2.0]]), tf.Variable([[3.0]])])
    lookup = tf.function(lambda ids: tf.nn.embedding_lookup(model.rows, ids), autograph=False)
    tf.saved_model.save(model, str(tmp_path), lookup.get_concrete_function(tf.TensorSpec([9], tf.int32)))
    assert tfedit.verify(tmp_path, tfedit.freeze(tmp_path))


def test_sparse_and_ragged_inputs():
    specs = tf.RaggedTensorSpec([None, None]), tf.SparseTensorSpec([None, 4])
    a, b = (
        tf.function(lambda r, s, k=k: (r * k, s * 2.0), autograph=False).get_concrete_function(*specs)
        for k in (2.0, 3.0)
    )
    assert tfedit.verify(a, tfedit.freeze(a).to_bytes())
    result = tfedit.verify(a, b, {"r": tf.ragged.constant([[1.0], [2.0, 4.0]])})
    assert {k: r.max_error for k, r in result.outputs.items() if r.problem} == {"output_0/component_0": 4}


@pytest.mark.parametrize(
    ("a", "b", "problem"),
    [
        ([NAN], [NAN], "NaN in both"),
        ([NAN], [1.0], "NaN in one"),
        ([1.0], [NAN], "NaN in one"),
        ([INF], [1.0], "1 of 1"),
        ([INF], [-INF], "1 of 1"),
        ([1.0], [[1.0]], "shapes"),
        ([1.0, 1.0], 1.0, "shapes"),
        ([1.0], [1], "dtypes"),
        (b"a", b"a\0", "1 of 1"),
        ([b"1", b"2"], [b"1", b"3"], "1 of 2"),
        (2**62, 2**62 + 1, "1 of 1"),
        ([True], [False], "1 of 1"),
        (1 + 1j, 1 - 1j, "1 of 1"),
    ],
)
def test_what_differs_never_agrees(a, b, problem):
    result = tfedit.verify(constant(a), constant(b))
    assert not result and problem in result.outputs["y"].problem
    assert json.dumps(result.to_dict(), allow_nan=False)


def test_tolerances():
    a, b = constant([100.0, INF]), constant([100.5, INF])
    assert tfedit.verify(a, b).outputs["y"].max_error == 0.5
    assert not tfedit.verify(a, b)
    assert tfedit.verify(a, b, atol=0.5) and tfedit.verify(a, b, rtol=0.01)
    assert tfedit.verify(constant(NAN), constant(NAN), equal_nan=True)
    assert tfedit.verify(constant(1.0, tf.bfloat16), constant(1.5, tf.bfloat16), atol=0.5)


def test_a_missing_output_differs():
    a, b = graph_of(tf.abs), graph_of(tf.abs)
    b.add("Neg", ["x"], name="z")
    assert tfedit.verify(a, b).outputs["z"].problem == "missing from the first model"
    assert not tfedit.verify(b, a)
    assert tfedit.verify(a, b, outputs="y")


@pytest.mark.parametrize(
    "dtype", [tf.float16, tf.bfloat16, tf.float64, tf.complex64, tf.uint8, tf.int64, tf.bool, tf.string]
)
@pytest.mark.parametrize("shape", [(), (None, 5, None)])
def test_random_inputs_fit_and_repeat(dtype, shape):
    graph = graph_of(tf.identity, dtype, shape)
    first, second = tfedit.verify(graph, graph), tfedit.verify(graph, graph)
    assert first and first.inputs["x"].dtype == dtype.as_numpy_dtype
    assert first.inputs["x"].shape == ((2, 5, 8) if shape else ())
    np.testing.assert_array_equal(first.inputs["x"], second.inputs["x"])


def test_bad_requests_are_refused(tmp_path):
    graph, unranked = graph_of(tf.abs), graph_of(tf.abs, shape=None)
    np.savez(tmp_path / "pickled.npz", x=np.array([{}]))
    for other, options, message in [
        (graph, {"inputs": {"z": 1}}, "neither model has the input 'z'"),
        (graph, {"inputs": {"x": "text"}}, "takes float32"),
        (graph, {"inputs": {"x": [1.0]}}, "could not run the first model"),
        (graph, {"inputs": tmp_path / "none.npz"}, "cannot read"),
        (graph, {"inputs": tmp_path / "pickled.npz"}, "plain arrays"),
        (graph, {"outputs": "z"}, "neither model has the output 'z'"),
        (graph, {"outputs": []}, "no outputs"),
        (graph, {"device": "GPU:99"}, "no device"),
        (graph, {"atol": NAN}, "negative"),
        (graph_of(tf.abs, name="other"), {}, "only the second model has the input 'other'"),
        (graph_of(tf.abs, tf.float64), {}, "one dtype"),
    ]:
        with pytest.raises(tfedit.Error, match=message):
            tfedit.verify(graph, other, **options)
    with pytest.raises(tfedit.EditError, match="unknown rank"):
        tfedit.verify(unranked, unranked)
    assert tfedit.verify(unranked, unranked, shapes={"x": [4]}).inputs["x"].shape == (4,)


@pytest.mark.parametrize("op", ["WriteFile", "PrintV2", "PyFunc"])
def test_unsafe_ops_need_leave(tmp_path, op):
    file = tmp_path / "written"
    effect = {
        "WriteFile": lambda: tf.io.write_file(str(file), "text"),
        "PrintV2": lambda: tf.print("text", output_stream=f"file://{file}"),
        "PyFunc": lambda: tf.numpy_function(touch, [], []),
    }[op]

    def touch():
        file.touch()

    @tf.function(autograph=False)
    def inner(x):
        effect()
        return x + 0

    outer = tf.function(lambda x: tf.cond(tf.size(x) > 0, lambda: inner(x), lambda: x), autograph=False)
    plain, unsafe = graph_of(tf.identity), graph_of(outer)
    with pytest.raises(tfedit.EditError, match=rf"\({op}\) in function '.+' of the second model"):
        tfedit.verify(plain, unsafe)
    assert not file.exists()
    assert tfedit.verify(plain, unsafe, allow_unsafe=True) and file.exists()


def test_an_unsafe_init_op_is_refused(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as session:
        x, write = tf1.placeholder(tf.float32, []), tf.io.write_file(str(tmp_path / "written"), "text")
        tf1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": x}, {"y": -x}, write)
    with pytest.raises(tfedit.EditError, match="WriteFile"):
        tfedit.verify(tmp_path / "m", tmp_path / "m")
    assert not (tmp_path / "written").exists()


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph_of(tf.abs).save("a.pb")
    graph_of(tf.nn.relu).save("b.pb")
    np.savez("positive.npz", x=np.ones((1, 3)))
    np.savez("negative.npz", x=np.full((1, 3), -2))

    def command(*arguments):
        return CliRunner().invoke(main, ["verify", "a.pb", "b.pb", *arguments])

    same, different = command("--inputs", "positive.npz"), command("--inputs", "negative.npz", "--json")
    assert (same.exit_code, same.stdout) == (0, "y: agrees; largest error 0\n")
    assert different.exit_code == 1
    assert json.loads(different.stdout)["outputs"] == {
        "y": {"agrees": False, "max_error": 2, "problem": "3 of 3 values differ"}
    }
    assert "of 30 values differ" in command("--shape", "x=10,3").stdout
    assert command("--shape", "x=big").exit_code == 2
