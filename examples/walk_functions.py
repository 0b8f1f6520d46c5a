"""Visits a model's functions as a converter does: callees first, each as a plain graph.

python walk_functions.py saved_model/
"""

import graphlib
import sys

import tfedit

graph = tfedit.load(sys.argv[1], lazy=True)
callees = {name: [callee.name for callee in function.callees] for name, function in graph.functions.items()}

for name in graphlib.TopologicalSorter(callees).static_order():
    function = graph.functions[name]
    if len(function.devices) > 1:
        print(f"{name} spans {', '.join(function.devices)}, so it stays in TensorFlow")
        continue
    body, tensor_names = function.to_graph()
    print(f"def {name}({', '.join(function.arguments)}):")
    for node in body.topological_order():
        if node.name not in function.arguments:
            print(f"    {node.name} = {node.op}({', '.join(tensor.name for tensor in node.inputs)})")
    print(f"    return {', '.join(tensor_names[output.name] for output in function.outputs.values())}")
