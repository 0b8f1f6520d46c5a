"""Convert a graph from binary to text, and back."""

from pathlib import Path

import tfedit
from harness import Bench, call, megabytes, timed


def convert(source: Path, target: Path) -> None:
    with timed():
        graph = tfedit.load(source)
        graph.save(target)


def run(bench: Bench) -> None:
    binary, text = bench.workload("training", 100_000), bench.scratch / "out.pbtxt"
    # The second race reads the text that the peer wrote in the first.
    for job, peer, source, target in [
        ("print text", "peers.to_text", binary, text),
        ("parse text", "peers.from_text", text, bench.scratch / "out.pb"),
    ]:
        bench.race(
            f"{bench.size(100_000):,} nodes: {job}",
            call("tfedit", convert, source, target),
            [call("Python `text_format`", peer, source, target)],
            target=target,
            digest="peers.digest",
            floor=10,
            memory_mb=15 * megabytes(binary),
        )
