"""Running Grappler's function optimizer, and no other."""

from tfedit.errors import EditError
from tfedit.tf.loader import tensorflow


def optimize_functions(graph_def: bytes, fetches: list[str], aggressive: bool) -> bytes:
    tf1 = tensorflow("the Grappler engine").compat.v1
    from tensorflow.python.grappler import tf_optimizer

    meta_graph = tf1.MetaGraphDef()
    meta_graph.graph_def.ParseFromString(graph_def)
    meta_graph.collection_def["train_op"].node_list.value.extend(fetches)
    config = tf1.ConfigProto()
    rewrite = config.graph_options.rewrite_options
    rewrite.optimizers.append("function")
    rewrite.min_graph_nodes = -1
    rewrite.fail_on_optimizer_errors = True
    rewrite.experimental_disable_compressed_tensor_optimization = True
    rewrite.function_optimization = rewrite.AGGRESSIVE if aggressive else rewrite.ON
    try:
        return bytes(tf_optimizer.OptimizeGraph(config, meta_graph).SerializeToString(deterministic=True))
    except Exception as error:
        raise EditError(f"Grappler failed, so nothing was changed; try the native engine: {error}") from error
