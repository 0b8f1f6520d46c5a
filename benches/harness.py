"""What the benchmarks share: inputs, timing in fresh processes, and the table of results.

This process must stay small, because a child's peak memory starts from its parent's. So a benchmark
imports TensorFlow only inside the functions that it hands to `call` or `Bench.compute`.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
# A side that takes longer is run only once, as noise is then a small part of it.
LONG_RUN_SECONDS = 8
ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0", **os.environ}


class Side(NamedTuple):
    """A command to time. Its `seconds S` lines are summed; without any, the whole process counts."""

    label: str
    command: Sequence[str | Path]


class Measure(NamedTuple):
    seconds: float
    peak_mb: float

    def __str__(self) -> str:
        micro = self.seconds < 1e-3
        return f"{self.seconds * 1e6:.3g} µs" if micro else f"{self.seconds:.3g} s, {self.peak_mb:,.0f} MB"


class Row(NamedTuple):
    job: str
    ours: str
    peer: str
    result: str
    wanted: str
    held: bool


@contextmanager
def timed(repeats: int = 1) -> Iterator[None]:
    """Marks the part of a side that counts. The time is divided by `repeats`."""
    start = time.perf_counter()
    yield
    print(f"seconds {(time.perf_counter() - start) / repeats:.12f}", flush=True)


def call(label: str, function: Callable[..., object] | str, *arguments: object) -> Side:
    """A side that calls a function of this folder, or "module.function", with literals and paths."""
    dotted = function if isinstance(function, str) else f"{function.__module__}.{function.__name__}"
    spelled = ", ".join(f"Path({str(a)!r})" if isinstance(a, Path) else repr(a) for a in arguments)
    setup = f"import sys; sys.path.insert(0, {str(HERE)!r}); from pathlib import Path"
    script = f"{setup}; import {dotted.partition('.')[0]}; print('result', repr({dotted}({spelled})))"
    return Side(label, [sys.executable, "-B", "-c", script])


def cli(*arguments: str | Path) -> Side:
    """A side that runs the `tfedit` command, timed from start to finish."""
    return Side("tfedit", [sys.executable, "-m", "tfedit", *arguments])


def megabytes(path: Path) -> float:
    """The size of a file or a folder."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 2**20


def _execute(side: Side, target: Path | None) -> tuple[Measure, str]:
    if target and target.is_dir():
        shutil.rmtree(target)
    elif target:
        target.unlink(missing_ok=True)
    start = time.perf_counter()
    with subprocess.Popen(side.command, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    whole = time.perf_counter() - start
    if status or (target and not target.exists()):
        sys.exit(f"{side.label} failed: {side.command}")
    laps = [float(lap) for lap in re.findall(r"^seconds (\S+)$", output, re.MULTILINE)]
    return Measure(sum(laps) if laps else whole, usage.ru_maxrss / 1024), output


def _result(output: str) -> Any:
    return ast.literal_eval(re.findall(r"^result (.*)$", output, re.MULTILINE)[-1])


@dataclass
class Bench:
    scale: float
    rounds: int
    data: Path
    """Where inputs are kept."""
    scratch: Path
    """Where sides write."""
    rows: list[Row] = field(default_factory=list)

    def size(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def compute(self, function: Callable[..., object] | str, *arguments: object) -> Any:
        """The literal that a function returns in a fresh process."""
        return _result(_execute(call("setup", function, *arguments), None)[1])

    def cached(self, name: str, writer: Callable[..., object] | str, *arguments: object) -> Path:
        """The input `name`, which `writer(path, *arguments)` writes in a fresh process if need be."""
        path = self.data / name
        if not path.exists():
            partial = path.with_name(f"partial-{os.getpid()}-{name}")
            _execute(call(name, writer, partial, *arguments), partial)
            partial.rename(path)
        return path

    def workload(self, name: str, full_size: int | None = None) -> Path:
        """What the function `name` of workloads.py writes, at this run's scale."""
        sizes = [] if full_size is None else [self.size(full_size)]
        return self.cached("-".join(map(str, [name, *sizes])), f"workloads.{name}", *sizes)

    def measure(
        self, sides: Sequence[Side], target: Path | None = None, first_runs: Sequence[Measure] = ()
    ) -> list[Measure]:
        """Each side's best run. They take turns, and `target` is removed before each run."""
        best = dict(enumerate(first_runs))
        for turn in range(self.rounds):
            for index, side in enumerate(sides):
                is_done = index in best and (turn == 0 or best[index].seconds > LONG_RUN_SECONDS)
                if not is_done:
                    run = _execute(side, target)[0]
                    best[index] = min(run, best.get(index, run))
        return [best[index] for index in range(len(sides))]

    def race(
        self,
        job: str,
        ours: Side,
        peers: Sequence[Side],
        *,
        target: Path | None = None,
        digest: Callable[[Path], object] | str | None = None,
        floor: float | None = None,
        goal: float | None = None,
        memory_mb: float | None = None,
    ) -> Measure:
        """Records how many times faster `ours` is than the fastest peer, and returns its measure.

        First `ours` must agree with the first peer: on `digest(target)`, or else on what they return.
        """
        results, first_runs = [], []
        for side in (ours, peers[0]):
            run, output = _execute(side, target)
            first_runs.append(run)
            results.append(self.compute(digest, target) if digest else _result(output))
        if results[0] != results[1] or results[0] is None:
            sys.exit(f"{job}: tfedit gives {results[0]}, but {peers[0].label} gives {results[1]}")
        measure, *others = self.measure([ours, *peers], target, first_runs)
        ratio = min(others).seconds / measure.seconds
        bounds = [floor and f"floor {floor:g}x", goal and f"goal {goal:g}x"]
        bounds.append(memory_mb and f"at most {memory_mb:,.0f} MB")
        self.record(
            job,
            measure,
            "; ".join(f"{side.label}: {other}" for side, other in zip(peers, others, strict=True)),
            f"{ratio:.1f}x as fast",
            ", ".join(bound for bound in bounds if bound),
            held=ratio >= (floor or 0) and measure.peak_mb <= (memory_mb or measure.peak_mb),
        )
        return measure

    def record(
        self, job: str, ours: object, peer: str = "", result: str = "", wanted: str = "", *, held: bool = True
    ) -> None:
        """Adds a row to the table, for figures that are not a race."""
        row = Row(job, str(ours), peer, result, wanted if held else f"**missed**: {wanted}", held)
        self.rows.append(row)
        print(" | ".join(cell for cell in row[:-1] if cell), file=sys.stderr, flush=True)

    def table(self) -> str:
        lines = [("Job", "tfedit", "Compared with", "Result", "Wanted"), ("---",) * 5]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in [*lines, *(row[:-1] for row in self.rows)])
