"""Small models and jobs for the tests of batches. Nothing here imports TensorFlow."""

import json
import subprocess
import sys
import time

import tfedit

GRAPH = """
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "y" op: "Neg" input: "x" attr { key: "T" value { type: DT_FLOAT } } }
node { name: "%s" op: "NoOp" }
"""


def model(tag="tag"):
    """A graph whose last node is named `tag`, so that a job can tell which one it has."""
    return tfedit.load((GRAPH % tag).encode())


def write_models(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        model(f"m{index}").save(folder / f"m{index}.pb")
    return folder


def rename(graph):
    graph.rename("y", "out")
    return graph


def statuses(results):
    return [result.status for result in results]


def report(folder):
    return [json.loads(line) for line in (folder / "report.jsonl").read_text().splitlines()]


def command(*arguments):
    return [sys.executable, "-m", "tfedit", "batch", *map(str, arguments)]


def run_command(*arguments):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=120)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
