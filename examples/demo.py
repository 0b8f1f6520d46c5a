"""Builds a small model, saves it, edits it and shows the result. usage: demo.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import tfedit


def build() -> tfedit.Graph:
    graph = tfedit.Graph()
    x = graph.add("Placeholder", name="Placeholder", attrs={"dtype": "float32", "shape": [None, 4]})
    with graph.name_scope("tower_0"):
        kernel = graph.const(np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3), name="kernel")
        logits = graph.add("MatMul", [x, kernel], name="logits", device="/device:GPU:0")
        checked = graph.add("CheckNumerics", logits, attrs={"message": "bad logits"})
        graph.add("Mean", [graph.add("Square", checked), [0, 1]], name="loss")
    graph.add("Softmax", checked)
    return graph


def prepare_for_serving(graph: tfedit.Graph) -> tfedit.Graph:
    graph.rename({"Placeholder": "features", "Softmax": "scores"})
    graph.rename_scope("tower_0", "model")
    graph.bypass(graph.find(op="CheckNumerics"))
    temperature = graph.const(2.0, name="temperature")
    graph.replace_uses("model/logits", graph.add("RealDiv", ["model/logits", temperature], name="softened"))
    graph.clear_devices()
    return graph.extract("scores")


def show(path: Path) -> None:
    graph = tfedit.load(path)
    print(f"{path}: {len(graph)} nodes, {len(graph.check())} problems")
    for node in graph.topological_order():
        print(f"  {node!r}")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    original, edited = folder / "model.pb", folder / "serving.pb"
    build().save(original)
    show(original)
    print("\nRenamed, checks bypassed, a temperature inserted, devices cleared and the loss pruned:\n")
    prepare_for_serving(tfedit.load(original)).save(edited)
    show(edited)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
