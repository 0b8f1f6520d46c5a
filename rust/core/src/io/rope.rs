//! Output planned before it is written: fresh bytes with borrowed ones spliced in. Its size is
//! known up front, and weights go from their source to the target without a copy in between.

use std::{io::Write, sync::mpsc, thread};

use super::{External, LOOK_AHEAD, Payload, prefetch, wire, zeroed};
use crate::{Error, Result};

/// Small pieces are gathered into blocks of this size, which stay in the processor's cache.
const BLOCK: usize = 1 << 19;
/// Below this a copy costs less than a splice.
const SMALLEST_SPLICE: usize = 96;

#[derive(Default)]
pub struct Rope<'a> {
    fresh: Vec<u8>,
    /// Each piece goes before the byte of `fresh` at its position.
    splices: Vec<(usize, Piece<'a>)>,
    spliced_size: usize,
}

enum Piece<'a> {
    Borrowed(&'a [u8]),
    Payload(Box<Payload>),
    Nested(Box<Rope<'a>>),
}

enum Part<'a> {
    Memory(&'a [u8]),
    External(&'a dyn External),
}

impl<'a> Rope<'a> {
    pub fn size(&self) -> usize {
        self.fresh.len() + self.spliced_size
    }

    /// Moves to buffers of just the right size, which frees the grown ones for reuse.
    pub fn shrink(&mut self) {
        self.fresh = self.fresh.clone();
        self.splices = self.splices.drain(..).collect();
    }

    /// The buffer to append fresh bytes to.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.fresh
    }

    #[inline]
    pub fn borrow(&mut self, bytes: &'a [u8]) {
        if bytes.len() < SMALLEST_SPLICE {
            self.fresh.extend_from_slice(bytes);
        } else {
            self.splice(bytes.len(), Piece::Borrowed(bytes));
        }
    }

    pub fn payload(&mut self, payload: Payload) {
        self.splice(payload.size(), Piece::Payload(Box::new(payload)));
    }

    pub fn append(&mut self, other: Rope<'a>) {
        self.splice(other.size(), Piece::Nested(Box::new(other)));
    }

    /// Appends `contents` as a length-delimited field.
    pub fn message(&mut self, number: u32, contents: Rope<'a>) {
        wire::put_header(&mut self.fresh, number, contents.size());
        self.append(contents);
    }

    /// Like [`Self::message`], but leaves `contents` empty and, where it can, ready for reuse.
    #[inline]
    pub fn take_message(&mut self, number: u32, contents: &mut Rope<'a>) {
        if contents.splices.is_empty() {
            wire::put_bytes(&mut self.fresh, number, &contents.fresh);
            contents.fresh.clear();
        } else {
            self.message(number, std::mem::take(contents));
        }
    }

    #[inline]
    fn splice(&mut self, size: usize, piece: Piece<'a>) {
        self.spliced_size += size;
        self.splices.push((self.fresh.len(), piece));
    }

    fn each_part<'s>(&'s self, visit: &mut impl FnMut(Part<'s>) -> Result<()>) -> Result<()> {
        let mut done = 0;
        for (index, (position, piece)) in self.splices.iter().enumerate() {
            if let Some((_, Piece::Borrowed(ahead))) = self.splices.get(index + LOOK_AHEAD) {
                prefetch(ahead);
            }
            visit(Part::Memory(&self.fresh[done..*position]))?;
            done = *position;
            match piece {
                Piece::Borrowed(bytes) => visit(Part::Memory(bytes))?,
                Piece::Nested(rope) => rope.each_part(visit)?,
                Piece::Payload(payload) => visit(match &**payload {
                    Payload::Memory(bytes) => Part::Memory(bytes),
                    Payload::External(external) => Part::External(&**external),
                })?,
            }
        }
        visit(Part::Memory(&self.fresh[done..]))
    }

    /// Copies everything into `target`, which must be [`Self::size`] long.
    pub fn fill(&self, mut target: &mut [u8]) -> Result<()> {
        self.each_part(&mut |part| {
            let mut next = |size| target.split_off_mut(..size).expect("the target has the rope's size");
            match part {
                Part::Memory(bytes) => next(bytes.len()).copy_from_slice(bytes),
                Part::External(external) => external.reader()(next(external.size()))?,
            }
            Ok(())
        })
    }

    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = zeroed(self.size())?;
        self.fill(&mut bytes).map(|()| bytes)
    }

    /// Streams everything to `out`. A second thread gathers and reads while this one writes.
    pub fn write_to(&self, out: &mut impl Write) -> Result<()> {
        if self.size() <= BLOCK {
            return Ok(out.write_all(&self.to_vec()?)?);
        }
        thread::scope(|scope| {
            let (full, to_write) = mpsc::sync_channel(8);
            let (written, empty) = mpsc::channel();
            let gathering = scope.spawn(move || {
                let mut blocks = Blocks { block: vec![0; BLOCK], used: 0, full, empty };
                self.each_part(&mut |part| blocks.add(part))?;
                blocks.flush()
            });
            for block in to_write {
                match block {
                    Block::Borrowed(bytes) => out.write_all(bytes)?,
                    Block::Gathered(bytes, used) => {
                        out.write_all(&bytes[..used])?;
                        // The gatherer has finished if nobody takes the block back.
                        written.send(bytes).ok();
                    }
                }
            }
            gathering.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

enum Block<'a> {
    Borrowed(&'a [u8]),
    Gathered(Vec<u8>, usize),
}

struct Blocks<'a> {
    block: Vec<u8>,
    used: usize,
    full: mpsc::SyncSender<Block<'a>>,
    empty: mpsc::Receiver<Vec<u8>>,
}

impl<'a> Blocks<'a> {
    #[inline]
    fn add(&mut self, part: Part<'a>) -> Result<()> {
        match part {
            Part::Memory(bytes) if bytes.len() >= BLOCK => {
                self.flush()?;
                self.send(Block::Borrowed(bytes))
            }
            Part::Memory(mut bytes) => self.gather(bytes.len(), |space| {
                let (now, later) = bytes.split_at(space.len());
                space.copy_from_slice(now);
                bytes = later;
                Ok(())
            }),
            Part::External(external) => self.gather(external.size(), external.reader()),
        }
    }

    #[inline]
    fn gather(&mut self, mut size: usize, mut read: impl FnMut(&mut [u8]) -> Result<()>) -> Result<()> {
        while size > 0 {
            let count = size.min(BLOCK - self.used);
            read(&mut self.block[self.used..][..count])?;
            self.used += count;
            size -= count;
            if self.used == BLOCK {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let next = self.empty.try_recv().unwrap_or_else(|_| vec![0; BLOCK]);
        let block = Block::Gathered(std::mem::replace(&mut self.block, next), std::mem::take(&mut self.used));
        self.send(block)
    }

    fn send(&self, block: Block<'a>) -> Result<()> {
        // The writer only hangs up after a failure, which it reports itself.
        self.full.send(block).map_err(|_| Error::from(std::io::Error::from(std::io::ErrorKind::BrokenPipe)))
    }
}

impl From<Vec<u8>> for Rope<'_> {
    fn from(fresh: Vec<u8>) -> Self {
        Self { fresh, ..Self::default() }
    }
}
