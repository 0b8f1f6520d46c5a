"""Importing TensorFlow when it is first needed."""

from typing import Any

from tfedit.errors import MissingExtraError


def tensorflow(purpose: str) -> Any:
    """The `tensorflow` module, or an error that says what needs it."""
    try:
        import tensorflow as tf
    except ImportError as error:
        raise MissingExtraError(f"{purpose} needs TensorFlow; install tfedit's `tensorflow` extra") from error
    return tf
