//! The bytes of a tensor, in memory or still on disk.

use std::{fmt::Debug, sync::Arc};

use bytes::Bytes;

use super::OpenFile;
use crate::{Result, error};

/// Bytes that are read only when they are needed.
pub trait External: Debug + Send + Sync {
    fn size(&self) -> usize;

    /// Starts one pass over the bytes. Each call of the result fills its buffer with the next
    /// ones; the call that reaches the end also verifies any checksum.
    fn reader(&self) -> Reader<'_>;
}

pub type Reader<'a> = Box<dyn FnMut(&mut [u8]) -> Result<()> + Send + 'a>;

#[derive(Clone, Debug)]
pub enum Payload {
    Memory(Bytes),
    External(Arc<dyn External>),
}

impl Payload {
    pub fn file_range(file: Arc<OpenFile>, offset: u64, size: usize) -> Self {
        Self::External(Arc::new(FileRange { file, offset, size }))
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::External(external) => external.size(),
        }
    }

    /// All the bytes; free when they are in memory.
    pub fn load(&self) -> Result<Bytes> {
        match self {
            Self::Memory(bytes) => Ok(bytes.clone()),
            Self::External(external) => {
                let mut bytes = zeroed(external.size())?;
                external.reader()(&mut bytes)?;
                Ok(bytes.into())
            }
        }
    }
}

/// A buffer whose size comes from the input, so that want of memory is an error and no abort.
pub fn zeroed(size: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(size)
        .map_err(|_| error!(Limit, "there is not enough memory for {size} bytes"))?;
    bytes.resize(size, 0);
    Ok(bytes)
}

impl From<Vec<u8>> for Payload {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Memory(bytes.into())
    }
}

#[derive(Debug)]
struct FileRange {
    file: Arc<OpenFile>,
    offset: u64,
    size: usize,
}

impl External for FileRange {
    fn size(&self) -> usize {
        self.size
    }

    fn reader(&self) -> Reader<'_> {
        let mut offset = self.offset;
        Box::new(move |buffer| {
            self.file.read_at(buffer, offset)?;
            offset += buffer.len() as u64;
            Ok(())
        })
    }
}
