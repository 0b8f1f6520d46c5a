//! Writes a checkpoint with one data shard, streaming each tensor from wherever it is.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, BufWriter, Write},
    path::Path,
};

use prost::Message;

use super::{
    Bundle, VERSION,
    bounds::Bounds,
    checksum::Checksum,
    locate::{index_path, shard_path},
    slices::{self, Region},
    strings,
    table::{self, Table},
    variable::{Data, Variable},
};
use crate::{
    Error, ErrorKind, Result, bail,
    io::{Payload, Rope},
    proto::{BundleEntryProto, BundleHeaderProto, VersionDef},
    tensor::{DType, Shape, Tensor},
};

/// The contents of a checkpoint to be. Nothing is read or written until [`Self::write`].
#[derive(Clone, Debug, Default)]
pub struct BundleWriter {
    variables: BTreeMap<String, Variable>,
}

impl BundleWriter {
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts with everything in `bundle`, sliced and variant entries included.
    pub fn from_bundle(bundle: &Bundle) -> Self {
        Self { variables: bundle.variables.clone() }
    }

    /// Adds a tensor, or replaces all that `key` held.
    pub fn insert(&mut self, key: &str, value: Tensor) -> Result<()> {
        if value.shape().element_count().is_none() {
            bail!(Invalid, "'{key}' has the impossible shape {}", value.shape());
        }
        let dims = value.dims().to_vec();
        self.insert_new(key, Bounds::whole(&dims).into(), dims, value)
    }

    /// Adds or replaces the part that a `shape_and_slices` string names, however the tensor is
    /// stored; the stored slices keep their bounds. An empty `spec` is [`Self::insert`].
    pub fn insert_slice(&mut self, key: &str, spec: &str, value: Tensor) -> Result<()> {
        match self.variables.get_mut(key) {
            _ if spec.is_empty() => self.insert(key, value),
            Some(variable) => variable.replace(variable.region(spec)?, value),
            None => {
                let (dims, region) = slices::parse_spec(spec)?;
                self.insert_new(key, region, dims, value)
            }
        }
    }

    /// Whether `key` was there.
    pub fn remove(&mut self, key: &str) -> bool {
        self.variables.remove(key).is_some()
    }

    /// Writes the shard and then the index at a prefix that is not in use. Not atomic.
    pub fn write(&self, prefix: &Path) -> Result<()> {
        let path = shard_path(prefix, 0, 1);
        let file = BufWriter::with_capacity(256 << 10, create(&path)?);
        let mut shard = ShardWriter { file, size: 0, checksum: None };
        let version = Some(VersionDef { producer: VERSION, ..Default::default() });
        let header = BundleHeaderProto { num_shards: 1, version, ..Default::default() };
        let mut table = Table::from([(Vec::new(), header.encode_to_vec())]);
        for variable in self.variables.values() {
            shard.add_variable(variable, &mut table).map_err(|error| match error.kind() {
                ErrorKind::Io(_) => error.within(path.display()),
                _ => error,
            })?;
        }
        shard.flush().map_err(|cause| Error::io(&path, cause))?;
        let path = index_path(prefix);
        create(&path)?.write_all(&table::write(&table)).map_err(|cause| Error::io(&path, cause))
    }

    fn insert_new(&mut self, key: &str, region: Region, dims: Vec<i64>, value: Tensor) -> Result<()> {
        if key.is_empty() || key.starts_with('\0') {
            bail!(Invalid, "a checkpoint key cannot be empty or start with a zero byte");
        }
        let mut variable = Variable::new(key, value.dtype().base(), dims);
        variable.replace(region, value)?;
        self.variables.insert(key.to_owned(), variable);
        Ok(())
    }
}

/// Never truncates a file, since it may be the one that the tensors are read from.
pub(super) fn create(path: &Path) -> Result<File> {
    File::create_new(path).map_err(|cause| Error::io(path, cause))
}

struct ShardWriter {
    file: BufWriter<File>,
    size: u64,
    /// Kept while writing an entry whose checksum is not known yet.
    checksum: Option<Checksum>,
}

impl ShardWriter {
    fn add_variable(&mut self, variable: &Variable, table: &mut Table) -> Result<()> {
        let whole = Bounds::whole(&variable.dims);
        let intact = variable.pieces.iter().filter(|piece| piece.bounds == piece.extent);
        let intact: HashMap<_, _> = intact.map(|piece| (&piece.bounds, &piece.data)).collect();
        let mut add = |bounds| self.add_slice(variable, bounds, intact.get(bounds).copied());
        // TensorFlow expects a slice that covers everything under the plain key.
        let entry = if variable.layout.iter().any(|region| region.bounds == whole) {
            add(&whole)?
        } else {
            let mut entry = describe(variable.dtype, &whole);
            for Region { slice, bounds } in &variable.layout {
                table.insert(slice.key(&variable.key), add(bounds)?.encode_to_vec());
                entry.slices.push(slice.to_proto());
            }
            entry
        };
        table.insert(variable.key.clone().into_bytes(), entry.encode_to_vec());
        Ok(())
    }

    /// `source` holds exactly `bounds`; without one they are gathered from the variable's pieces.
    fn add_slice(
        &mut self,
        variable: &Variable,
        bounds: &Bounds,
        source: Option<&Data>,
    ) -> Result<BundleEntryProto> {
        let (data, known_checksum) = match source {
            None => encode(&variable.read(bounds)?)?,
            Some(Data::New(tensor)) => {
                encode(tensor).map_err(|error| error.within(format!("'{}'", variable.key)))?
            }
            Some(Data::Stored(stored)) if variable.dtype.item_size().is_some() => {
                (Payload::External(stored.clone()), Some(stored.checksum))
            }
            Some(Data::Stored(stored)) => (stored.unverified()?, Some(stored.checksum)),
        };
        let (offset, size) = (self.size as i64, data.size() as i64);
        self.checksum = known_checksum.is_none().then(Checksum::new);
        let mut rope = Rope::default();
        rope.payload(data);
        rope.write_to(self)?;
        let crc32c = self.checksum.as_ref().map(Checksum::masked).or(known_checksum).unwrap_or_default();
        Ok(BundleEntryProto { offset, size, crc32c, ..describe(variable.dtype, bounds) })
    }
}

impl Write for ShardWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        if let Some(checksum) = &mut self.checksum {
            checksum.update(&bytes[..count]);
        }
        self.size += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn describe(dtype: DType, bounds: &Bounds) -> BundleEntryProto {
    let shape = Some(Shape::from(bounds.dims()).to_proto());
    BundleEntryProto { dtype: dtype.0, shape, ..Default::default() }
}

/// The bytes to store, with their checksum where that is not simply over those bytes.
fn encode(tensor: &Tensor) -> Result<(Payload, Option<u32>)> {
    if tensor.dtype().base() != DType::STRING {
        return Ok((tensor.native()?, None));
    }
    let (stored, checksum) = strings::encode(&tensor.strings()?);
    Ok((stored.into(), Some(checksum)))
}
