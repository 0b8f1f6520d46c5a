//! Bytes to graphs and back.

pub mod bundle;

pub mod text;
