"""The fastest known ways to do each job with TensorFlow and Python protobuf. Imports are not timed."""

import hashlib
import subprocess
from pathlib import Path

import tensorflow as tf
from google.protobuf import text_format
from harness import HERE, timed
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.python.util._pywrap_transform_graph import TransformGraphWithStringInputs

tf.get_logger().setLevel("ERROR")


def load(path: Path) -> GraphDef:
    return GraphDef.FromString(path.read_bytes())


def rename(source: Path, target: Path) -> None:
    """Renames every tenth node in one pass, with data, control and colocation references."""
    with timed():
        graph = load(source)
        names = {node.name: node.name + "_renamed" for node in graph.node[::10]}
        for node in graph.node:
            if node.name in names:
                node.name = names[node.name]
            inputs = node.input
            for slot, text in enumerate(inputs):
                name, colon, port = text.lstrip("^").partition(":")
                if name in names:
                    inputs[slot] = ("^" if text[0] == "^" else "") + names[name] + colon + port
            if "_class" in node.attr:
                groups = node.attr["_class"].list.s
                for slot, group in enumerate(groups):
                    if (name := group[5:].decode()) in names:
                        groups[slot] = b"loc:@" + names[name].encode()
        target.write_bytes(graph.SerializeToString())


def extract_sub_graph(source: Path, target: Path, output: str) -> None:
    with timed():
        graph = load(source)
        target.write_bytes(tf.compat.v1.graph_util.extract_sub_graph(graph, [output]).SerializeToString())


def transform_tool(source: Path, target: Path, inputs: str, outputs: str, pipeline: str) -> None:
    with timed():
        arguments = (text.encode() for text in (inputs, outputs, pipeline))
        target.write_bytes(TransformGraphWithStringInputs(source.read_bytes(), *arguments))


def to_text(source: Path, target: Path) -> None:
    with timed():
        graph = load(source)
        target.write_text(text_format.MessageToString(graph))


def from_text(source: Path, target: Path) -> None:
    with timed():
        graph = text_format.Parse(source.read_text(), GraphDef())
        target.write_bytes(graph.SerializeToString())


def build_grappler(out: Path) -> None:
    """Compiles grappler_peer.cc against the installed TensorFlow."""
    lib = tf.sysconfig.get_lib()
    compile_ = ["g++", "-O2", "-DNDEBUG", "-std=c++17", "-w", f"-I{tf.sysconfig.get_include()}"]
    link = [f"-L{lib}", "-l:libtensorflow_framework.so.2", f"-Wl,-rpath,{lib},--allow-shlib-undefined"]
    subprocess.run([*compile_, HERE / "grappler_peer.cc", "-o", out, *link], check=True)


def digest(path: Path) -> str:
    """Equal for GraphDefs that have the same nodes, in whatever order."""
    graph = text_format.Parse(path.read_text(), GraphDef()) if path.suffix == ".pbtxt" else load(path)
    nodes = (hashlib.sha256(node.SerializeToString(deterministic=True)).digest() for node in graph.node)
    return hashlib.sha256(b"".join(sorted(nodes))).hexdigest()
