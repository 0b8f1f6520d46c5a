//! Graphs, functions and nodes to and from their serialized form, without decoding attributes.

mod function;
mod graph;
mod read_nodes;
mod write_nodes;

pub(super) use function::ARG_DEF;
pub(super) use graph::Envelope;
