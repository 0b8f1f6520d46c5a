//! Reading a file into a [`Source`], whole or with its large tensors left on disk.

use std::{fs, ops::Range, path::Path, sync::Arc};

use bytes::Bytes;
use memmap2::MmapMut;

use super::{
    Message,
    detect::{binary_message, refuse_other_formats, text_message},
    text,
};
use crate::{
    Error, Result, bail,
    io::{
        OpenFile, Source,
        pages::{HUGE_PAGE, fault_in},
        parallel, wire,
    },
    tensor::RAW_FIELDS,
};

/// A larger file is mostly weights, which are only streamed. Huge pages then do more good in the
/// page cache, when it is written out again.
const LARGEST_IN_HUGE_PAGES: usize = 512 << 20;

/// The binary form of what the file holds. Errors name the file.
pub(super) fn read_file(path: &Path, lazy: bool) -> Result<(Arc<Source>, Message)> {
    let named = |error: Error| error.within(path.display());
    let metadata = fs::metadata(path).map_err(|cause| Error::io(path, cause))?;
    Source::admit(metadata.len()).map_err(named)?;
    // Pipes have no size, and small files gain nothing from threads or holes.
    let bytes = if metadata.is_file() && metadata.len() >= Source::SMALLEST_HOLE as u64 {
        let file = OpenFile::open(path)?;
        if lazy && let Some(read) = read_lazily(&file)? {
            return Ok(read);
        }
        read_whole(&file)?
    } else {
        fs::read(path).map_err(|cause| Error::io(path, cause))?.into()
    };
    if bytes.is_empty() {
        bail!(Format, "{}: the file is empty", path.display());
    }
    read_bytes(bytes).map_err(named)
}

pub(super) fn read_bytes(bytes: Bytes) -> Result<(Arc<Source>, Message)> {
    refuse_other_formats(&bytes)?;
    let (message, bytes) = match text_message(&bytes) {
        Some(message) => (message, text::parse(message.type_name(), &bytes)?.into()),
        None => (binary_message(&bytes), bytes),
    };
    Ok((Arc::new(Source::new(bytes)?), message))
}

fn read_whole(file: &OpenFile) -> Result<Bytes> {
    let size = file.size() as usize;
    let mut buffer = MmapMut::map_anon(size)?;
    let share = parallel::share_size(size.div_ceil(HUGE_PAGE), 2) * HUGE_PAGE;
    let shares = buffer.chunks_mut(share).zip((0..).step_by(share));
    parallel::map(shares, |(part, offset): (&mut [u8], u64)| {
        fault_in(part, size <= LARGEST_IN_HUGE_PAGES);
        file.read_at(part, offset)
    })
    .into_iter()
    .collect::<Result<()>>()?;
    Ok(Bytes::from_owner(buffer))
}

/// `None` unless the file is a binary message of the kind that it first seems to be.
fn read_lazily(file: &Arc<OpenFile>) -> Result<Option<(Arc<Source>, Message)>> {
    let size = file.size() as usize;
    // Pages of the buffer that are never written take no memory.
    let mut scanner =
        Scanner { file, buffer: MmapMut::map_anon(size)?, filled: 0, step: FIRST_STEP, holes: Vec::new() };
    scanner.fill_to(1)?;
    let (message, level) = match scanner.buffer[0] {
        0x08 => (Message::SavedModel, Level::SavedModel),
        _ if file.path().extension().is_some_and(|extension| extension == "meta") => {
            (Message::MetaGraph, Level::MetaGraph)
        }
        _ => (Message::GraphDef, Level::Graph),
    };
    if !scanner.scan(0..size, level)? {
        return Ok(None);
    }
    scanner.fill_to(size)?;
    let bytes = Bytes::from_owner(scanner.buffer);
    if refuse_other_formats(&bytes).is_err()
        || text_message(&bytes).is_some()
        || binary_message(&bytes) != message
    {
        return Ok(None);
    }
    Ok(Some((Arc::new(Source::with_holes(bytes, scanner.holes, file.clone())?), message)))
}

/// The messages on the way from a file to the contents of a node's tensor.
#[derive(Clone, Copy, PartialEq)]
enum Level {
    SavedModel,
    MetaGraph,
    Graph,
    Library,
    Function,
    Node,
    AttrEntry,
    AttrValue,
    Tensor,
    Contents,
}

impl Level {
    fn inside(self, field: u32) -> Option<Self> {
        Some(match (self, field) {
            (Self::SavedModel, 2) => Self::MetaGraph,
            (Self::MetaGraph, 2) => Self::Graph,
            (Self::Graph, 1) | (Self::Function, 3) => Self::Node,
            (Self::Graph, 2) => Self::Library,
            (Self::Library, 1) => Self::Function,
            (Self::Node, 5) => Self::AttrEntry,
            (Self::AttrEntry, 2) => Self::AttrValue,
            (Self::AttrValue, 8) => Self::Tensor,
            (Self::Tensor, _) if RAW_FIELDS.contains(&field) => Self::Contents,
            _ => return None,
        })
    }
}

const FIRST_STEP: usize = 4096;

struct Scanner<'a> {
    file: &'a OpenFile,
    buffer: MmapMut,
    /// Everything before this, but for the holes, has been read.
    filled: usize,
    /// Reads grow while no tensor turns up, so that a graph without weights is read at full speed.
    step: usize,
    holes: Vec<Range<usize>>,
}

impl Scanner<'_> {
    #[inline]
    fn fill_to(&mut self, end: usize) -> Result<()> {
        if end > self.filled {
            let range = self.filled..end.max(self.filled + self.step).min(self.buffer.len());
            fault_in(&mut self.buffer[range.clone()], true);
            self.file.read_at(&mut self.buffer[range.clone()], range.start as u64)?;
            (self.filled, self.step) = (range.end, (2 * self.step).min(8 * HUGE_PAGE));
        }
        Ok(())
    }

    /// Tells whether the message is well formed, as far as it was looked into.
    fn scan(&mut self, message: Range<usize>, level: Level) -> Result<bool> {
        const LONGEST_HEADER: usize = 20;
        let mut position = message.start;
        while position < message.end {
            let window = position..message.end.min(position + LONGEST_HEADER);
            self.fill_to(window.end)?;
            let mut rest = &self.buffer[window.clone()];
            let Some((number, wire_type)) = wire::read_tag(&mut rest) else { return Ok(false) };
            let len = match wire_type {
                wire::DELIMITED => wire::read_varint(&mut rest),
                wire::VARINT => wire::read_varint(&mut rest).map(|_| 0),
                wire::FIXED64 => Some(8),
                wire::FIXED32 => Some(4),
                _ => None,
            };
            let start = window.end - rest.len();
            let Some(len) = len.filter(|&len| len <= (message.end - start) as u64) else { return Ok(false) };
            position = start + len as usize;
            match level.inside(number).filter(|_| len >= Source::SMALLEST_HOLE as u64) {
                Some(Level::Contents) => {
                    self.holes.push(start..position);
                    (self.filled, self.step) = (self.filled.max(position), FIRST_STEP);
                }
                Some(inner) if !self.scan(start..position, inner)? => return Ok(false),
                _ => {}
            }
        }
        Ok(true)
    }
}
