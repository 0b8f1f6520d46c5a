//! Bytes on their way in and out: the protobuf wire format, payloads left on disk, safe writes.

mod file;
pub mod parallel;
mod payload;
mod replace;
mod replace_folder;
mod rope;
mod source;
pub mod wire;

pub use file::OpenFile;
pub use payload::{External, Payload, Reader, zeroed};
pub use replace::write_file;
pub use replace_folder::{staging_folder, sync_files, write_folder};
pub use rope::Rope;
pub use source::{MESSAGE_LIMIT, Source, Span};
