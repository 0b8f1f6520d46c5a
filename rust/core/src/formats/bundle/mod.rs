//! TensorBundle checkpoints.
