//! The buffer that a loaded graph borrows from.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;

use super::{OpenFile, Payload, Rope};
use crate::{Result, bail};

/// Protobuf parsers refuse messages of this size or more.
pub const MESSAGE_LIMIT: usize = 1 << 31;

/// A part of a [`Source`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

/// A serialized message. A lazy one has holes: tensor contents that were left in the file and read
/// as zeros here. Whatever may hold a tensor must go out through [`Self::emit`] or
/// [`Self::stand_in`].
#[derive(Debug, Default)]
pub struct Source {
    bytes: Bytes,
    /// Sorted and disjoint.
    holes: Vec<Range<usize>>,
    file: Option<Arc<OpenFile>>,
}

impl Source {
    /// No hole is smaller than this.
    pub const SMALLEST_HOLE: usize = 1 << 14;

    pub fn new(bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes = bytes.into();
        Self::admit(bytes.len() as u64)?;
        Ok(Self { bytes, ..Self::default() })
    }

    pub fn with_holes(bytes: Bytes, holes: Vec<Range<usize>>, file: Arc<OpenFile>) -> Result<Self> {
        Ok(Self { holes, file: Some(file), ..Self::new(bytes)? })
    }

    /// Refuses a size that no protobuf message can have.
    pub fn admit(size: u64) -> Result<()> {
        if size >= MESSAGE_LIMIT as u64 {
            bail!(Limit, "it has {size} bytes, and a protobuf message must be under 2 GiB");
        }
        Ok(())
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn get(&self, span: Span) -> &[u8] {
        &self.bytes[span.range()]
    }

    /// Where `part`, which must be borrowed from this source, lies in it.
    #[inline]
    pub fn span(&self, part: &[u8]) -> Span {
        let start = part.as_ptr().addr().wrapping_sub(self.bytes.as_ptr().addr());
        assert!(start <= self.bytes.len(), "the slice belongs to another buffer");
        Span { start: start as u32, len: part.len() as u32 }
    }

    /// `part` as an owner of the buffer.
    pub fn share(&self, part: &[u8]) -> Bytes {
        self.bytes.slice_ref(part)
    }

    /// The real bytes of `part`, if it is a hole.
    pub fn stand_in(&self, part: &[u8]) -> Option<Payload> {
        self.holes_in(part).next().map(|(_, payload)| payload)
    }

    /// Appends the real bytes of `part`, a run of whole fields.
    #[inline]
    pub fn emit<'a>(&'a self, part: &'a [u8], out: &mut Rope<'a>) {
        if part.len() < Self::SMALLEST_HOLE {
            return out.borrow(part);
        }
        let Range { start: mut done, end } = self.span(part).range();
        for (hole, payload) in self.holes_in(part) {
            out.borrow(&self.bytes[done..hole.start]);
            out.payload(payload);
            done = hole.end;
        }
        out.borrow(&self.bytes[done..end]);
    }

    fn holes_in(&self, part: &[u8]) -> impl Iterator<Item = (&Range<usize>, Payload)> {
        let within = if part.len() < Self::SMALLEST_HOLE { 0..0 } else { self.span(part).range() };
        let first = self.holes.partition_point(|hole| hole.start < within.start);
        let holes = self.holes[first..].iter().take_while(move |hole| hole.end <= within.end);
        holes.filter_map(|hole| {
            Some((hole, Payload::file_range(self.file.clone()?, hole.start as u64, hole.len())))
        })
    }
}
