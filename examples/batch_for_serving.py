"""Freezes and cleans up every SavedModel under a folder. A second run does only what has changed.

python batch_for_serving.py exports/ frozen/
"""

import sys

import tfedit

source, target = sys.argv[1:]


def clean_up(graph: tfedit.Graph) -> tfedit.Graph:
    graph.optimize_for_inference()
    if problems := graph.check():
        raise ValueError(problems[0])
    return graph


report = tfedit.batch(clean_up, source, target, freeze=True)
for result in report.failed:
    print(result.error, file=sys.stderr)
print(report)
sys.exit(1 if report.failed else 0)
