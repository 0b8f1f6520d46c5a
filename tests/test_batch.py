import os
import pty
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import psutil
import pytest
import tfedit
from batch_kit import command, model, rename, report, run_command, statuses, wait_until, write_models


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write_models(Path("in"), 3)


def quick(job, sources="in", out="out", **options):
    with ThreadPoolExecutor(2) as threads:
        return tfedit.batch(job, sources, out, threads, **options)


def files(folder="out"):
    return sorted(str(p.relative_to(folder)) for p in Path(folder).rglob("*.pb*"))


def test_outputs_mirror_the_sources_and_a_bad_model_fails_alone():
    write_models(Path("in/deep/er"), 1)
    model().save("in/text.pbtxt")
    Path("in/bad.pb").write_bytes(b"\xff" * 9)
    Path("in/notes.md").write_text("no model")
    results = tfedit.batch(lambda g: g.extract("y"), "in", "out")
    assert files() == ["deep/er/m0.pb", "m0.pb", "m1.pb", "m2.pb", "text.pbtxt"]
    assert tfedit.load("out/deep/er/m0.pb").names() == ["x", "y"]
    assert Path("out/text.pbtxt").read_text().startswith("node {")
    bad, good, *_ = lines = report(Path("out"))
    assert lines == [result._asdict() for result in results] and results.failed == [results[0]]
    assert bad["status"] == "failed" and "bad.pb" in bad["error"]
    assert (good["status"], good["nodes_before"], good["nodes_after"]) == ("ok", 3, 2) and good["seconds"] > 0


@pytest.mark.parametrize(
    ("sources", "options", "expected"),
    [
        ("in/m[01].pb", {}, ["m0.pb", "m1.pb"]),
        ("**/m0.pb", {}, ["in/m0.pb", "od[d]/m0.pb"]),
        ("od[d]/*.pb", {}, ["m0.pb"]),
        ("od[d]/m0.pb", {}, ["m0.pb"]),
        (["in/m0.pb", Path("od[d]/m0.pb"), "./in/m0.pb"], {}, ["in/m0.pb", "od[d]/m0.pb"]),
        ("@list.txt", {}, ["m1.pb", "m2.pb"]),
        ("in/m0.pb", {"root": "."}, ["in/m0.pb"]),
        ("in/m0.pb", {"format": "text"}, ["m0.pbtxt"]),
        ([], {}, []),
    ],
)
def test_sources(sources, options, expected):
    write_models(Path("od[d]"), 1)
    Path("list.txt").write_text("# chosen\nin/m1.pb\r\n\nin/m2.pb\n")
    assert statuses(quick(rename, sources, **options)) == ["ok"] * len(expected)
    assert files() == expected


@pytest.mark.parametrize(
    ("sources", "out", "options", "message"),
    [
        ("in", "in", {}, "would overwrite the input"),
        ("in", "link", {}, "would overwrite the input"),
        (["in/m0.pb", "in/sub/m0.pb"], "in/sub", {}, "would overwrite the input"),
        ("in", "out", {"report": "in/m1.pb"}, "would overwrite the input"),
        ("in", "out", {"format": "binary"}, "would share the output"),
        ("in/*.meta", "out", {}, "no model here"),
        ("in", "out", {"root": "in/sub"}, "not under the root"),
        ("in", "out", {"memory": "lots"}, "must be a size"),
        ("in", "in/m0.pb", {}, "would overwrite the input"),
        ("@absent.txt", "out", {}, "absent.txt"),
    ],
)
def test_refusals_come_before_any_work(sources, out, options, message):
    write_models(Path("in/sub"), 1)
    model().save("in/m0.pbtxt")
    Path("link").symlink_to("in")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    with pytest.raises(tfedit.Error, match=message):
        quick(rename, sources, out, **options)
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_whatever_a_job_does_fails_only_its_model():
    def job(g):
        if "m0" in g:
            sys.exit(3)
        return "done" if "m1" in g else None

    results = quick(job, ["in", "in/absent.pb"])
    assert statuses(results) == ["failed", "failed", "ok", "failed"]
    assert results[0].error == "SystemExit: 3" and "sys.exit(3)" in results[0].traceback
    assert "must return a Graph" in results[1].error and "absent.pb" in results[3].error


def test_a_rerun_does_what_is_missing_or_out_of_date():
    write_models(Path("in"), 4)
    quick(rename)
    assert [(r.status, r.nodes_after) for r in quick(rename, "in/m3.pb")] == [("skipped", 3)]
    model("newer").save("in/m0.pb")
    Path("out/m1.pb").unlink()
    Path("out/m2.pb").write_bytes(b"")
    assert statuses(quick(rename)) == ["ok", "ok", "ok", "skipped"]
    assert statuses(quick(rename)) == ["skipped"] * 4
    assert statuses(quick(rename, force=True)) == statuses(quick(lambda g: g)) == ["ok"] * 4


@pytest.mark.parametrize("out", ["in/out", "in"])
def test_outputs_among_the_sources_are_not_read_back(out):
    assert statuses(quick(rename, "in", out, format="text")) == ["ok"] * 3
    assert statuses(quick(rename, "in", out, format="text")) == ["skipped"] * 3
    with pytest.raises(tfedit.EditError, match="would overwrite the input"):
        quick(rename, f"{out}/*.pbtxt", out)


PROGRAM = """
import dataclasses, enum, functools, logging, re, sys
import numpy as np
import helper, tfedit
from helper import Namer

KEEP = {"x", "y", "alpha", "beta", "gamma"}
WEIGHTS = np.float32([1, 2])
PATTERN, log = re.compile("^y"), logging.getLogger("job")

class Mode(enum.Enum):
    FAST = 1

@dataclasses.dataclass
class Options:
    device: str = "/device:CPU:0"

@functools.cache
def scope():
    return "inner"

def make(suffix, options):
    def job(g, prefix="pre"):
        import late
        assert "wave" not in sys.modules, "the worker has what its caller imported"
        log.debug(Mode.FAST)
        g.remove([name for name in g.names() if name not in KEEP and name not in {"p", "q", "r"}])
        g.const(WEIGHTS, name="w").device = options.device
        words = [prefix, scope(), helper.word(), Namer().name(), late.WORD, PATTERN.sub("z", "y"), suffix]
        g.rename("y", "/".join(words))
    return job

job = functools.partial(make("post", Options()), prefix="first")
if __name__ == "__main__":
    import wave
    print(tfedit.batch(job, "in/m0.pb", "out", workers=1)[0][2:4])
"""
HELPER = "def word(): return 'help'\nclass Namer:\n    def name(self): return 'method'\n"


def write_program(old="", new=""):
    for name, text in [("job.py", PROGRAM), ("helper.py", HELPER), ("late.py", "WORD = 'late'")]:
        Path(name).write_text(text.replace(old, new))


def test_a_job_in_main_is_known_again_in_another_process():
    def run(seed):
        environment = {**os.environ, "PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "job.py"], env=environment, text=True).strip()

    write_program()
    assert run("1") == "('ok', None)"
    assert "first/inner/help/method/late/z/post" in tfedit.load("out/m0.pb")
    write_program("\nKEEP =", "\n# Only the line numbers change.\nKEEP =")
    assert run("2") == "('skipped', None)"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"gamma"', '"delta"'),
        ("[1, 2]", "[1, 3]"),
        ('"^y"', '"y$"'),
        ("FAST = 1", "FAST = 2"),
        ("CPU:0", "CPU:1"),
        ('"inner"', '"outer"'),
        ('"post"', '"last"'),
        ('"first"', '"second"'),
        ('"q"', '"s"'),
        ("not in KEEP and", "not in KEEP and name and"),
        ("'help'", "'aid'"),
        ("'method'", "'member'"),
        ("'late'", "'later'"),
    ],
)
def test_a_changed_job_runs_again(old, new, monkeypatch):
    def run():
        namespace = {"__name__": "notebook"}
        exec(Path("job.py").read_text().replace('"wave" not in', '"" not in'), namespace)
        status = quick(namespace["job"], "in/m0.pb")[0].status
        for name in ("helper", "late"):
            sys.modules.pop(name, None)
        return status

    sys.path.insert(0, str(Path.cwd()))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write_program()
    assert (run(), run()) == ("ok", "skipped")
    write_program(old, new)
    assert run() == "ok"


def test_the_command_with_a_script():
    write_program()
    Path("in/bad.pb").write_text("\x1b[2J")
    arguments = ["in", "-o", "out", "--script", "job.py:job", "-j", "1"]
    first = run_command(*arguments)
    assert first.returncode == 1 and first.stdout == "" and "\x1b" not in first.stderr
    assert "bad.pb" in first.stderr and first.stderr.endswith("3 done, 0 up to date, 1 failed.\n")
    Path("in/bad.pb").unlink()
    second = run_command(*arguments)
    assert (second.returncode, second.stderr) == (0, "0 done, 3 up to date, 0 failed.\n")
    write_program("import wave", "import wave, zlib")
    assert run_command(*arguments).stderr.startswith("3 done")


@pytest.mark.parametrize(
    ("job", "message"),
    [
        ("good.py", "file.py:function"),
        ("good.py:jub", "it defines: job"),
        ("absent.py:job", "no such file"),
        ("bad.py:job", "bad.py, line 2: ZeroDivisionError"),
        (lambda g, lock=threading.Lock(): g, "cannot be sent"),  # noqa: B008
    ],
)
def test_a_bad_job_is_refused(job, message):
    Path("good.py").write_text("def job(g): pass")
    Path("bad.py").write_text("\n1 / 0")
    with pytest.raises(tfedit.Error, match=message):
        tfedit.batch(job, "in", "out")
    assert not Path("out").exists()


def test_workers_start_once_and_without_tensorflow():
    import tensorflow  # noqa: F401

    def job(g):
        g.add("NoOp", name=f"pid{os.getpid()}-{'tensorflow' in sys.modules}")

    results = tfedit.batch(job, write_models(Path("many"), 100), "out", workers=2)
    marks = {tfedit.load(result.output).names()[-1] for result in results}
    assert len(marks) == 2 and all(mark.endswith("-False") for mark in marks)


@pytest.mark.parametrize("pool", [None, ProcessPoolExecutor])
def test_a_worker_that_dies_fails_only_its_model(pool):
    once = Path("died").absolute()

    def job(g):
        if "m7" in g or ("m30" in g and not once.exists()):
            once.touch() if "m30" in g else None
            os.kill(os.getpid(), signal.SIGKILL)

    executor = pool and pool(2, get_context("spawn"))
    results = tfedit.batch(job, write_models(Path("many"), 40), "out", executor, workers=2)
    assert once.exists() and len(files()) == 39
    assert [(Path(r.source).name, "worker died" in r.error) for r in results.failed] == [("m7.pb", True)]


@pytest.mark.parametrize(("models_in_budget", "expected"), [(0.1, 1), (2.5, 2)])
def test_the_memory_budget_limits_what_runs_at_once(models_in_budget, expected):
    running, counts, together = [], [], threading.Barrier(expected, timeout=60)

    def job(g):
        running.append(g)
        counts.append(len(running))
        together.wait()
        time.sleep(0.02)
        running.remove(g)

    write_models(Path("in"), 8)
    memory = int(3 * Path("in/m0.pb").stat().st_size * models_in_budget)
    with ThreadPoolExecutor(8) as threads:
        assert not tfedit.batch(job, "in", "out", threads, memory=memory).failed
    assert max(counts) == expected


def test_small_models_travel_in_bundles():
    class Counting(ThreadPoolExecutor):
        calls = 0

        def submit(self, *arguments):
            self.calls += 1
            return super().submit(*arguments)

    with Counting(2) as threads:
        results = tfedit.batch(rename, write_models(Path("many"), 1000), "out", threads, workers=2)
    assert statuses(results) == ["ok"] * 1000 and threads.calls < 100


STALLING = """
import os, pathlib, time
def job(g):
    if len(list(pathlib.Path("out").glob("*.pb"))) == 7 and not os.path.exists("stalled"):
        pathlib.Path("out/.tfedit-abc.tmp").touch()
        pathlib.Path("stalled").touch()
        time.sleep(600)
"""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_goes_on_where_it_stopped(how):
    write_models(Path("in"), 20)
    Path("job.py").write_text(STALLING)
    arguments = ["in", "-o", "out", "--script", "job.py:job", "-j", "1"]
    with subprocess.Popen(
        command(*arguments),
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(Path("stalled").exists)
        workers = psutil.Process(process.pid).children(recursive=True)
        # A terminal sends Ctrl-C to the workers too.
        os.killpg(process.pid, how) if how == signal.SIGINT else process.kill()
        _, errors = process.communicate(timeout=60)
    if how == signal.SIGINT:
        assert (process.returncode, errors) == (130, "Interrupted. The same command goes on from here.\n")
    wait_until(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers))
    assert run_command(*arguments).stderr == "13 done, 7 up to date, 0 failed.\n"
    assert {path.name for path in Path("out").iterdir()} - set(files()) == {".tfedit-state", "report.jsonl"}


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run(command("in", "-o", "out", "--format", "text"), stderr=theirs, env=environment, check=True)
    assert b"3/3" in os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
