"""Makes a network that expects floats in [-1, 1] take the bytes of an image instead.

python prepend_preprocessing.py network.pb with_preprocessing.pb input
"""

import sys

import tfedit

source, target, input_name = sys.argv[1:]

network = tfedit.load(source, lazy=True)
old_input = network.tensor(input_name)

graph = tfedit.Graph()
image = graph.add("Placeholder", name="image", attrs={"dtype": "uint8", "shape": old_input.shape})
with graph.name_scope("preprocess"):
    floats = graph.add("Cast", [image], attrs={"DstT": old_input.dtype})
    scaled = graph.add("Sub", [graph.add("RealDiv", [floats, 127.5]), 1.0])

# The network's own Placeholder is dropped, and its other nodes keep their names.
graph.merge(network, input_map={input_name: scaled})
graph.save(target)
