"""Freezes a SavedModel, and gives its outputs the names that a runtime expects.

python freeze_and_name_outputs.py saved_model/ frozen.pb output_0=scores
"""

import sys

import tfedit

source, target, *renames = sys.argv[1:]

graph = tfedit.freeze(source)
outputs = graph.signatures["serving_default"].outputs
names = dict(rename.split("=") for rename in renames)
graph.rename({graph.tensor(outputs[key]).node: name for key, name in names.items()})
graph.save(target)

# The signature has followed the renames.
print(dict(graph.signatures["serving_default"].outputs))
