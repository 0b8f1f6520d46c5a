"""Frozen, inlined and optimized models compute what their originals do, on each kind of device."""

import numpy as np
import pytest
import tensorflow as tf
import tfedit

layers = tf.keras.layers

no_gpu = pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="there is no GPU")
pytestmark = pytest.mark.parametrize("device", ["CPU", pytest.param("GPU", marks=no_gpu)])

MODELS = {
    "convolution": lambda: [
        layers.Input([8, 8, 3]),
        layers.Conv2D(4, 3),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.GlobalAveragePooling2D(),
        layers.Dropout(0.5),
        layers.Dense(3),
    ],
    "recurrent": lambda: [layers.Input([None], dtype="int32"), layers.Embedding(5, 4), layers.LSTM(3)],
    "normalized": lambda: [layers.Input([6]), layers.Dense(5, "gelu"), layers.LayerNormalization()],
}


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    folder, random = tmp_path_factory.mktemp(request.param), np.random.default_rng(0)
    keras = tf.keras.Sequential(MODELS[request.param]())
    for weight in keras.weights:
        weight.assign(random.uniform(0.1 if "variance" in weight.name else -1, 1, weight.shape))
    keras.export(str(folder), verbose=False)
    return folder


@pytest.mark.parametrize("options", [{}, {"engine": "grappler", "lower_control_flow": True}], ids=str)
def test_frozen(model, device, options):
    assert tfedit.verify(model, tfedit.freeze(model, **options).to_bytes(), device=device)


@pytest.mark.parametrize("engine", ["native", "grappler"])
def test_inlined(model, device, engine):
    graph = tfedit.load(model)
    assert graph.inline(engine).inlined
    assert tfedit.verify(model, graph, device=device)


def test_optimized(model, device):
    graph = tfedit.freeze(model)
    graph.optimize_for_inference()
    assert tfedit.verify(model, graph, device=device)


def test_a_changed_weight_is_noticed(model, device):
    graph = tfedit.freeze(model)
    largest = max(graph.find("Const"), key=lambda node: node.value.size)
    largest.value = largest.value * 1.1 + 0.1
    assert not tfedit.verify(model, graph, device=device)
