"""Batches on a real Dask scheduler and worker processes, all on the loopback interface."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import distributed
import pytest
import tfedit
from batch_kit import command, report, statuses, wait_until, write_models

LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A client. The workers have no nanny to restart them, and see neither the tests nor their scripts."""
    folder = tmp_path_factory.mktemp("cluster")
    dask = [sys.executable, "-m", "dask"]
    found_at = ["--scheduler-file", str(folder / "scheduler.json")]
    worker = [*dask, "worker", *found_at, *LOCAL, "--nthreads", "1", "--no-nanny"]
    commands = [[*dask, "scheduler", *found_at, *LOCAL, "--port", "0"], worker, worker]
    processes = [subprocess.Popen(words, cwd=folder, stderr=subprocess.DEVNULL) for words in commands]
    try:
        wait_until((folder / "scheduler.json").exists)
        with distributed.Client(scheduler_file=found_at[1], set_as_default=False, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
            yield client
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_any_executor_will_do(cluster, tmp_path):
    name = "out"
    models = write_models(tmp_path / "in", 5)
    (models / "bad.pb").write_bytes(b"\xff")
    results = tfedit.batch(lambda g: g.rename("y", name), models, tmp_path / "out", cluster.get_executor())
    assert statuses(results) == ["failed"] + ["ok"] * 5
    assert all(name in tfedit.load(result.output) for result in results[1:])
    assert not any(cluster.run(lambda: "tensorflow" in sys.modules).values())


SCRIPT = """
import os, pathlib, time
from naming import new_name

HERE = pathlib.Path(__file__).parent

def job(g):
    if "m20" in g and not (HERE / "victim").exists():
        (HERE / "pid").write_text(str(os.getpid()))
        (HERE / "victim").touch()
        time.sleep(600)
    g.rename("y", new_name())
"""


def test_a_worker_killed_mid_run_loses_nothing(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_models(Path("in"), 60)
    Path("job.py").write_text(SCRIPT)
    Path("naming.py").write_text("def new_name(): return 'out'")
    words = command("in", "-o", "out", "--script", "job.py:job", "--scheduler", cluster.scheduler.address)
    with subprocess.Popen(words) as process:
        wait_until(lambda: Path("victim").exists() or process.poll() is not None)
        victim = int(Path("pid").read_text())
        assert victim in cluster.run(os.getpid).values()
        os.kill(victim, signal.SIGKILL)
        assert process.wait(120) == 0
    assert len(cluster.nthreads()) == 1
    assert [line["status"] for line in report(Path("out"))] == ["ok"] * 60
    assert all(tfedit.load(f"out/m{index}.pb").names() == ["x", "out", f"m{index}"] for index in range(60))


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(tfedit.MissingExtraError, match="`dask` extra"):
        tfedit.batch(None, write_models(tmp_path / "in", 1), tmp_path / "out", scheduler="tcp://127.0.0.1:0")
