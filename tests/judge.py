"""TensorFlow as the judge of what a graph computes."""

from contextlib import contextmanager

import tensorflow as tf
import tfedit

tf1 = tf.compat.v1

# Left on, TensorFlow's own inlining would be judged too, and it lets reads overtake writes.
CALLS_AS_CALLS = {
    "rewrite_options": {"disable_meta_optimizer": True},
    "optimizer_options": {"opt_level": "L0"},
}


def build(make, *, add_shapes=False):
    """The graph that `make()` builds in TensorFlow."""
    with tf.Graph().as_default() as graph:
        make()
    return tfedit.load(graph.as_graph_def(add_shapes=add_shapes))


@contextmanager
def v1_control_flow():
    """Has `cond` and `while_loop` build Switch and Merge nodes."""
    tf1.disable_control_flow_v2()
    try:
        yield
    finally:
        tf1.enable_control_flow_v2()


def imported(graph):
    assert graph.check() == []
    graph._audit()
    with tf.Graph().as_default() as result:
        tf.import_graph_def(graph.to_proto(), name="")
    return result


def session(graph, **config):
    return tf1.Session(
        graph=imported(graph), config=tf1.ConfigProto(operation_timeout_in_ms=60_000, **config)
    )


def run(graph, fetches, feeds=None):
    with session(graph) as running:
        return running.run(fetches, feeds)
