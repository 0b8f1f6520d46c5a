"""Turns a classifier into a feature extractor, by keeping only what one tensor needs.

python cut_off_head.py classifier.pb features.pb pool/Mean
"""

import sys

import tfedit

source, target, last = sys.argv[1:]

classifier = tfedit.load(source, lazy=True)
extractor = classifier.extract([last])
extractor.add("Identity", [last], name="features")
extractor.save(target)

print(tfedit.diff(classifier, extractor))
