"""`tfedit info`, `check`, `convert`, `rename` and `extract`."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from click.testing import CliRunner
from judge import build, run, tf1
from sketch import sketch
from tfedit.cli import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    def make():
        x = tf1.placeholder(tf.float32, [None, 2], name="x")
        with tf.name_scope("dense"), tf.device("/cpu:0"):
            y = tf.matmul(x, tf.constant(np.arange(600, dtype=np.float32).reshape(2, 300), name="kernel"))
        tf.nn.relu(y, name="out")
        tf1.Variable([0.0] * 7, name="unused")
        tf1.train.Saver()

    monkeypatch.chdir(tmp_path)
    build(make, add_shapes=True).save("model.pb")
    sketch("a NoOp @gone").save("dangling.pb")
    sketch("a\x1b[2J Neg absent @gone").save("broken.pb")


def tfedit_(line, code=0, **options):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def test_info():
    rows = [" ".join(line.split()) for line in tfedit_("info model.pb").stdout.splitlines()]
    for row in ["x:0 float32 [?, 2]", "out:0 float32 [?, 300] Relu", "MatMul 1", "/device:CPU:0"]:
        assert any(line.startswith(row) for line in rows)
    assert any(row.startswith("dense/kernel:0 float32 [2, 300] 2.") and "KiB" in row for row in rows)


def test_info_as_json():
    summary = json.loads(tfedit_("info model.pb --json").stdout)
    assert summary["inputs"][0] == {
        "name": "x:0",
        "op": "Placeholder",
        "dtype": "float32",
        "shape": [None, 2],
    }
    assert [tensor["name"] for tensor in summary["outputs"]] == ["out:0"]
    assert summary["variable_parameters"] == 7 and summary["largest_constants"][0]["elements"] == 600


def test_check():
    assert tfedit_("check model.pb").stdout == ""
    text = tfedit_("check broken.pb", 1).stdout
    assert len(text.splitlines()) == 3 and "\x1b" not in text
    assert json.loads(tfedit_("check dangling.pb --json", 1).stdout)[0]["kind"] == "dangling-colocation"


def test_check_fix():
    tfedit_("check dangling.pb --fix -o fixed.pb")
    assert run(tfedit.load("fixed.pb"), "a") is None
    assert "dangling" not in tfedit_("check broken.pb --fix -o fixed.pb", 1).stdout


def test_convert_through_files_and_pipes():
    tfedit_("convert model.pb -o model.pbtxt")
    text = Path("model.pbtxt").read_bytes()
    assert tfedit_("convert model.pb -o - --format text").stdout_bytes == text
    binary = tfedit_("convert - -o -", input=text).stdout_bytes
    assert tfedit.load(binary).to_proto() == tfedit.load("model.pb").to_proto()


def test_rename_in_place():
    tfedit_("rename model.pb x=out out=x --scope dense=head -o model.pb")
    graph = tfedit.load("model.pb")
    assert "head/kernel" in graph
    assert run(graph, "x:0", {"out:0": [[1, 2]]})[0, 0] == 600


def test_extract():
    tfedit_("extract model.pb out -i dense/MatMul:0 -o part.pb")
    assert tfedit.load("part.pb").names() == ["dense/MatMul", "out"]
    tfedit_("extract model.pb --outputs out,x -i dense/MatMul=float32 --shape dense/MatMul=?,1 -o part.pb")
    assert run(tfedit.load("part.pb"), "out:0", {"dense/MatMul:0": [[2]]}) == 2


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("info absent.pb", 1, "absent.pb"),
        ("rename model.pb Out=y -o out.pb", 1, "nearest: 'out'"),
        ("rename model.pb x=out -o out.pb", 1, "taken"),
        ("extract model.pb out -i x=absent -o out.pb", 1, "not a dtype"),
        ("convert model.pb -o absent/out.pb", 1, "absent/out.pb"),
        ("convert model.pb", 2, "--output"),
        ("rename model.pb x -o out.pb", 2, "OLD=NEW"),
        ("rename model.pb -o out.pb", 2, "OLD=NEW"),
        ("extract model.pb -o out.pb", 2, "output"),
        ("extract model.pb out --shape x=big -o out.pb", 2, "sizes"),
        ("check model.pb --fix", 2, "-o"),
    ],
)
def test_failures_say_why_and_write_nothing(line, code, cause):
    result = tfedit_(line, code)
    assert cause in result.stderr and result.stdout == ""
    assert code == 2 or len(result.stderr.splitlines()) == 1
    assert not Path("out.pb").exists()
