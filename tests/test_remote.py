"""URLs, against moto's S3 server on the loopback interface and fsspec's own file systems."""

import json
import os
import sys
import tempfile
import uuid

import fsspec
import numpy as np
import pytest
import s3fs
import tfedit
from batch_kit import model, rename, run_command, statuses
from click.testing import CliRunner
from moto.server import ThreadedMotoServer
from tfedit.cli import main


@pytest.fixture(scope="module", autouse=True)
def s3():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    settings = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in settings.items():
            patch.setenv(name, value)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint})
        s3fs.S3FileSystem.clear_instance_cache()
        yield s3fs.S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)
    server.stop()


@pytest.fixture
def bucket(s3):
    s3.mkdir(name := uuid.uuid4().hex)
    return f"s3://{name}"


@pytest.fixture(params=["s3", "memory", "file", "chained"])
def place(request, bucket, tmp_path):
    memory = f"memory://{uuid.uuid4().hex}"
    # A chain hides the kind of store, so it takes the way of those whose writes are not atomic.
    return {"s3": bucket, "memory": memory, "file": tmp_path.as_uri(), "chained": f"dir://top::{memory}"}[
        request.param
    ]


def at(place, name):
    """In a chain of URLs, the path is in the first."""
    first, *rest = place.partition("::")
    return "".join([f"{first}/{name}", *rest])


def test_save_and_load(place, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path_factory.mktemp("scratch")))
    g = model()
    g.const(np.arange(100_000), name="w")
    # fsspec's fallback for a rename reads brackets as a glob.
    for name in ("a b.pb" if "::" in place else "a b[1].pb", "a.pbtxt"):
        model().save(at(place, name))
        g.save(at(place, name))
        assert not tfedit.diff(g, tfedit.load(at(place, name), lazy=True))
    assert not list(scratch.iterdir())


def test_errors_name_the_url(bucket, s3):
    s3.pipe_file(f"{bucket}/bad.pb", b"\xff\xff")
    with pytest.raises(tfedit.FormatError, match=f"^{bucket}/bad.pb: "):
        tfedit.load(f"{bucket}/bad.pb")
    with pytest.raises(tfedit.MissingFileError, match=f"^{bucket}/absent.pb: "):
        tfedit.load(f"{bucket}/absent.pb")
    with pytest.raises(tfedit.FileError, match=f"^{bucket}-absent/a.pb: "):
        model().save(f"{bucket}-absent/a.pb")
    with pytest.raises(tfedit.FileError, match="Protocol not known"):
        tfedit.load("nonesuch://a/b.pb")


def test_a_key_cannot_lead_out_of_the_local_copy():
    fsspec.filesystem("memory").pipe({"/climb/saved_model.pb": b"", "/climb/../escaped": b""})
    with pytest.raises(tfedit.EditError, match="leads out"):
        tfedit.load("memory://climb")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(tfedit.MissingExtraError, match="`remote` extra"):
        tfedit.load("memory://a.pb")


def test_commands(bucket, s3):
    model().save(f"{bucket}/a.pb")
    run = CliRunner().invoke
    assert run(main, ["rename", f"{bucket}/a.pb", "y=out", "-o", f"{bucket}/b.pbtxt"]).exit_code == 0
    assert "y -> out" in run(main, ["diff", f"{bucket}/a.pb", f"{bucket}/b.pbtxt"]).stdout
    assert run(main, ["draw", f"{bucket}/a.pb", "-o", f"{bucket}/a.dot"]).exit_code == 0
    assert s3.cat_file(f"{bucket}/a.dot").startswith(b"digraph")


def test_a_batch_from_bucket_to_bucket(bucket, s3):
    for name in ("a", "b", "deep/c"):
        model().save(f"{bucket}/in/{name}.pb")
    s3.pipe_file(f"{bucket}/in/bad.pb", b"\xff")
    first = run_command(f"{bucket}/in/**/*.pb", "-o", f"{bucket}/out", "--format", "text", "-j", "1")
    assert first.returncode == 1 and first.stderr.endswith("3 done, 0 up to date, 1 failed.\n")
    written = [key.partition("/out/")[2] for key in s3.find(f"{bucket}/out")]
    assert written == [".tfedit-state", "a.pbtxt", "b.pbtxt", "deep/c.pbtxt", "report.jsonl"]
    lines = [json.loads(line) for line in s3.cat_file(f"{bucket}/out/report.jsonl").splitlines()]
    assert (lines[0]["source"], lines[0]["output"]) == (f"{bucket}/in/a.pb", f"{bucket}/out/a.pbtxt")

    s3.pipe_file(f"{bucket}/in/b.pb", model("new").to_bytes())
    # In this process, other tests may have registered ops, which would make it another job.
    run_command(f"{bucket}/in", "-o", f"{bucket}/out", "--format", "text", "-j", "1")
    lines = [json.loads(line) for line in s3.cat_file(f"{bucket}/out/report.jsonl").splitlines()]
    assert [line["status"] for line in lines] == ["skipped", "ok", "failed", "skipped"]
    with pytest.raises(tfedit.EditError, match="would overwrite the input"):
        tfedit.batch(None, f"{bucket}/in", f"{bucket}/in/")


def test_a_batch_between_stores(tmp_path):
    model().save("memory://between/in/a.pb")
    assert statuses(tfedit.batch(rename, "memory://between/in/*.pb", tmp_path)) == ["ok"]
    assert statuses(tfedit.batch(None, tmp_path.as_uri(), "memory://between/out")) == ["ok"]
    assert statuses(tfedit.batch(None, tmp_path.as_uri(), "memory://between/out")) == ["skipped"]
    assert "out" in tfedit.load("memory://between/out/a.pb")


def servable(value):
    """A model with a variable, made without TensorFlow."""
    g = model()
    handle = g.add("VarHandleOp", name="v", attrs={"dtype": "float32", "shape": [], "shared_name": "v"})
    g.add("Mul", ["y", g.add("ReadVariableOp", [handle], attrs={"dtype": "float32"})], name="z")
    g.variables["v"] = np.float32(value)
    g.signatures["serving_default"] = tfedit.Signature({"x": "x:0"}, {"z": "z:0"})
    return g


def test_saved_models(place):
    servable(1).save(at(place, "m"), "saved_model")
    fs, path = fsspec.core.url_to_fs(at(place, "m"))
    fs.pipe_file(f"{path}/stale", b"")
    servable(2).save(at(place, "m"), "saved_model")
    assert not fs.exists(f"{path}/stale")
    for name in ("m", "m/", "m/saved_model.pb"):
        assert tfedit.load(at(place, name)).copy().variables["v"] == 2
    with pytest.raises(tfedit.EditError, match="is not a SavedModel"):
        servable(3).save(at(place, "m/variables"), "saved_model")
    with pytest.raises(tfedit.Error, match=r"a folder|a directory"):
        model().save(at(place, "m"), "binary")


def test_checkpoints(bucket):
    servable(5).save(f"{bucket}/run/model.meta")
    assert [tfedit.load(f"{bucket}/run/{name}").variables["v"] for name in ("model", "model.meta")] == [5, 5]
    assert tfedit.load(servable(0).to_bytes(), checkpoint=f"{bucket}/run/model").variables["v"] == 5


def test_a_batch_of_saved_models(bucket):
    servable(2).save(f"{bucket}/in/deep/m", "saved_model")
    assert statuses(tfedit.batch(rename, f"{bucket}/in", f"{bucket}/out")) == ["ok"]
    assert statuses(tfedit.batch(rename, f"{bucket}/in", f"{bucket}/out")) == ["skipped"]
    result = tfedit.load(f"{bucket}/out/deep/m")
    assert "out" in result and result.variables["v"] == 2
