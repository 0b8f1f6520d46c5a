"""Frozen models convert with tf2onnx and compute the same in onnxruntime. `make test-onnx` runs these."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
import tfedit

pytestmark = pytest.mark.onnx

layers = tf.keras.layers
MODELS = {
    # Without softmax, which would make the outputs of untrained weights all alike.
    "resnet50": lambda: tf.keras.applications.ResNet50(weights=None, classifier_activation=None),
    "lstm": lambda: tf.keras.Sequential([layers.Input([7, 5]), layers.LSTM(8, dropout=0.5), layers.Dense(3)]),
}


@pytest.mark.parametrize("name", MODELS)
def test_onnxruntime_gives_the_originals_outputs(name, tmp_path):
    import onnxruntime

    tf.keras.utils.set_random_seed(0)
    model = MODELS[name]()
    model.export(str(tmp_path / "model"), verbose=False)
    frozen = tfedit.freeze(tmp_path / "model")
    frozen.save(tmp_path / "frozen.pb")
    signature = frozen.signatures["serving_default"]
    (source,), (result,) = signature.inputs.values(), signature.outputs.values()
    files = ["--graphdef", tmp_path / "frozen.pb", "--output", tmp_path / "model.onnx"]
    subprocess.run(
        [sys.executable, "-m", "tf2onnx.convert", *files, "--inputs", source, "--outputs", result], check=True
    )

    x = np.random.default_rng(0).standard_normal((2, *model.input_shape[1:]), dtype=np.float32)
    (actual,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {str(source): x})
    expected = model(x).numpy()
    np.testing.assert_allclose(actual, expected, atol=1e-4 * abs(expected).max())
