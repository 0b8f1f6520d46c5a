"""Each script in examples/ runs on a small model, and TensorFlow judges what it wrote."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from judge import build, run, session, tf1

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
X = np.float32([[-1, 0.5, 1], [0.25, -0.5, 0]])
KERNEL = np.float32([[1, -2], [3, 4], [-5, 6]])


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs a script, and returns what it printed."""

    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run_script


def export(path, kernel=KERNEL):
    model = tf.Module()
    model.kernel = tf.Variable(kernel)
    dense = tf.function(lambda x: x @ model.kernel)
    serve = tf.function(lambda x: tf.nn.relu(dense(x)), input_signature=[tf.TensorSpec([None, 3], name="x")])
    tf.saved_model.save(model, path, signatures=serve)


def classifier():
    x = tf1.placeholder(tf.float32, [None, 3], name="input")
    tf.nn.softmax(tf.matmul(x, KERNEL, name="hidden"), name="scores")


def test_freeze_and_name_outputs(example):
    export("model")
    assert "scores:0" in example("freeze_and_name_outputs", "model", "out.pb", "output_0=scores")
    np.testing.assert_allclose(run(tfedit.load("out.pb"), "scores:0", {"x:0": X}), np.maximum(X @ KERNEL, 0))


def test_cut_off_head(example):
    build(classifier).save("in.pb")
    assert "- scores: Softmax" in example("cut_off_head", "in.pb", "out.pb", "hidden")
    np.testing.assert_allclose(run(tfedit.load("out.pb"), "features:0", {"input:0": X}), X @ KERNEL)


def test_prepend_preprocessing(example):
    (original := build(classifier)).save("in.pb")
    example("prepend_preprocessing", "in.pb", "out.pb", "input")
    image = np.uint8([[0, 128, 255]])
    expected = run(original, "scores:0", {"input:0": image / 127.5 - 1})
    np.testing.assert_allclose(
        run(tfedit.load("out.pb"), "scores:0", {"image:0": image}), expected, rtol=1e-5
    )


def test_swap_op_by_pattern(example):
    def make():
        x = tf1.placeholder(tf.float32, name="x")
        inner = tf.function(lambda v: tf.maximum(v, v * 0.25))
        tf.maximum(2.0 * (y := inner(tf.maximum(0.1 * x, x))), y, name="y")

    (original := build(make)).save("in.pb")
    assert example("swap_op_by_pattern", "in.pb", "out.pb") == "2 replaced\n"
    fused = tfedit.load("out.pb")
    assert fused.summary()["ops"]["LeakyRelu"] == 2
    np.testing.assert_allclose(run(fused, "y:0", {"x:0": X}), run(original, "y:0", {"x:0": X}))


def test_replicate_tower(example):
    def make():
        with tf.device("/device:CPU:0"):
            kernel = tf1.get_variable("kernel", initializer=KERNEL, use_resource=True)
        with tf.name_scope("tower_0"):
            x = tf1.placeholder(tf.float32, name="x")
            with tf1.colocate_with(kernel):
                doubled = tf.multiply(kernel, 2.0, name="doubled")
            tf.matmul(x, doubled, name="out")

    build(make).save("in.pb")
    example("replicate_tower", "in.pb", "out.pb", "tower_0", "/device:CPU:1", "/device:CPU:2")
    graph = tfedit.load("out.pb")
    assert [graph[f"tower_{n}/doubled"].colocation for n in (0, 2)] == [["kernel"], ["tower_2/proxy/kernel"]]
    with session(graph, device_count={"CPU": 3}) as running:
        running.run("kernel/Assign")
        with pytest.raises(tf.errors.FailedPreconditionError, match="tower_1/proxy/kernel"):
            running.run("tower_1/out:0", {"tower_1/x:0": X})
        running.run(["tower_1/refresh", "tower_2/refresh"])
        for n in range(3):
            np.testing.assert_allclose(running.run(f"tower_{n}/out:0", {f"tower_{n}/x:0": X}), 2 * X @ KERNEL)


def test_walk_functions(example):
    export("model")
    printed = example("walk_functions", "model")
    assert printed.count("def ") + printed.count(" spans ") == len(tfedit.load("model").functions)
    assert printed.index("matmul = MatMul(x:0, matmul/ReadVariableOp:0)") < printed.index("= Relu(")


def test_batch_for_serving(example):
    export("exports/a")
    export("exports/deep/b", -KERNEL)
    with pytest.raises(SystemExit, match="0"):
        example("batch_for_serving", "exports", "frozen")
    for name, kernel in [("a", KERNEL), ("deep/b", -KERNEL)]:
        result = run(tfedit.load(f"frozen/{name}.pb"), "output_0:0", {"x:0": X})
        np.testing.assert_allclose(result, np.maximum(X @ kernel, 0))
