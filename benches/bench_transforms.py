"""Each structural step on a graph of a million nodes, file to file, and matching a pattern in it."""

from pathlib import Path

import tfedit
from harness import Bench, call, timed
from tfedit.patterns import Op

OUTPUT = "replica_0/loss"
PIPELINES = [
    "strip_unused_nodes",
    "remove_nodes(op=Identity, op=StopGradient)",
    "remove_control_dependencies",
    "remove_device",
    'set_device(device="/device:CPU:0")',
    "remove_attribute(attribute_name=_class)",
    "rename_attribute(old_attribute_name=grad_a, new_attribute_name=_grad_a)",
    "rename_op(old_op_name=AddV2, new_op_name=Add)",
    "rename_node(old_node_name=replica_0/Square, new_node_name=squared)",
    "add_default_attributes",
    "merge_duplicate_nodes",
    "sort_by_execution_order",
    "obfuscate_names",
]


def transform(source: Path, target: Path, pipeline: str) -> None:
    with timed():
        graph = tfedit.load(source)
        graph.transform(pipeline, outputs=OUTPUT)
        graph.save(target)


def computation(path: Path) -> str:
    """A digest of the ops that the output is computed from, which both tools must leave alike.

    Their files differ, since the Graph Transform Tool picks other names and leaves colocation dangling.
    """
    import hashlib

    graph, digests = tfedit.load(path).extract(OUTPUT), dict[str, str]()
    for node in graph.topological_order():
        inputs = [(digests[tensor.node.name], tensor.index) for tensor in node.inputs]
        attrs = sorted(key for key in node.attrs if key != "_class")
        digests[node.name] = hashlib.sha256(repr((node.op, node.device, attrs, inputs)).encode()).hexdigest()
    return digests[OUTPUT]


def match(source: Path) -> int:
    graph = tfedit.load(source)
    with timed():
        return len(graph.match(Op("Relu", Op("BiasAdd", Op("MatMul", "x", "weights"), "bias"))))


def parse(source: Path) -> int:
    """Only the parsing is timed. Each Relu of the workload ends one match."""
    import peers

    with timed():
        graph = peers.load(source)
    return sum(node.op == "Relu" for node in graph.node)


def run(bench: Bench) -> None:
    source, target = bench.workload("training", 1_000_000), bench.scratch / "out.pb"
    nodes = f"{bench.size(1_000_000):,} nodes"
    for pipeline in PIPELINES:
        bench.race(
            f"{nodes}: load, `{pipeline.partition('(')[0]}`, save",
            call("tfedit", transform, source, target, pipeline),
            [call("Graph Transform Tool", "peers.transform_tool", source, target, "", OUTPUT, pipeline)],
            target=target,
            digest=computation,
            floor=6,
            goal=10,
        )
    bench.race(
        f"{nodes}: match a three-node pattern",
        call("tfedit", match, source),
        [call("Python protobuf, parsing alone", parse, source)],
        floor=5,
    )
