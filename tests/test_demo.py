import runpy
from pathlib import Path

import numpy as np
import tensorflow as tf
import tfedit
from judge import run


def test_the_demo_makes_a_model_that_runs(tmp_path):
    runpy.run_path(Path(__file__).parent.parent / "examples" / "demo.py")["main"](tmp_path)
    scores = run(tfedit.load(tmp_path / "serving.pb"), "scores:0", {"features:0": np.eye(4)})
    np.testing.assert_allclose(scores, tf.nn.softmax(np.linspace(-1, 1, 12).reshape(4, 3) / 2), rtol=1e-5)
