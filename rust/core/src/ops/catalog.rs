//! Where signatures come from: TensorFlow's table, the user's registrations, and the graph itself.

use std::sync::{
    Arc, LazyLock, OnceLock, PoisonError, RwLock,
    atomic::{AtomicUsize, Ordering},
};

use bytes::Bytes;
use hashbrown::HashMap;

use super::Signature;
use crate::{Result, bail, io::wire};

/// An `OpDef` that is decoded on first use.
#[derive(Clone, Debug)]
struct Entry {
    op_def: Bytes,
    decoded: OnceLock<Option<Arc<Signature>>>,
}

impl Entry {
    fn new(op_def: Bytes) -> Self {
        Self { op_def, decoded: OnceLock::new() }
    }

    fn signature(&self) -> Option<&Arc<Signature>> {
        self.decoded.get_or_init(|| Signature::decode(&self.op_def).ok().map(Arc::new)).as_ref()
    }
}

static BUILTIN: LazyLock<HashMap<&[u8], Entry>> = LazyLock::new(|| {
    let op_defs = wire::repeated(include_bytes!("../../schema/ops.pb"), 1);
    let name = |op_def| wire::repeated(op_def, 1).next().unwrap_or_default();
    op_defs.map(|op_def| (name(op_def), Entry::new(Bytes::from_static(op_def)))).collect()
});

static REGISTERED: LazyLock<Table> = LazyLock::new(Table::default);

static REGISTRATIONS: AtomicUsize = AtomicUsize::new(0);

/// How often [`register`] has been called.
pub fn registration_count() -> usize {
    REGISTRATIONS.load(Ordering::Acquire)
}

/// The signature of one of TensorFlow's own ops.
pub fn builtin(op: &str) -> Option<&'static Arc<Signature>> {
    BUILTIN.get(op.as_bytes())?.signature()
}

/// Makes the custom ops of a serialized `OpList` known to every graph, and returns their names.
pub fn register(op_list: &[u8]) -> Result<Vec<String>> {
    let mut ops = Vec::new();
    for field in wire::fields(op_list) {
        let op_def = field?.bytes;
        let name = Signature::decode(op_def)?.name;
        if name.is_empty() {
            bail!(Format, "this is not an OpList: an op has no name");
        }
        ops.push((name, op_def));
    }
    ops.retain(|(name, _)| builtin(name).is_none());
    for (name, op_def) in &ops {
        REGISTERED.set(name, Some(Bytes::copy_from_slice(op_def)));
    }
    REGISTRATIONS.fetch_add(1, Ordering::Release);
    Ok(ops.into_iter().map(|(name, _)| name).collect())
}

/// All that [`register`] has been given, as one serialized `OpList` in the order of the names.
pub fn registered() -> Vec<u8> {
    let entries = REGISTERED.0.read().unwrap_or_else(PoisonError::into_inner);
    let mut op_list = Vec::new();
    for entry in entries.iter().collect::<std::collections::BTreeMap<_, _>>().into_values() {
        wire::put_bytes(&mut op_list, 1, &entry.op_def);
    }
    op_list
}

#[derive(Debug, Default)]
struct Table(RwLock<HashMap<String, Entry>>);

impl Table {
    fn get(&self, name: &str) -> Option<Arc<Signature>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(name)?.signature().cloned()
    }

    fn set(&self, name: &str, op_def: Option<Bytes>) {
        let mut entries = self.0.write().unwrap_or_else(PoisonError::into_inner);
        match op_def {
            Some(op_def) => entries.insert(name.to_owned(), Entry::new(op_def)),
            None => entries.remove(name),
        };
    }
}

impl Clone for Table {
    fn clone(&self) -> Self {
        Self(RwLock::new(self.0.read().unwrap_or_else(PoisonError::into_inner).clone()))
    }
}

/// The signatures that one graph brings along. All its bodies share it.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    functions: Table,
    declared: Table,
}

impl Catalog {
    /// The signature of a function called by name, or of a custom op.
    pub fn get(&self, op: &str) -> Option<Arc<Signature>> {
        self.function(op).or_else(|| self.declared.get(op)).or_else(|| REGISTERED.get(op))
    }

    pub fn function(&self, name: &str) -> Option<Arc<Signature>> {
        self.functions.get(name)
    }

    pub fn has_function(&self, name: &str) -> bool {
        self.functions.0.read().unwrap_or_else(PoisonError::into_inner).contains_key(name)
    }

    pub(crate) fn set_function(&self, name: &str, op_def: Option<Bytes>) {
        self.functions.set(name, op_def);
    }

    /// Adds the custom ops of a serialized `OpList`, such as a model's `stripped_op_list`.
    pub fn declare(&self, op_list: &[u8]) {
        for op_def in wire::repeated(op_list, 1) {
            let name = wire::singular(op_def, 1);
            if let (Ok(text), false) = (str::from_utf8(name), BUILTIN.contains_key(name)) {
                self.declared.set(text, Some(Bytes::copy_from_slice(op_def)));
            }
        }
    }

    /// Adds the custom ops that `other` was given, without its functions.
    pub fn declare_like(&self, other: &Catalog) {
        for (name, entry) in other.declared.clone().0.into_inner().unwrap_or_else(PoisonError::into_inner) {
            self.declared.set(&name, Some(entry.op_def));
        }
    }
}
