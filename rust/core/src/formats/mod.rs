//! Bytes to graphs and back.

pub mod bundle;
mod detect;
mod graph_def;
mod read;
pub mod text;

pub use detect::Message;
pub use graph_def::{Encoding, encode, load, load_bytes, save, write};
