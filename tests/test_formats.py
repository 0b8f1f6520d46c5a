"""Loading and saving GraphDefs, and what happens when that cannot be done."""

import copy
import gzip
import pickle
import stat
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tfedit
from google.protobuf import text_format
from judge import tf1

WEIGHTS = np.arange(1 << 18, dtype=np.float32)
UNKNOWN_FIELD = b"\xfa\x06\x05extra"


@pytest.fixture(scope="module")
def message():
    double = tf.function(lambda x: x * 2)
    with tf.Graph().as_default() as graph:
        x = tf1.placeholder(tf.float32, [None], name="x")
        tf.constant([b"a\0\xff\n'\"", "é".encode()], name="words")
        tf.add(double(x), tf.constant(WEIGHTS, name="weights"), name="y")
    return graph.as_graph_def(add_shapes=True)


@pytest.fixture
def path(message, tmp_path):
    (tmp_path / "in.pb").write_bytes(message.SerializeToString())
    return tmp_path / "in.pb"


@pytest.mark.parametrize("lazy", [False, True])
def test_binary_comes_out_as_it_went_in(path, lazy):
    graph = tfedit.load(path, lazy=lazy)
    graph.save(path.with_name("out.pb"))
    assert graph.to_bytes() == path.with_name("out.pb").read_bytes() == path.read_bytes()


def test_every_kind_of_source(message, path):
    data = path.read_bytes()
    for source in [str(path), path, data, bytearray(data), memoryview(data), message, str(message).encode()]:
        assert tfedit.load(source).to_proto() == message
    with pytest.raises(TypeError):
        tfedit.load(3)


def test_text_is_laid_out_as_tensorflow_prints_it(message, tmp_path):
    tfedit.load(message).save(tmp_path / "out.pbtxt")
    assert (tmp_path / "out.pbtxt").read_text() == text_format.MessageToString(message, as_utf8=False)


def test_the_content_tells_the_format_and_not_the_name(message, tmp_path):
    graph = tfedit.load(message)
    graph.save(tmp_path / "text.pb", "text")
    graph.save(tmp_path / "binary.pbtxt", "binary")
    assert (tmp_path / "text.pb").read_bytes().startswith(b"node {")
    for name in ["text.pb", "binary.pbtxt"]:
        assert tfedit.load(tmp_path / name, lazy=True).to_proto() == message


def test_unknown_fields_survive_edits_but_not_text(tmp_path):
    message = tf1.GraphDef.FromString(UNKNOWN_FIELD)
    message.node.add(name="a", op="NoOp").MergeFromString(UNKNOWN_FIELD)
    graph = tfedit.load(message)
    graph.rename("a", "b")
    graph["b"].attrs["_note"] = 1
    assert graph.to_bytes().count(UNKNOWN_FIELD) == 2
    with pytest.raises(ValueError, match="unknown"):
        graph.save(tmp_path / "out.pbtxt")
    assert list(tmp_path.iterdir()) == []
    graph.save(tmp_path / "out.pbtxt", drop_unknown=True)
    assert tfedit.load(tmp_path / "out.pbtxt").names() == ["b"]


def test_an_edit_leaves_the_library_and_other_nodes_alone(message):
    graph = tfedit.load(message)
    graph.rename("y", "z")
    result = graph.to_proto()
    result.node[-1].name = "y"
    assert result == message


def test_copies_and_pickles_are_independent(path):
    graph = tfedit.load(path, lazy=True)
    for other in [graph.copy(), copy.deepcopy(graph), pickle.loads(pickle.dumps(graph))]:
        assert other.to_bytes() == path.read_bytes()
        other.rename("x", "input")
        assert "x" in graph


@pytest.mark.parametrize("lazy", [False, True])
def test_saving_over_the_source(path, lazy):
    graph = tfedit.load(path, lazy=lazy)
    for old, new in [("weights", "a_longer_name"), ("a_longer_name", "w")]:
        graph.rename(old, new)
        graph.save(path)
        np.testing.assert_array_equal(tfedit.load(path)[new].value, WEIGHTS)


def test_a_loaded_graph_owns_its_bytes(path):
    graph = tfedit.load(path)
    with path.open("wb") as file:
        file.write(graph.to_bytes())
    np.testing.assert_array_equal(tfedit.load(path)["weights"].value, WEIGHTS)


@pytest.mark.parametrize("size", [10, None])
def test_a_lazy_source_that_changed_is_an_error_and_the_old_target_stays(path, size):
    graph, target = tfedit.load(path, lazy=True), path.with_name("out.pb")
    target.write_bytes(b"old")
    path.write_bytes(path.read_bytes()[::-1][:size] + b"x")
    with pytest.raises(tfedit.Error, match=r"in\.pb"):
        _ = graph["weights"].value
    with pytest.raises(tfedit.Error, match=r"in\.pb"):
        graph.save(target)
    assert target.read_bytes() == b"old"
    assert sorted(path.parent.iterdir()) == [path, target]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "Git LFS"),
        (b"\x89HDF\r\n\x1a\n" + bytes(64), "HDF5"),
        (b"\x1c\0\0\0TFL3" + bytes(64), "TFLite"),
        (b"\x08\x07\x12\x07pytorch\x3a\x05\x12\x03net\x42\x02\x10\x0d", "ONNX"),
        (b"PK\x03\x04" + bytes(64), "zip"),
        (gzip.compress(b"node {}"), "gzip"),
        (b"<!DOCTYPE html><html></html>", "web page"),
        (b"\n<html><body>Not found</body></html>", "web page"),
        (b'{"modelTopology": {"node": []}}', "JSON"),
        (b"\x0a\x07\x0a\x05hello", "not a TensorFlow graph"),
        (b"\x0a\x20\x0a\x01a\x12\x04No", "truncated"),
        (b'node {\n  name: "a"\n  opp: "NoOp"\n}\n', "line 3, column 3"),
        (b'node {\n  name: "a"\n', "line"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(tmp_path, data, cause, lazy):
    (tmp_path / "model.pb").write_bytes(data)
    with pytest.raises(tfedit.FormatError, match=rf"model\.pb.*{cause}"):
        tfedit.load(tmp_path / "model.pb", lazy=lazy)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_file_cut_off_in_its_weights(path, lazy):
    path.write_bytes(path.read_bytes()[:500_000])
    with pytest.raises(tfedit.FormatError, match=r"in\.pb.*truncated"):
        tfedit.load(path, lazy=lazy)


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.pb"):
        tfedit.load(tmp_path / "absent.pb")
    with pytest.raises(FileNotFoundError, match=r"out\.pb"):
        tfedit.Graph().save(tmp_path / "absent" / "out.pb")


def test_two_gibibytes_are_refused_before_anything_is_written(tmp_path):
    # Each loop frame gets its own copy of a constant, and copies share their bytes.
    graph = tfedit.Graph()
    weights = graph.const(np.zeros(32 << 20, np.uint8), name="weights")
    graph.add("Identity", weights)
    for index in range(64):
        enter = graph.add("Enter", np.uint8(1), attrs={"frame_name": f"loop_{index}"})
        graph.add("Add", [enter, weights])
    for name in ["out.pb", "out.pbtxt"]:
        with pytest.raises(tfedit.LimitError, match=r"2 GiB.*'weights"):
            graph.save(tmp_path / name)
    with pytest.raises(tfedit.LimitError):
        graph.to_bytes()
    assert list(tmp_path.iterdir()) == []


def test_a_saved_file_is_as_a_plain_write_would_leave_it(path):
    graph, new, link = tfedit.load(path), path.with_name("new.pb"), path.with_name("link.pb")
    graph.save(new)
    assert new.stat().st_mode == path.stat().st_mode
    new.chmod(0o600)
    link.symlink_to(new)
    graph.rename("x", "input")
    graph.save(link)
    assert link.is_symlink() and "input" in tfedit.load(new)
    assert stat.S_IMODE(new.stat().st_mode) == 0o600


def test_editing_imports_nothing_heavy(path):
    script = f"""
import sys, tfedit, tfedit.cli
graph = tfedit.load({str(path)!r})
graph.rename("x", "input")
graph.add("Neg", "y", name="z")
graph.extract("z").to_text()
assert not graph.check() and graph.summary()["inputs"][0]["dtype"] == "float32"
assert not {{"numpy", "rich"}} & set(sys.modules)
graph.const(graph["weights"].value)
assert not {{"tensorflow", "google.protobuf"}} & set(sys.modules)
sys.modules["tensorflow"] = None
try:
    graph.to_proto()
except tfedit.MissingExtraError as error:
    print(error)
"""
    assert "needs TensorFlow" in subprocess.check_output([sys.executable, "-c", script], text=True)
