//! Bytes on their way in and out: the protobuf wire format, payloads left on disk, safe writes.

mod file;
pub mod pages;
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

/// Starts bringing the first of `bytes` into the cache. A pass over a large graph hops through its
/// file in strides that the processor cannot foresee.
#[inline(always)]
pub fn prefetch(bytes: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in bytes.chunks(64).take(4) {
        // SAFETY: SSE is part of x86-64, and a prefetch has no effect but on timing.
        unsafe { std::arch::x86_64::_mm_prefetch(line.as_ptr().cast(), std::arch::x86_64::_MM_HINT_T0) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = bytes;
}

/// How many items ahead to [`prefetch`].
pub const LOOK_AHEAD: usize = 12;
