//! TensorBundle checkpoints: `<prefix>.index`, a sorted table of entries, and the data shards
//! that they point into. A sliced tensor has one entry for the whole and one for each piece.

mod bounds;
mod checksum;
mod gather;
mod locate;
mod reader;
mod shard;
mod slices;
mod strings;
mod table;
#[cfg(test)]
mod tests;
mod variable;
mod writer;

pub use locate::locate;
pub(super) use locate::{is_named_like_part, locate_prefix, with_suffix};
pub use reader::{Bundle, Entry};
pub use writer::BundleWriter;

/// The only version of the format there has been.
const VERSION: i32 = 1;
