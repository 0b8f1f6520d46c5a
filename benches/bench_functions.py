"""Inlining beside Grappler's function optimizer, and `to_graphs` beside `function_def_to_graph_def`."""

from pathlib import Path

import tfedit
from harness import Bench, call, timed

FUNCTIONS = 10_000
# Both tools must leave the same number of these.
COUNTED = ["BatchMatMulV2", "Conv2D", "MatMul", "PartitionedCall", "StatefulPartitionedCall", "Tanh"]


def serving_graph(out: Path, model: Path) -> None:
    """The GraphDef of a model's signature, without the functions that save and restore."""
    graph = tfedit.load(model)
    out.write_bytes(graph.extract(graph.signatures["serving_default"].outputs.values()).to_bytes())


def outputs(source: Path) -> list[str]:
    return [node.name for node in tfedit.load(source) if not node.consumers and not node.control_consumers]


def inline(source: Path) -> list[int]:
    data = source.read_bytes()
    with timed():
        graph = tfedit.load(data)
        graph.inline()
        graph.to_bytes()
    return [len(graph.find(op)) for op in COUNTED]


def inline_in_grappler(source: Path) -> list[int]:
    import peers
    import tensorflow as tf
    from tensorflow.python.framework.op_def_registry import get
    from tensorflow.python.grappler import tf_optimizer

    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=peers.load(source))
    meta_graph.collection_def["train_op"].node_list.value.extend(outputs(source))
    # Grappler needs the defaults that a SavedModel leaves out.
    graph = meta_graph.graph_def
    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        for attr in get(node.op).attr:
            if attr.HasField("default_value") and attr.name not in node.attr:
                node.attr[attr.name].CopyFrom(attr.default_value)
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.optimizers.append("function")
    config.graph_options.rewrite_options.min_graph_nodes = -1
    with timed():
        result = tf_optimizer.OptimizeGraph(config, meta_graph)
    return [sum(node.op == op for node in result.node) for op in COUNTED]


def to_graphs(source: Path) -> int:
    graph = tfedit.load(source)
    with timed():
        graphs = graph.functions.to_graphs()
    return sum(len(body) for body, _ in graphs.values())


def to_graphs_in_tensorflow(source: Path) -> int:
    import peers
    import tensorflow as tf
    from tensorflow.python.framework.function_def_to_graph import function_def_to_graph_def

    graph = peers.load(source)
    with tf.Graph().as_default():
        # It looks callees up in the default graph.
        tf.import_graph_def(graph, name="")
        with timed():
            graphs = [
                function_def_to_graph_def(function, include_library_functions=True)
                for function in graph.library.function
            ]
    return sum(len(body.node) for body, _ in graphs)


def run(bench: Bench) -> None:
    library = bench.workload("library", FUNCTIONS)
    sources = {f"{bench.size(FUNCTIONS):,} functions": library}
    # EfficientNet has one size only.
    for name, layers in [("transformer", 12), *[("efficientnet", None)] * (bench.scale >= 1)]:
        model = bench.workload(name, layers)
        sources[name] = bench.cached(f"{model.name}-serving.pb", serving_graph, model)
    for name, source in sources.items():
        for job, ours, label, peer in [
            ("inline", inline, "Grappler", inline_in_grappler),
            ("every function to a graph", to_graphs, "function_def_to_graph_def", to_graphs_in_tensorflow),
        ]:
            bench.race(f"{name}: {job}", call("tfedit", ours, source), [call(label, peer, source)], floor=10)

    larger = bench.workload("library", 4 * FUNCTIONS)
    small, large = bench.measure([call("tfedit", inline, source) for source in (library, larger)])
    growth = large.seconds / small.seconds
    bench.record(
        f"{bench.size(4 * FUNCTIONS):,} functions: inline",
        large,
        f"a quarter as many: {small}",
        f"{growth:.1f}x the time",
        "linear: at most 6x",
        held=growth <= 6,
    )
