"""The only part of tfedit that imports TensorFlow, which it does on first use."""
