//! Element types, shapes and tensor values.
