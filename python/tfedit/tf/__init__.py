"""The only part of tfedit that imports TensorFlow, which it does on first use."""

from tfedit.tf.convert import convert_variables_to_constants_v2
from tfedit.tf.live import capture

__all__ = ["capture", "convert_variables_to_constants_v2"]
