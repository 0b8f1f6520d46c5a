"""A drop-in for TensorFlow's own freezer."""

from typing import Any

from tfedit.freezing import freeze
from tfedit.tf.live import capture_with_outputs, explicit_inputs, wrap
from tfedit.values import shape_dims


def convert_variables_to_constants_v2(
    func: Any, lower_control_flow: bool = True, aggressive_inlining: bool = False
) -> Any:
    """A ConcreteFunction that computes what `func` does, with constants for all that it captures.

    As with TensorFlow's function of this name, the result takes the flattened inputs and returns a
    flat list, and those tensors keep their names.
    """
    graph, outputs = capture_with_outputs(func)
    frozen = freeze(
        graph,
        outputs=outputs,
        keep_devices=True,
        engine="grappler",
        lower_control_flow=lower_control_flow,
        aggressive=aggressive_inlining,
    )
    inputs = explicit_inputs(func)
    for unused in (tensor for tensor in inputs if tensor.op.name not in frozen):
        attrs = {"dtype": unused.dtype, "shape": shape_dims(unused.shape)}
        frozen.add("Placeholder", name=unused.op.name, attrs=attrs)
    result = wrap(frozen, [tensor.name for tensor in inputs], outputs)
    for new, old in zip([*result.inputs, *result.outputs], [*inputs, *func.outputs], strict=False):
        new.set_shape(old.shape)
    return result
