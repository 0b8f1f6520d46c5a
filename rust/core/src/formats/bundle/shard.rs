//! One entry's bytes in a data shard, checked as they are read.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use bytes::Bytes;

use super::{checksum::Checksum, strings};
use crate::{
    Error, Result, bail, error,
    io::{External, OpenFile, Payload, Reader},
};

/// Small reads are served from a window of this size.
const WINDOW: usize = 64 << 10;

/// A shard that could not be opened keeps its error until it is needed.
pub type Shard = Result<Arc<OpenFile>>;

#[derive(Debug)]
pub struct Stored {
    pub key: String,
    pub shard: Shard,
    pub offset: u64,
    pub size: usize,
    pub checksum: u32,
    /// Set by the first full pass, so that each later slice need not read all the rest again.
    pub verified: AtomicBool,
}

impl Stored {
    /// The shard, if it is there and long enough.
    pub fn file(&self) -> Result<&Arc<OpenFile>> {
        let file = self.shard.as_ref().map_err(Error::clone)?;
        let (size, end) = (file.size(), self.offset + self.size as u64);
        if end > size {
            let (path, key) = (file.path().display(), &self.key);
            bail!(Format, "{path}: the shard is truncated: it has {size} bytes, but '{key}' ends at {end}");
        }
        Ok(file)
    }

    /// The bytes without the checksum test, which for strings and variants is not over them alone.
    pub fn unverified(&self) -> Result<Payload> {
        Ok(Payload::file_range(self.file()?.clone(), self.offset, self.size))
    }

    pub fn strings(&self, count: u64) -> Result<Vec<Bytes>> {
        let file = self.file()?;
        strings::decode(&self.unverified()?.load()?, count, self.checksum).ok_or_else(|| self.mismatch(file))
    }

    fn mismatch(&self, file: &OpenFile) -> Error {
        let (path, key) = (file.path().display(), &self.key);
        error!(Format, "{path}: the shard is damaged: the checksum of '{key}' does not match")
    }
}

impl External for Stored {
    fn size(&self) -> usize {
        self.size
    }

    fn reader(&self) -> Reader<'_> {
        let mut pass = Pass::new(self);
        Box::new(move |buffer| pass.read(buffer))
    }
}

/// One pass from the start of an entry, which tests the checksum on reaching the end.
struct Pass<'a> {
    stored: &'a Stored,
    position: usize,
    /// None once a part was skipped.
    checksum: Option<Checksum>,
}

impl<'a> Pass<'a> {
    fn new(stored: &'a Stored) -> Self {
        Self { stored, position: 0, checksum: Some(Checksum::new()) }
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<()> {
        let file = self.stored.file()?;
        file.read_at(buffer, self.stored.offset + self.position as u64)?;
        self.position += buffer.len();
        let Some(checksum) = &mut self.checksum else { return Ok(()) };
        checksum.update(buffer);
        if self.position == self.stored.size {
            if checksum.masked() != self.stored.checksum {
                return Err(self.stored.mismatch(file));
            }
            self.stored.verified.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn skip_to(&mut self, position: usize) -> Result<()> {
        if position > self.position && self.stored.verified.load(Ordering::Relaxed) {
            (self.position, self.checksum) = (position, None);
        }
        let mut skipped = vec![0; WINDOW.min(position - self.position)];
        while self.position < position {
            let count = WINDOW.min(position - self.position);
            self.read(&mut skipped[..count])?;
        }
        Ok(())
    }
}

/// Reads parts of an entry in ascending order.
pub struct Cursor<'a> {
    pass: Pass<'a>,
    /// The bytes just before the position of `pass`.
    window: Vec<u8>,
}

impl<'a> Cursor<'a> {
    pub fn new(stored: &'a Stored) -> Self {
        Self { pass: Pass::new(stored), window: Vec::new() }
    }

    pub fn read_at(&mut self, mut buffer: &mut [u8], mut position: usize) -> Result<()> {
        while !buffer.is_empty() {
            if position >= self.pass.position {
                self.pass.skip_to(position)?;
                if buffer.len() >= WINDOW {
                    return self.pass.read(buffer);
                }
                self.window.resize(WINDOW.min(self.pass.stored.size - position), 0);
                self.pass.read(&mut self.window)?;
            }
            let ahead = &self.window[self.window.len() - (self.pass.position - position)..];
            let count = ahead.len().min(buffer.len());
            buffer[..count].copy_from_slice(&ahead[..count]);
            buffer = &mut buffer[count..];
            position += count;
        }
        Ok(())
    }

    /// Reads what is left, as the checksum covers the whole entry.
    pub fn finish(mut self) -> Result<()> {
        self.pass.skip_to(self.pass.stored.size)
    }
}
