//! Protobuf text format.
