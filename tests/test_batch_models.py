"""Batches of SavedModels and checkpoints, with freezing and pipelines. TensorFlow judges the results."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from batch_kit import run_command, statuses, write_models
from judge import run, tf1


def export(path, factor):
    model = tf.Module()
    model.factor = tf.Variable(factor, name="factor")
    serve = tf.function(lambda x: {"y": x * model.factor}, input_signature=[tf.TensorSpec([], name="x")])
    tf.saved_model.save(model, path, signatures=serve)


def served(path):
    return float(tf.saved_model.load(path).signatures["serving_default"](x=tf.constant(10.0))["y"])


@pytest.fixture(autouse=True)
def exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export("in/a.v1", 2.0)
    export("in/b/7", 3.0)


def add_one(g):
    output = g.signatures["serving_default"].outputs["y"]
    g.replace_uses(output, g.add("AddV2", [output, 1.0]))


@pytest.mark.parametrize("sources", ["in", "in/**/*.pb", ["in/a.v1", "in/b/7/saved_model.pb"]])
def test_saved_models_stay_saved_models(sources):
    assert statuses(tfedit.batch(add_one, sources, "out", workers=1)) == ["ok", "ok"]
    assert (served("out/a.v1"), served("out/b/7")) == (21, 31)


def test_new_weights_make_a_saved_model_out_of_date():
    tfedit.batch(add_one, "in", "out", workers=1)
    tf.train.Checkpoint(factor=tf.Variable(5.0)).write("in/a.v1/variables/variables")
    assert statuses(tfedit.batch(add_one, "in", "out", workers=1)) == ["ok", "skipped"]
    assert served("out/a.v1") == 51


def test_nothing_is_written_into_a_source():
    with pytest.raises(tfedit.EditError, match="would overwrite the input"):
        tfedit.batch(None, "in", "in/a.v1/assets")


def test_freezing_a_pipeline_and_a_script_in_that_order():
    Path("job.py").write_text(
        "import sys\n"
        "def job(g):\n"
        "    assert 'tensorflow' not in sys.modules and not g.find(op='VarHandleOp')\n"
        "    g.rename('second', 'third')\n"
    )
    pipeline = "rename_node(old_node_name=y, new_node_name=second)"
    result = run_command("in", "-o", "out", "--freeze", "--transforms", pipeline, "--script", "job.py:job")
    assert (result.returncode, result.stderr) == (0, "2 done, 0 up to date, 0 failed.\n")
    assert [run(tfedit.load(f"out/{name}.pb"), "third:0", {"x:0": 10}) for name in ("a.v1", "b/7")] == [
        20,
        30,
    ]


@pytest.mark.parametrize("source", ["steps", "steps/model.ckpt-5", "steps/model.*"])
def test_checkpoints(source):
    with tf.Graph().as_default(), tf1.Session() as session:
        tf.multiply(tf1.get_variable("w", initializer=np.float32(4)), 2, name="twice")
        session.run(tf1.global_variables_initializer())
        tf1.train.Saver().save(session, "steps/model.ckpt", 5)
    with pytest.raises(tfedit.EditError, match="would overwrite the input"):
        tfedit.batch(None, source, "steps")
    assert not tfedit.batch(lambda g: g.rename("twice", "z"), source, "out", workers=1).failed
    with tf.Graph().as_default(), tf1.Session() as session:
        tf1.train.import_meta_graph("out/model.ckpt-5.meta").restore(session, "out/model.ckpt-5")
        assert session.run("z:0") == 8
    assert not tfedit.batch(None, source, "frozen", freeze=True, outputs="twice", workers=1).failed
    assert run(tfedit.load("frozen/model.ckpt-5.pb"), "twice:0") == 8


def test_a_bad_pipeline_is_refused_before_any_work():
    with pytest.raises(tfedit.NotFoundError, match="nearest: fold_constants"):
        tfedit.batch(None, "in", "out", transforms="fold_constant")
    assert not Path("out").exists()


def test_registered_steps_and_ops_reach_the_workers():
    write_models(Path("plain"), 1)
    Path("job.py").write_text(
        "import tfedit\n"
        'tfedit.register_ops(\'op { name: "Twice" output_arg { name: "out" type: DT_INT32 } }\')\n'
        "@tfedit.transforms.register\n"
        "def add_twice(graph):\n"
        "    graph.add('Identity', [graph.add('Twice')], name='typed')\n"
        "def job(g): pass\n"
    )
    assert (
        run_command("plain", "-o", "out", "--script", "job.py:job", "--transforms", "add_twice").returncode
        == 0
    )
    assert tfedit.load("out/m0.pb")["typed"].attrs["T"] == "int32"
