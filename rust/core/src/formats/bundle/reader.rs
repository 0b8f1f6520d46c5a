//! An open checkpoint: its index in memory, its values on disk.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use prost::Message;

use super::{
    VERSION,
    bounds::Bounds,
    locate::{self, index_path, shard_path},
    shard::{Shard, Stored},
    slices::{Region, Slice},
    table::{self, Table, damaged},
    variable::{Data, Variable},
    writer::create,
};
use crate::{
    Error, ErrorKind, Result, bail,
    graph::{Checkpoint, Patch, Slot},
    io::{OpenFile, Payload},
    proto::{BundleEntryProto, BundleHeaderProto, bundle_header_proto::Endianness},
    tensor::{DType, Shape, Tensor},
};

/// Keeps its shards open, so it and its tensors outlive a move or replacement of the files.
#[derive(Debug)]
pub struct Bundle {
    prefix: PathBuf,
    index: Bytes,
    shard_count: i32,
    /// The shards that entries point into.
    shards: BTreeMap<i32, Shard>,
    pub(super) variables: BTreeMap<String, Variable>,
}

/// What the index says about one tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub key: &'a str,
    pub dtype: DType,
    pub dims: &'a [i64],
    /// Its bytes in the shards.
    pub stored_size: u64,
}

impl Bundle {
    /// Reads the index. A missing or short shard is reported when a tensor in it is asked for.
    pub fn open(prefix: &Path) -> Result<Self> {
        let path = index_path(prefix);
        if !path.exists() {
            locate::refuse_v1(prefix)?;
        }
        let file = open_part(&path, "index")?;
        if !table::is_table(&file) {
            bail!(Format, "{}: the file is truncated or is not a checkpoint index", path.display());
        }
        let index = Payload::file_range(file.clone(), 0, file.size() as usize).load()?;
        Self::from_index(prefix, index).map_err(|error| error.within(path.display()))
    }

    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    pub fn index(&self) -> &[u8] {
        &self.index
    }

    /// Whether the checkpoint at `prefix` has the same entries, checksums included, and all its shards.
    pub fn is_at(&self, prefix: &Path) -> bool {
        let has_shard = |(&number, shard): (_, &Shard)| {
            let found = std::fs::metadata(shard_path(prefix, number, self.shard_count));
            shard.as_ref().is_ok_and(|shard| found.is_ok_and(|found| found.len() == shard.size()))
        };
        std::fs::read(index_path(prefix)).is_ok_and(|index| index == self.index)
            && self.shards.iter().all(has_shard)
    }

    /// Every tensor, sorted by key. A sliced one appears once, with its whole shape.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = Entry<'_>> {
        self.variables.values().map(describe)
    }

    pub fn entry(&self, key: &str) -> Option<Entry<'_>> {
        self.variables.get(key).map(describe)
    }

    /// Numbers stay on disk, and their checksum is tested as they are read. Strings are read now.
    pub fn tensor(&self, key: &str) -> Result<Tensor> {
        self.slice(key, "")
    }

    /// The part that a `RestoreV2` `shape_and_slices` string names, however the tensor is stored.
    pub fn slice(&self, key: &str, spec: &str) -> Result<Tensor> {
        let variable = self.variable(key)?;
        variable.read(&variable.region(spec)?.bounds)
    }

    fn variable(&self, key: &str) -> Result<&Variable> {
        let known = self.variables.keys().map(String::as_str);
        self.variables
            .get(key)
            .ok_or_else(|| Error::not_found("tensor", key, known).within(self.prefix.display()))
    }

    /// Copies the files as they are, checksums included, to a prefix that is not in use.
    pub fn copy_to(&self, prefix: &Path) -> Result<()> {
        self.variables.values().flat_map(stored).try_for_each(|stored| stored.file().map(drop))?;
        for (&number, shard) in &self.shards {
            let path = shard_path(prefix, number, self.shard_count);
            shard.clone()?.copy_to(&mut create(&path)?).map_err(|error| error.within(path.display()))?;
        }
        let path = index_path(prefix);
        create(&path)?.write_all(&self.index).map_err(|cause| Error::io(&path, cause))
    }

    pub(super) fn from_index(prefix: &Path, index: Bytes) -> Result<Self> {
        let mut table = table::read(&index)?;
        let shard_count = read_header(&table.remove(&b""[..]).ok_or_else(|| damaged("it has no header"))?)?;
        let (shards, variables) = Default::default();
        let mut bundle = Self { prefix: prefix.to_owned(), index, shard_count, shards, variables };
        // The keys of pieces start with a zero byte.
        for (key, entry) in table.split_off(&[1][..]) {
            let key = String::from_utf8(key).map_err(|_| damaged("a key is not valid UTF-8"))?;
            let variable = bundle.read_variable(&key, &entry, &mut table)?;
            bundle.variables.insert(key, variable);
        }
        Ok(bundle)
    }

    fn read_variable(&mut self, key: &str, entry: &[u8], piece_entries: &mut Table) -> Result<Variable> {
        let (entry, dims) = read_entry(key, entry)?;
        let mut variable = Variable::new(key, DType(entry.dtype), dims);
        if entry.slices.is_empty() {
            let whole = Bounds::whole(&variable.dims);
            let stored = self.read_stored(key, &entry, &whole)?;
            variable.push(whole.into(), stored);
        }
        for slice in entry.slices.iter().map(Slice::from_proto) {
            let piece = piece_entries.remove(&slice.key(key));
            let piece = piece.ok_or_else(|| damaged(format!("a slice of '{key}' is missing")))?;
            let (piece, piece_dims) = read_entry(key, &piece)?;
            let fits = |region: &Region| region.bounds.dims() == piece_dims && piece.dtype == entry.dtype;
            let region = slice.within(&variable.dims).filter(fits);
            let region = region.ok_or_else(|| damaged(format!("a slice of '{key}' does not fit it")))?;
            let stored = self.read_stored(key, &piece, &region.bounds)?;
            variable.push(region, stored);
        }
        // Slices that shared bytes would let a small file claim a huge tensor.
        let mut places: Vec<_> = stored(&variable).filter(|s| s.size > 0).filter_map(place).collect();
        places.sort_unstable();
        if places.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[0].2 > pair[1].1) {
            return Err(damaged(format!("slices of '{key}' share their bytes")));
        }
        Ok(variable)
    }

    fn read_stored(&mut self, key: &str, entry: &BundleEntryProto, bounds: &Bounds) -> Result<Stored> {
        let misplaced = || damaged(format!("the size or position of '{key}' is impossible"));
        let size = usize::try_from(entry.size).map_err(|_| misplaced())?;
        let offset = u64::try_from(entry.offset).map_err(|_| misplaced())?;
        let wrong_size = |item: usize| bounds.element_count().checked_mul(item as u64) != Some(size as u64);
        if DType(entry.dtype).item_size().is_some_and(wrong_size)
            || !(0..self.shard_count).contains(&entry.shard_id)
        {
            return Err(misplaced());
        }
        let open = || open_part(&shard_path(&self.prefix, entry.shard_id, self.shard_count), "data shard");
        let shard = self.shards.entry(entry.shard_id).or_insert_with(open).clone();
        Ok(Stored {
            key: key.to_owned(),
            shard,
            offset,
            size,
            checksum: entry.crc32c,
            verified: false.into(),
        })
    }
}

impl Checkpoint for Bundle {
    fn keys(&self) -> Vec<&str> {
        self.variables.keys().map(String::as_str).collect()
    }

    fn describe(&self, key: &str) -> Option<(DType, Shape)> {
        self.variables.get(key).map(|variable| (variable.dtype, variable.dims.clone().into()))
    }

    fn read(&self, slot: &Slot, patches: &[Patch]) -> Result<Tensor> {
        let mut variable = Cow::Borrowed(self.variable(&slot.key)?);
        for (slice, value) in patches {
            let region = variable.region(slice)?;
            variable.to_mut().replace(region, value.clone())?;
        }
        variable.read(&variable.region(&slot.slice)?.bounds)
    }
}

fn open_part(path: &Path, part: &str) -> Result<Arc<OpenFile>> {
    OpenFile::open(path).map_err(|error| match error.kind() {
        kind @ ErrorKind::Io(io::ErrorKind::NotFound) => {
            Error::new(kind, format!("{}: the checkpoint's {part} is missing", path.display()))
        }
        _ => error,
    })
}

/// Returns the number of shards.
fn read_header(header: &[u8]) -> Result<i32> {
    let header = BundleHeaderProto::decode(header).map_err(damaged)?;
    if header.endianness != Endianness::Little as i32 {
        bail!(Format, "the checkpoint is big-endian; restore and save it on a little-endian machine first");
    }
    if header.version.is_some_and(|v| v.min_consumer > VERSION || v.bad_consumers.contains(&VERSION)) {
        bail!(Format, "the checkpoint needs a newer reader than this one, which reads version {VERSION}");
    }
    Ok(header.num_shards)
}

fn read_entry(key: &str, entry: &[u8]) -> Result<(BundleEntryProto, Vec<i64>)> {
    let entry = BundleEntryProto::decode(entry).map_err(damaged)?;
    let shape = entry.shape.as_ref().map_or(Vec::new().into(), Shape::from_proto);
    match (shape.element_count(), shape.dims()) {
        (Some(_), Some(dims)) => Ok((entry, dims.to_vec())),
        _ => Err(damaged(format!("'{key}' has the impossible shape {shape}"))),
    }
}

fn stored(variable: &Variable) -> impl Iterator<Item = &Stored> {
    variable.pieces.iter().filter_map(|piece| match &piece.data {
        Data::Stored(stored) => Some(&**stored),
        Data::New(_) => None,
    })
}

/// The file, start and end of bytes whose shard is open.
fn place(stored: &Stored) -> Option<(*const OpenFile, u64, u64)> {
    Some((Arc::as_ptr(stored.shard.as_ref().ok()?), stored.offset, stored.offset + stored.size as u64))
}

fn describe(variable: &Variable) -> Entry<'_> {
    let stored_size = stored(variable).fold(0, |total: u64, stored| total.saturating_add(stored.size as u64));
    Entry { key: &variable.key, dtype: variable.dtype, dims: &variable.dims, stored_size }
}
