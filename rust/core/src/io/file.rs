//! A file kept open so that its large parts can be read later, even once its path is replaced.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use super::{Payload, Rope};
use crate::{Error, Result, bail};

#[derive(Debug)]
pub struct OpenFile {
    file: File,
    path: PathBuf,
    stamp: (u64, Option<SystemTime>),
}

impl OpenFile {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let open = || {
            let file = File::open(path)?;
            Ok(Arc::new(Self { stamp: stamp(&file)?, file, path: path.to_owned() }))
        };
        open().map_err(|cause| Error::io(path, cause))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The size when it was opened.
    pub fn size(&self) -> u64 {
        self.stamp.0
    }

    /// Fills `buffer` from `offset`. Fails if the file has been written to since it was opened.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let read = read_exact_at(&self.file, buffer, offset);
        // Checked after the read, so that a write during it is caught too.
        if stamp(&self.file).is_ok_and(|now| now != self.stamp) {
            bail!(Format, "{}: the file changed after it was opened; load it again", self.path.display());
        }
        read.map_err(|cause| Error::io(&self.path, cause))
    }

    /// Writes the whole file to `target`, inside the kernel where that is possible.
    pub fn copy_to(self: Arc<Self>, target: &mut File) -> Result<()> {
        // A kernel copy moves the handle's position, which threads and forks share, so it needs
        // a handle of its own.
        let is_ours = |file: &File| same_file(file, &self.file);
        if let Some(mut source) = File::open(&self.path).ok().filter(is_ours) {
            io::copy(&mut source, target)?;
            return self.read_at(&mut [], 0);
        }
        let mut rope = Rope::default();
        rope.payload(Payload::file_range(self.clone(), 0, self.size() as usize));
        rope.write_to(target)
    }
}

fn stamp(file: &File) -> io::Result<(u64, Option<SystemTime>)> {
    file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()))
}

#[cfg(unix)]
fn same_file(a: &File, b: &File) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |file: &File| file.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

#[cfg(windows)]
fn same_file(_: &File, _: &File) -> bool {
    false
}

#[cfg(unix)]
fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < buffer.len() {
        match std::os::windows::fs::FileExt::seek_read(file, &mut buffer[done..], offset + done as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => done += count,
        }
    }
    Ok(())
}
