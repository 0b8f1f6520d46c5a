"""Replaces each `maximum(alpha * x, x)` with one LeakyRelu, in functions too.

python swap_op_by_pattern.py model.pb fused.pb
"""

import sys

import tfedit
from tfedit.patterns import Const, Match, Op

source, target = sys.argv[1:]

# Both ops are commutative, so their inputs match in either order.
slope = Const("alpha", value=lambda alpha: alpha.shape == () and 0 < alpha < 1)
leaky = Op("Maximum", Op("Mul", slope, "x"), "x")


def fuse(body: tfedit.Body, match: Match) -> tfedit.Node:
    return body.add("LeakyRelu", [match["x"]], attrs={"alpha": float(match["alpha"].value)})


graph = tfedit.load(source, lazy=True)
print(graph.rewrite(leaky, fuse), "replaced")
graph.save(target)
