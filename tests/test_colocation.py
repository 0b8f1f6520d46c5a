"""Colocation, judged by where TensorFlow places the nodes."""

import pytest
import tensorflow as tf
from judge import build, imported, session, tf1
from sketch import names, refused, sketch


def placement(graph, fetches):
    """The number of the CPU that each node runs on."""
    untouched = tf1.GraphOptions(
        optimizer_options={"opt_level": tf1.OptimizerOptions.L0},
        rewrite_options={"disable_meta_optimizer": True},
    )
    metadata, options = tf1.RunMetadata(), tf1.RunOptions(output_partition_graphs=True)
    with session(graph, device_count={"CPU": 3}, graph_options=untouched) as running:
        running.run([node.name for node in graph.find(name="*/Assign")])
        running.run(fetches, options=options, run_metadata=metadata)
    devices = {node.name: node.device for part in metadata.partition_graphs for node in part.node}
    return [int(devices[name][-1]) for name in fetches]


@pytest.fixture(params=[False, True], ids=["ref", "resource"])
def graph(request):
    def make():
        with tf.device("/cpu:1"):
            master = tf1.Variable(1.0, name="master", use_resource=request.param)
        with tf.device("/cpu:2"):
            proxy = tf1.Variable(1.0, name="proxy", use_resource=request.param)
        with tf1.colocate_with(master):
            tf.identity(master.assign_add(1.0, name="update"), name="updated")
            tf.negative(tf.constant(1.0), name="member")
        with tf1.colocate_with(proxy):
            tf.negative(tf.constant(1.0), name="follower")
        tf.negative(tf.constant(1.0), name="free")

    return build(make)


def test_groups_are_tensorflows(graph):
    for op in imported(graph).get_operations():
        assert [f"loc:@{name}".encode() for name in graph[op.name].colocation] == op.colocation_groups()


def test_colocate_takes_the_targets_groups(graph):
    assert placement(graph, ["free", "member"]) == [0, 1]
    graph.clear_devices("follower")
    graph.colocate(["free", "member"], "follower")
    assert graph["free"].colocation == ["proxy"]
    assert placement(graph, ["free", "member", "update"]) == [2, 2, 1]


@pytest.mark.parametrize("match", ["entry", "group"])
def test_a_proxy_takes_over_and_the_master_stays(graph, match):
    moved = names(graph.move_colocation("master", "proxy", match=match))
    assert "member" in moved and "update" not in moved and "master" not in moved
    assert placement(graph, ["member", "update", "master", "proxy"]) == [2, 1, 1, 2]


def test_moving_given_nodes():
    graph = sketch(
        "old NoOp", "root NoOp", "new NoOp @root", "a NoOp @old", "b NoOp @root @old", "c NoOp @old"
    )
    entry, group = graph.copy(), graph.copy()
    entry.move_colocation("old", "new", ["old", "a", "b"])
    assert [entry[name].colocation for name in ["old", *"abc"]] == [
        ["old"],
        ["new"],
        ["root", "new"],
        ["old"],
    ]
    group.move_colocation("old", "new", ["old", "a", "b"], match="group")
    assert [group[name].colocation for name in ["old", *"abc"]] == [
        ["root"],
        ["root"],
        ["root", "old"],
        ["old"],
    ]
    with refused(graph, "match must be"):
        graph.move_colocation("old", "new", match="all")


def test_prune():
    graph = sketch(
        "a NoOp @a /cpu:1",
        "b NoOp /cpu:2",
        "c NoOp /cpu:2",
        "d NoOp @c @a @b @d /cpu:0",
        "e NoOp @d",
        "f NoOp",
    )
    graph["f"].attrs["_class"] = []
    assert graph.prune_colocation() == 4
    assert [node.attrs.get("_class") for node in graph] == [None] * 3 + [
        ["loc:@c", "loc:@b"],
        ["loc:@d"],
        None,
    ]
    assert [node.device[-1:] for node in graph] == [*"12222", ""]
    assert graph.prune_colocation() == 0


def test_prune_settles_a_conflict(graph):
    graph["member"].attrs["_class"] = ["loc:@master", "loc:@proxy"]
    with pytest.raises(tf.errors.InvalidArgumentError):
        placement(graph, ["member"])
    graph.prune_colocation()
    assert placement(graph, ["member", "update"]) == [2, 1]


def test_devices_in_bulk(graph):
    graph.clear_devices()
    graph.set_device("/device:CPU:2", graph.find(scope="master"))
    assert placement(graph, ["member", "follower"]) == [2, 0]
    with refused(graph, "not a device"):
        graph.set_device("gpu")


def test_no_edit_leaves_a_dangling_group():
    graph = sketch("a NoOp", "b NoOp", "c NoOp @a @b")
    graph["c"].attrs["_class"] = ["other", "loc:@a", "loc:@b"]
    assert graph.extract(["b", "c"])["c"].attrs["_class"] == ["other", "loc:@b"]
    with refused(graph, "absent", KeyError):
        graph["c"].attrs["_class"] = ["loc:@absent"]
    graph.remove(["a", "b"])
    assert graph["c"].attrs["_class"] == ["other"] and graph["c"].colocation == ["c"]
    imported(graph)
