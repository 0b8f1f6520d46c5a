"""Copies a tower onto more devices. Each copy reads proxies: local copies of the shared variables.

python replicate_tower.py training.pb replicated.pb tower_0 /device:GPU:1 /device:GPU:2

Run `tower_N/refresh` before each step, to bring that tower's proxies up to date.
"""

import sys

import tfedit

source, target, scope, *devices = sys.argv[1:]

graph = tfedit.load(source, lazy=True)
tower = graph.find(scope=scope)
inside = set(tower)
shared = [
    node for node in graph.find(op="VarHandleOp") if node not in inside and inside & set(node.consumers)
]

for number, device in enumerate(devices, start=1):
    prefix = f"tower_{number}"
    replica = graph.copy_nodes(tower, prefix, old_prefix=scope)
    graph.set_device(device, replica)
    updates = []
    for variable in shared:
        name, dtype = f"{prefix}/proxy/{variable.name}", variable.attrs["dtype"]
        attrs = {"dtype": dtype, "shape": variable.attrs["shape"], "shared_name": name}
        proxy = graph.add("VarHandleOp", name=name, attrs=attrs, device=device)
        graph.replace_uses(variable, proxy, consumers=set(variable.consumers) & set(replica))
        # What was tied to the variable's device would otherwise stay there, away from the proxy.
        graph.move_colocation(variable, proxy, replica)
        value = graph.add("ReadVariableOp", [variable], name=f"{name}/source", attrs={"dtype": dtype})
        updates.append(graph.add("AssignVariableOp", [proxy, value], name=f"{name}/refresh"))
    graph.add("NoOp", name=f"{prefix}/refresh", control_inputs=updates)

graph.save(target)
