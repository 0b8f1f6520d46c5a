//! Bytes on their way in and out: the protobuf wire format, payloads left on disk, safe writes.

mod file;
mod payload;
mod rope;
pub mod wire;

pub use file::OpenFile;
pub use payload::{External, Payload, Reader};
pub use rope::Rope;
