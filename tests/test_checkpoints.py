"""Checkpoints and MetaGraphs: reading, saving and damage, judged by TensorFlow."""

import os
import shutil
import uuid

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from click.testing import CliRunner
from judge import tf1
from model_kit import MODELS, X, assert_serves, export, files, run_eager, run_session, weights
from tfedit.cli import main

KERNEL, BIAS = weights(1, 3, 4), weights(2, 4)
Y = X @ KERNEL + BIAS
SHARD = "model.data-00000-of-00001"


def train(folder, bias=BIAS):
    """Writes model.meta, its checkpoint, and as bare.pb the graph without its saver."""
    folder.mkdir(exist_ok=True)
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [None, 3], name="x")
        kernel = tf1.get_variable("kernel", initializer=KERNEL, use_resource=False)
        y = tf.add(x @ kernel, tf1.get_variable("bias", initializer=bias, use_resource=True), name="y")
        tf1.add_to_collection("outputs", y)
        (folder / "bare.pb").write_bytes(graph.as_graph_def().SerializeToString())
        tf1.get_variable("step", initializer=7, use_resource=True)
        session.run(tf1.global_variables_initializer())
        tf1.train.Saver(save_relative_paths=True).save(session, str(folder / "model"))
    return folder


@pytest.fixture
def trained(tmp_path):
    return train(tmp_path / "trained")


def restore_and_run(prefix, scope=""):
    with tf.Graph().as_default(), tf1.Session() as session:
        tf1.train.import_meta_graph(f"{prefix}.meta").restore(session, str(prefix))
        return session.run(f"{scope}y:0", {f"{scope}x:0": X})


def assert_restores(prefix, expected, scope=""):
    np.testing.assert_allclose(restore_and_run(prefix, scope), expected, rtol=1e-5)


def read_by_tensorflow(prefix):
    reader = tf.train.load_checkpoint(str(prefix))
    return {key: reader.get_tensor(key) for key in reader.get_variable_to_shape_map()}


def assert_reads_as_tensorflow(prefix):
    got, expected = tfedit.load(prefix).checkpoint, read_by_tensorflow(prefix)
    assert got.keys() == expected.keys()
    for key, value in expected.items():
        wanted = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
        np.testing.assert_array_equal(got[key], wanted, err_msg=key, strict=True)


def test_every_dtype(tmp_path):
    names = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool"]
    names += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
    values = {name: tf.cast(np.arange(6).reshape(2, 3), name) for name in names}
    values |= {"words": tf.constant([[b"", b"\xff\0"]]), "word": tf.constant("a"), "none": tf.zeros([0, 2])}
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "all"),
        tensor_names=list(values),
        shape_and_slices=[""] * len(values),
        tensors=list(values.values()),
    )
    assert_reads_as_tensorflow(tmp_path / "all")


@pytest.mark.parametrize("axis", [0, 1])
def test_slices_across_shards(tmp_path, axis):
    with tf.Graph().as_default(), tf1.Session(config=tf1.ConfigProto(device_count={"CPU": 3})) as session:
        with tf1.device(on_parts_cpu):
            tf1.get_variable("table", [7, 5], partitioner=tf1.fixed_size_partitioner(3, axis))
        session.run(tf1.global_variables_initializer())
        tf1.train.Saver(sharded=True).save(session, str(tmp_path / "model"))
    assert len(list(tmp_path.glob("model.data-*"))) == 3
    assert_reads_as_tensorflow(tmp_path / "model")

    expected, graph = read_by_tensorflow(tmp_path / "model")["table"], tfedit.load(tmp_path / "model")
    graph.variables["table/part_0"] = -graph.variables["table/part_0"]
    np.array_split(expected, 3, axis)[0][...] *= -1
    graph.save(tmp_path / "edited.meta")
    np.testing.assert_array_equal(read_by_tensorflow(tmp_path / "edited")["table"], expected)


def on_parts_cpu(op):
    return f"/cpu:{op.name.partition('part_')[2][:1] or 0}"


def test_shards_of_a_limited_size(tmp_path):
    policy = tf.train.experimental.MaxShardSizePolicy(1000)
    checkpoint = tf.train.Checkpoint(a=tf.Variable(weights(1, 30, 20)), b=tf.Variable(weights(2, 9, 8, 7)))
    checkpoint.write(
        str(tmp_path / "model"), tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    )
    assert len(list(tmp_path.glob("model.data-*"))) > 3
    assert_reads_as_tensorflow(tmp_path / "model")


@pytest.mark.parametrize("name", ["", "checkpoint", "model", "model.meta", "model.index", SHARD])
def test_any_file_opens_the_model(trained, name):
    graph = tfedit.load(trained / name)
    np.testing.assert_equal(dict(graph.variables), {"kernel": KERNEL, "bias": BIAS, "step": 7})


def test_linked_files_are_read_and_not_written_through(trained, tmp_path):
    before = files(trained)
    links = shutil.copytree(trained, tmp_path / "links", copy_function=os.symlink)
    graph = tfedit.load(links / "model.meta")
    graph.variables["bias"] = BIAS + 1
    graph.save(tmp_path / "out.meta")
    assert_restores(tmp_path / "out", Y + 1)
    assert files(trained) == before


def test_renamed_meta_graph_restores(trained, tmp_path):
    graph = tfedit.load(trained / "model.meta")
    graph.rename_scope("", "net")
    graph.variables["net/bias"] = BIAS + 1
    graph.save(tmp_path / "out.meta")
    assert_restores(tmp_path / "out", Y + 1, "net/")
    assert tfedit.load(tmp_path / "out.meta").collections["outputs"] == ["net/y"]


def test_values_alone_and_graph_alone(trained, tmp_path):
    graph = tfedit.load(trained)
    graph.checkpoint["step"] = 8
    graph.save(tmp_path / "values", format="checkpoint")
    np.testing.assert_equal(
        read_by_tensorflow(tmp_path / "values"), {"kernel": KERNEL, "bias": BIAS, "step": 8}
    )
    graph.save(tmp_path / "alone.meta", graph_only=True)
    assert [path.name for path in tmp_path.glob("alone*")] == ["alone.meta"]
    with pytest.raises(tfedit.EditError, match="no values"):
        tfedit.Graph().save(tmp_path / "values", format="checkpoint")


def test_own_checkpoint_is_replaced_again_and_again(trained, tmp_path):
    graph = tfedit.load(trained / "model.meta")
    for shift in (1, 2):
        graph.variables["bias"] = BIAS + shift
        for prefix in (trained / "model", tmp_path / "copy"):
            graph.save(f"{prefix}.meta")
            assert_restores(prefix, Y + shift)


def test_another_checkpoint_is_never_replaced(trained, tmp_path):
    other = train(tmp_path / "other", BIAS + 5)
    before, graph = files(other), tfedit.load(trained / "model.meta")
    for intruder in (graph, tfedit.load(other / "model.meta", checkpoint=trained)):
        with pytest.raises(tfedit.EditError, match="not this graph's own"):
            intruder.save(other / "model.meta")
    assert files(other) == before
    graph.save(other / "model.meta", graph_only=True)
    assert_restores(other / "model", Y + 5)
    (other / "model.index").unlink()
    with pytest.raises(tfedit.EditError, match="not this graph's own"):
        graph.save(other / "model.meta")
    graph.save(other / "model", format="checkpoint")
    graph.save(other / "model.meta")
    assert_restores(other / "model", Y)


def test_checkpoint_that_moved_on_since_loading_is_not_replaced(trained):
    graph = tfedit.load(trained / "model.meta")
    train(trained, BIAS + 5)
    with pytest.raises(tfedit.EditError, match="not this graph's own"):
        graph.save(trained / "model.meta")


def test_another_checkpoint_in_a_store_is_not_replaced(trained, tmp_path):
    pytest.importorskip("fsspec")
    url = f"memory://{uuid.uuid4().hex}/model.meta"
    tfedit.load(trained).save(url)
    with pytest.raises(tfedit.EditError, match="not this graph's own"):
        tfedit.load(train(tmp_path / "other", BIAS + 5)).save(url)
    graph = tfedit.load(url)
    graph.variables["bias"] = graph.variables["bias"] + 1
    graph.save(url)
    np.testing.assert_array_equal(tfedit.load(url).variables["bias"], BIAS + 1)


def test_bare_graph_with_a_checkpoint(trained, tmp_path):
    graph = tfedit.load(trained / "bare.pb", checkpoint=trained)
    assert (list(graph.variables), graph.variables.missing) == (["kernel", "bias"], {})
    graph.rename({"bias": "offset"})
    graph.variables["offset"] = BIAS + 1
    graph.save(trained / "model.meta")
    assert_restores(trained / "model", Y + 1)
    assert read_by_tensorflow(trained / "model")["step"] == 7
    graph.signatures["serving_default"] = tfedit.Signature({"x": "x"}, {"y": "y"})
    graph.save(tmp_path / "out", format="saved_model")
    assert_serves(tmp_path / "out", {"x": X}, {"y": Y + 1})


def bare_graph_with(trained, **values):
    prefix = str(trained / "other")
    tf.raw_ops.SaveV2(
        prefix=prefix,
        tensor_names=list(values),
        shape_and_slices=[""] * len(values),
        tensors=list(values.values()),
    )
    graph = tfedit.load(trained / "bare.pb", checkpoint=prefix)
    graph.signatures["serving_default"] = tfedit.Signature({"x": "x"}, {"y": "y"})
    return graph


@pytest.mark.parametrize("bias", [BIAS[:2], BIAS.astype(np.float64)], ids=["shape", "dtype"])
def test_value_that_does_not_fit(trained, tmp_path, bias):
    graph = bare_graph_with(trained, kernel=KERNEL, bias=bias)
    for use in (
        lambda: graph.variables["bias"],
        lambda: graph.save(tmp_path / "out.meta"),
        lambda: graph.save(tmp_path / "out", format="saved_model"),
        lambda: tfedit.freeze(graph),
    ):
        with pytest.raises(tfedit.Error, match=r"'bias' does not fit.*not float32"):
            use()
    assert list(tmp_path.iterdir()) == [trained]


def test_missing_values_are_listed(trained, tmp_path):
    graph = bare_graph_with(trained, unrelated=BIAS)
    assert list(graph.variables.missing) == ["kernel", "bias"]
    assert "lacks 'bias'" in graph.variables.missing["bias"]
    with pytest.raises(tfedit.EditError, match="without a value: 'kernel', 'bias'"):
        graph.save(tmp_path / "out", format="saved_model")


def test_collections_and_release(trained, tmp_path):
    graph = tfedit.load(trained)
    assert graph.collections["outputs"] == ["y"]
    assert {"kernel", "bias", "step"} <= set(graph.collections["variables"])
    with pytest.raises(tfedit.EditError, match="outputs"):
        graph.remove("y")
    inputs = graph["y"].inputs
    graph.release("y")
    graph.remove("y")
    graph.add("Sub", inputs, name="y")
    del graph.collections["trainable_variables"]
    with pytest.raises(KeyError):
        graph.collections["trainable_variables"]
    graph.save(tmp_path / "out.meta")
    assert_restores(tmp_path / "out", Y - 2 * BIAS)
    saved = tfedit.load(tmp_path / "out.meta").collections
    assert not saved.get("outputs") and "trainable_variables" not in saved


def test_released_variable_loses_only_its_own_record(trained, tmp_path):
    graph = tfedit.load(trained)
    graph.release("step")
    graph.save(tmp_path / "out.meta")
    with tf.Graph().as_default():
        tf1.train.import_meta_graph(str(tmp_path / "out.meta"))
        assert [variable.op.name for variable in tf1.global_variables()] == ["kernel", "bias"]


DAMAGE = {
    "missing": (SHARD, None, "missing"),
    "short": (SHARD, lambda data: data[:3], "truncated"),
    "flipped": (SHARD, lambda data: bytes([data[0] ^ 1]) + data[1:], "checksum of 'bias'"),
    "no index": ("model.index", None, "missing"),
    "short index": ("model.index", lambda data: data[:-9], "truncated"),
    "flipped index": ("model.index", lambda data: data[:9] + bytes([data[9] ^ 1]) + data[10:], "checksum"),
}


@pytest.mark.parametrize(("name", "change", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_named(trained, tmp_path, name, change, cause):
    file = trained / name
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    graph = tfedit.load(trained / "model.meta")
    for use in (
        lambda: graph.variables["bias"],
        lambda: tfedit.freeze(graph, outputs="y").save(tmp_path / "frozen.pb"),
    ):
        with pytest.raises(tfedit.Error, match=f"{name}.*{cause}"):
            use()
    assert list(tmp_path.iterdir()) == [trained]


def test_frozen_graph_that_keeps_its_state_serves(tmp_path):
    root = tf.Module()
    root.total = tf.Variable(5.0)
    feeds = export(tmp_path / "in", root, lambda x: {"y": root.total.assign_add(tf.reduce_sum(x))}, x=X)
    tfedit.freeze(tmp_path / "in", state="keep").save(tmp_path / "out", format="saved_model")
    assert_serves(tmp_path / "out", feeds, {"y": 5 + X.sum()})
    model = tf.saved_model.load(str(tmp_path / "out"))
    assert [model.signatures["serving_default"](x=X)["y"] for _ in range(2)][1] == 5 + 2 * X.sum()


@pytest.mark.parametrize("name", ["tables", "v1_table"])
def test_frozen_graph_with_tables_serves(tmp_path, name):
    feeds = MODELS[name](tmp_path / "in")
    expected = run_session(tmp_path / "in", feeds)
    tfedit.freeze(tmp_path / "in").save(tmp_path / "out", format="saved_model")
    shutil.rmtree(tmp_path / "in")
    (tmp_path / "in-trees.txt").unlink()
    assert_serves(tmp_path / "out", feeds, expected)


def command(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


def test_command_line_with_checkpoints(trained, tmp_path):
    result = command("convert", trained / "bare.pb", "--checkpoint", trained, "-o", tmp_path / "out.meta")
    assert result.exit_code == 0
    assert_restores(tmp_path / "out", Y)
    for output in (tmp_path / "graph.pb", "-"):
        refused = command("convert", trained, "-o", output)
        assert refused.exit_code == 1 and "--graph-only" in refused.stderr
        assert command("convert", trained, "-o", output, "--graph-only").exit_code == 0
    assert "y" in tfedit.load(tmp_path / "graph.pb")
    assert command("convert", trained, "-o", "-", "--format", "saved_model").exit_code == 2


def test_command_line_with_saved_models(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    feeds = MODELS["dense"](source)
    refused = command("convert", source, "--tags", "train", "-o", out)
    assert refused.exit_code == 1 and "'serve'" in refused.stderr
    for choice in ("keep", "drop"):
        options = ["--tags", "serve", "--format", "saved_model", "--object-graph", choice]
        assert command("rename", source, "serving_default_x=x", *options, "-o", out).exit_code == 0
        assert tfedit.load(out).has_object_graph == (choice == "keep")
        assert_serves(out, feeds, run_eager(source, feeds))
