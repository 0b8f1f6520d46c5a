"""Random sequences of edits, against a plain Python model of the same edits."""

import copy
import random
from dataclasses import dataclass, field

import pytest
import tfedit
from judge import run

NAMES = [scope + leaf for scope in ("", "s/", "t/") for leaf in "abcdefghijkl"]
# For each op: how many inputs it takes (None for a list), and what it computes.
OPS = {
    "Identity": (1, sum),
    "Neg": (1, lambda values: -values[0]),
    "Sub": (2, lambda values: values[0] - values[1]),
    "Maximum": (2, max),
    "AddN": (None, sum),
}


class Refused(Exception):
    pass


def require(condition):
    if not condition:
        raise Refused


@dataclass
class Item:
    op: str
    dtype: str
    inputs: list = field(default_factory=list)
    controls: list = field(default_factory=list)
    groups: list = field(default_factory=list)
    device: str = ""
    value: int = 0


class Model(dict):
    """Nodes by name, with tfedit's edits written in the plainest way. `validate` judges the result."""

    def validate(self):
        done = set()
        while ready := {
            n for n, item in self.items() if n not in done and done >= {*item.inputs, *item.controls}
        }:
            done |= ready
        require(len(done) == len(self))
        for item in self.values():
            require(all(self[name].dtype == item.dtype for name in item.inputs))
            require(item.op == "Const" or len(item.inputs) == (OPS[item.op][0] or max(len(item.inputs), 1)))

    def compute(self, name, known):
        if name not in known:
            item = self[name]
            values = [self.compute(source, known) for source in item.inputs]
            known[name] = item.value if item.op == "Const" else OPS[item.op][1](values)
        return known[name]

    def const(self, value, name, dtype):
        require(name not in self)
        self[name] = Item("Const", dtype, value=value)

    def add(self, op, inputs, name):
        require(name not in self)
        self[name] = Item(op, self[inputs[0]].dtype, list(inputs))

    def rename(self, renames):
        items = {renames.get(name, name): item for name, item in self.items()}
        require(len(items) == len(self))
        self.clear()
        self.update(items)
        for item in items.values():
            for names in (item.inputs, item.controls, item.groups):
                names[:] = [renames.get(name, name) for name in names]

    def rename_scope(self, old, new):
        renames = {name: new + name[len(old) :] for name in self if name.startswith(old + "/")}
        require(renames)
        self.rename(renames)

    def replace_uses(self, old, new, consumers=None, whole_node=False):
        for name in consumers or self:
            item = self[name]
            if name != new and old != new:
                item.inputs = [new if source == old else source for source in item.inputs]
                if whole_node and old in item.controls:
                    slot = item.controls.index(old)
                    item.controls[slot : slot + 1] = [] if new in item.controls else [new]

    def set_input(self, node, index, new):
        require(index < len(self[node].inputs))
        self[node].inputs[index] = new

    def insert_input(self, node, index, new):
        require(self[node].op == "AddN" and index <= len(self[node].inputs))
        self[node].inputs.insert(index, new)

    def remove_input(self, node, index):
        require(index < len(self[node].inputs))
        del self[node].inputs[index]

    def add_control_input(self, node, source):
        if source not in self[node].controls:
            self[node].controls.append(source)

    def remove_control_input(self, node, source):
        self[node].controls = [name for name in self[node].controls if name != source]

    def remove(self, nodes, drop_control=False):
        for name in set(nodes):
            del self[name]
        for item in self.values():
            item.groups = [name for name in item.groups if name in self]
            item.controls = [name for name in item.controls if name in self or not drop_control]

    def bypass(self, node):
        gone = self[node]
        for name, item in self.items():
            sources = gone.controls if node in item.inputs else []
            if node in item.inputs:
                require(gone.inputs)
                item.inputs = [gone.inputs[0] if source == node else source for source in item.inputs]
            if node in item.controls:
                item.controls.remove(node)
                sources = gone.inputs + gone.controls
            for source in sources:
                self.add_control_input(name, source)
        self.remove([node])

    def colocate(self, node, target):
        if node != target:
            devices = [self[name].device for name in [target, *self[target].groups]]
            self[node].groups = list(self[target].groups or [target])
            self[node].device = next(filter(None, devices), self[node].device)

    def set_device(self, device, nodes):
        for name in nodes:
            self[name].device = device

    def prune_colocation(self):
        for name, item in self.items():
            groups = [group for group in item.groups if group != name]
            item.device = self[groups[-1]].device if groups else item.device
            item.groups = [group for group in groups if self[group].device == item.device]


def random_edit(rng, model):
    """A method's name, its arguments and its options."""
    constant = "const", (rng.randint(-9, 9), rng.choice(NAMES), rng.choice(["int64"] * 7 + ["float64"])), {}
    if len(model) < 3:
        return constant
    a, b, *_ = some = rng.choices(list(model), k=rng.randint(2, 4))
    used = rng.choice(model[a].inputs or [a])
    op, index = rng.choice(list(OPS)), rng.randrange(3)
    new_node = "add", (op, some[: OPS[op][0]], rng.choice(NAMES)), {}
    return rng.choice(
        [
            constant,
            *[new_node] * 5,
            ("rename", ({name: rng.choice(NAMES) for name in some},), {}),
            ("rename", ({a: b, b: a},), {}),
            ("rename_scope", (rng.choice("stu"), rng.choice("stu")), {}),
            ("replace_uses", (used, b), {"whole_node": rng.random() < 0.5}),
            ("replace_uses", (used, b), {"consumers": some}),
            ("set_input", (a, index, b), {}),
            ("insert_input", (a, index, b), {}),
            ("remove_input", (a, index), {}),
            ("add_control_input", (a, b), {}),
            ("remove_control_input", (a, rng.choice(model[a].controls or [b])), {}),
            ("remove", (some[:2],), {"drop_control": rng.random() < 0.5}),
            ("bypass", (a,), {}),
            ("colocate", (a, b), {}),
            ("set_device", (rng.choice(["", "/cpu:0", "/job:localhost"]), some), {}),
            ("prune_colocation", (), {}),
        ]
    )


def assert_agree(graph, model):
    assert graph.check() == []
    graph._audit()
    assert graph.names() == list(model)
    for name, item in model.items():
        node = graph[name]
        assert (node.op, node.device, node.outputs[0].dtype) == (item.op, item.device, item.dtype)
        assert [tensor.node.name for tensor in node.inputs] == item.inputs
        assert sorted(source.name for source in node.control_inputs) == sorted(item.controls)
        assert node.colocation == (item.groups or [name])
        users = [user for user, other in model.items() if name in other.inputs + other.controls]
        assert [user.name for user in node.consumers] == users


def step(rng, graph, model, depth=0):
    """Makes one edit or transaction, and returns the model that goes with the result."""
    if depth < 2 and rng.random() < 0.1:
        before, inner = graph.to_bytes(), model
        try:
            with graph.transaction():
                for _ in range(rng.randrange(6)):
                    inner = step(rng, graph, inner, depth + 1)
                require(rng.random() < 0.5)
            model = inner
        except Refused:
            assert graph.to_bytes() == before
    else:
        method, arguments, options = random_edit(rng, model)
        edited = copy.deepcopy(model)
        try:
            getattr(edited, method)(*arguments, **options)
            edited.validate()
        except Refused:
            # A transaction would let these wait for its end to be judged.
            if not (depth and method in ("insert_input", "remove_input")):
                with pytest.raises(tfedit.Error):
                    getattr(graph, method)(*arguments, **options)
        else:
            getattr(graph, method)(*arguments, **options)
            model = edited
    assert_agree(graph, model)
    return model


@pytest.mark.parametrize("seed", range(30))
def test_random_edits(seed):
    rng, graph, model = random.Random(seed), tfedit.Graph(), Model()
    for count in range(200):
        model = step(rng, graph, model)
        # Nodes that were read from bytes are written in another way than new ones.
        if count % 40 == 20:
            graph = tfedit.load(graph.to_bytes() if count % 80 == 20 else graph.to_text().encode())
    assert_agree(tfedit.load(graph.to_bytes()), model)
    known = {}
    assert run(graph, [f"{name}:0" for name in model]) == [model.compute(name, known) for name in model]
