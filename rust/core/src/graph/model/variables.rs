//! The values of variables and mutable tables.

use std::{any::Any, collections::BTreeMap, fmt::Debug, sync::Arc};

use super::links::VARIABLE_OPS;
use crate::{
    Error, Result, bail, error,
    graph::{Attr, Body, Graph, NodeId, Role},
    tensor::{DType, Shape, Tensor},
};

/// Saved tensors by key.
pub trait Checkpoint: Any + Debug + Send + Sync {
    /// Sorted.
    fn keys(&self) -> Vec<&str>;

    fn describe(&self, key: &str) -> Option<(DType, Shape)>;

    /// The value in `slot` once `patches` are applied. Numbers stay on disk.
    fn read(&self, slot: &Slot, patches: &[Patch]) -> Result<Tensor>;
}

/// A tensor of a checkpoint, or a part of one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub key: String,
    /// As `RestoreV2` takes it; empty for the whole.
    pub slice: String,
}

/// A new value for a slice, spelled as in [`Slot`].
pub type Patch = (String, Tensor);

/// What restoring puts into a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stored<T> {
    Variable(T),
    Table { keys: T, values: T },
}

impl Slot {
    pub fn whole(key: &str) -> Self {
        Self { key: key.to_owned(), slice: String::new() }
    }
}

impl<T> Stored<T> {
    pub fn parts(&self) -> Vec<&T> {
        match self {
            Self::Variable(value) => vec![value],
            Self::Table { keys, values } => vec![keys, values],
        }
    }
}

impl Body {
    /// The dtype and shape of what a variable holds.
    pub fn variable_type(&self, id: NodeId) -> (Option<DType>, Shape) {
        let shape = match self.op(id) {
            "VarHandleOp" => self.attr(id, "shape").and_then(Attr::shape),
            _ => self.shape(id.output(0)),
        };
        (self.attr(id, "dtype").and_then(Attr::dtype).map(DType::base), shape.unwrap_or_default())
    }

    /// Describes how a value differs from what the variable holds.
    fn misfit(&self, id: NodeId, value: &Tensor) -> Option<String> {
        let (dtype, shape) = self.variable_type(id);
        let dtype = dtype.unwrap_or(value.dtype());
        let fits = dtype == value.dtype() && shape.is_compatible_with(&value.shape());
        (!fits).then(|| format!("{} {}, not {dtype} {shape}", value.dtype(), value.shape()))
    }
}

impl Graph {
    /// Fails if there is one that cannot be opened.
    pub fn checkpoint(&self) -> Result<Option<&Arc<dyn Checkpoint>>> {
        self.model.checkpoint.as_ref().map(|opened| opened.as_ref().map_err(Error::clone)).transpose()
    }

    /// Takes values from this checkpoint from now on, and forgets those that were set.
    pub fn set_checkpoint(&mut self, checkpoint: Result<Arc<dyn Checkpoint>>) -> Result<()> {
        if self.model.origin.is_none() {
            let mut links = self.links()?.clone();
            self.link_by_names(&mut links)?;
            *self.links_mut()? = links;
        } else {
            Arc::make_mut(&mut self.model).links.take();
        }
        let model = Arc::make_mut(&mut self.model);
        (model.checkpoint, model.patches) = (Some(checkpoint), BTreeMap::new());
        Ok(())
    }

    /// The values that were set, by key.
    pub fn patches(&self) -> &BTreeMap<String, Vec<Patch>> {
        &self.model.patches
    }

    /// The top-level variables, in order.
    pub fn variables(&self) -> Vec<NodeId> {
        self.main.with_ops(&VARIABLE_OPS)
    }

    /// The top-level lookup tables, in order.
    pub fn tables(&self) -> Vec<NodeId> {
        let ops = ["HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable"];
        self.main.with_ops(ops.map(|op| [op.to_owned(), format!("{op}V2")]).as_flattened())
    }

    /// The top-level variables, tables and other resources that restoring writes to, in order.
    pub fn restored_nodes(&self) -> Result<Vec<NodeId>> {
        let links = self.links()?;
        let ids = links.places.keys().chain(links.opaque.keys()).copied();
        Ok(self.main.in_order(ids.filter(|&id| self.main.role(id) == Role::Op).collect()))
    }

    /// Where the node's value is, or an error that says why it has none. Reads no value.
    pub fn stored_slots(&self, id: NodeId) -> Result<&Stored<Slot>> {
        let (links, node) = (self.links()?, || self.main.describe(id));
        let places = links.places.get(&id).map_or(&[][..], Vec::as_slice);
        let is_there = |place: &&Stored<Slot>| place.parts().iter().all(|slot| self.has_key(&slot.key));
        if let Some(place) = places.iter().find(is_there) {
            return Ok(place);
        }
        Err(match (self.checkpoint()?, places.first(), links.opaque.get(&id)) {
            (_, None, Some(op)) => {
                error!(
                    Invalid,
                    "{} is restored by {op}, from a value that only TensorFlow can work out",
                    node()
                )
            }
            (None, ..) => error!(NotFound, "{} has no value, as the graph has no checkpoint", node()),
            (_, Some(place), _) => {
                error!(
                    NotFound,
                    "{} has no value, as the checkpoint lacks '{}'",
                    node(),
                    place.parts()[0].key
                )
            }
            _ => error!(NotFound, "{} has no value, as the model does not restore it", node()),
        })
    }

    /// The value that restoring gives a variable or table. Numbers stay on disk until they are read.
    pub fn stored_value(&self, id: NodeId) -> Result<Stored<Tensor>> {
        let slot = match self.stored_slots(id)? {
            Stored::Variable(slot) => slot,
            Stored::Table { keys, values } => {
                return Ok(Stored::Table { keys: self.read_slot(keys)?, values: self.read_slot(values)? });
            }
        };
        let value = self.read_slot(slot)?;
        if let Some(misfit) = self.main.misfit(id, &value) {
            bail!(
                Format,
                "the checkpoint's '{}' does not fit {}: it is {misfit}",
                slot.key,
                self.main.describe(id)
            );
        }
        Ok(Stored::Variable(value))
    }

    /// Like [`Self::stored_value`], for a variable alone.
    pub fn variable_value(&self, id: NodeId) -> Result<Tensor> {
        match self.stored_value(id)? {
            Stored::Variable(value) => Ok(value),
            Stored::Table { .. } => bail!(Invalid, "{} is a table, not a variable", self.main.describe(id)),
        }
    }

    /// Replaces the value that a variable is restored with, or gives it one.
    pub fn set_variable_value(&mut self, id: NodeId, value: Tensor) -> Result<()> {
        let node = self.main.describe(id);
        if !self.main.is_variable(id) {
            bail!(Invalid, "{node} is not a variable");
        }
        if let Some(misfit) = self.main.misfit(id, &value) {
            bail!(Invalid, "the value does not fit {node}: it is {misfit}");
        }
        self.checkpoint()?;
        let planned = self.links()?.places.get(&id).and_then(|places| places.first());
        let slot = match self.stored_slots(id).ok().or(planned) {
            Some(Stored::Variable(slot)) => slot.clone(),
            _ => {
                let slot = self.free_slot(self.main.name(id));
                self.links_mut()?.places.insert(id, vec![Stored::Variable(slot.clone())]);
                slot
            }
        };
        self.write_slot(slot, value);
        Ok(())
    }

    /// Replaces what a mutable table is restored with, or gives it contents.
    pub fn set_table_contents(&mut self, id: NodeId, keys: Tensor, values: Tensor) -> Result<()> {
        if !self.main.op(id).starts_with("MutableHashTable") {
            bail!(Invalid, "{} is not a mutable hash table", self.main.describe(id));
        }
        let slots = match self.stored_slots(id) {
            Ok(Stored::Table { keys, values }) => [keys.clone(), values.clone()],
            _ => ["keys", "values"].map(|part| self.free_slot(&format!("{}-{part}", self.main.name(id)))),
        };
        let place = Stored::Table { keys: slots[0].clone(), values: slots[1].clone() };
        self.links_mut()?.places.insert(id, vec![place]);
        slots.into_iter().zip([keys, values]).for_each(|(slot, value)| self.write_slot(slot, value));
        Ok(())
    }

    fn free_slot(&self, name: &str) -> Slot {
        // An object can only be restored from a key of this form.
        let suffix = if self.has_object_graph() { "/.ATTRIBUTES/VARIABLE_VALUE" } else { "" };
        let mut keys = (0..).map(|count| format!("{name}{}{suffix}", "_".repeat(count)));
        Slot::whole(&keys.find(|key| !self.has_key(key)).unwrap_or_default())
    }

    /// Sorted: those of the checkpoint and those of values that were set.
    pub fn checkpoint_keys(&self) -> Result<Vec<&str>> {
        let mut keys = self.checkpoint()?.map_or(Vec::new(), |checkpoint| checkpoint.keys());
        keys.extend(self.model.patches.keys().map(String::as_str));
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    /// The dtype and shape of what a key holds.
    pub fn describe_key(&self, key: &str) -> Option<(DType, Shape)> {
        let whole = self.model.patches.get(key).and_then(|patches| patches.iter().find(|p| p.0.is_empty()));
        let described = whole.map(|(_, value)| (value.dtype(), value.shape()));
        described.or_else(|| self.checkpoint().ok()??.describe(key))
    }

    pub fn read_slot(&self, slot: &Slot) -> Result<Tensor> {
        let patches = self.model.patches.get(&slot.key).map_or(&[][..], Vec::as_slice);
        let checkpoint = self.checkpoint()?.filter(|c| patches.is_empty() || c.describe(&slot.key).is_some());
        match (patches.iter().find(|patch| patch.0 == slot.slice), checkpoint) {
            (Some((_, value)), checkpoint) if patches.len() == 1 || checkpoint.is_none() => Ok(value.clone()),
            (_, Some(checkpoint)) => checkpoint.read(slot, patches),
            _ => bail!(NotFound, "there is no value for '{}', as the graph has no checkpoint", slot.key),
        }
    }

    /// Replaces what a key of the checkpoint holds with a value of the same dtype and shape.
    pub fn replace_key(&mut self, key: &str, value: Tensor) -> Result<()> {
        let Some((dtype, shape)) = self.describe_key(key) else {
            return Err(Error::not_found("checkpoint key", key, self.checkpoint_keys()?));
        };
        if (dtype, &shape) != (value.dtype(), &value.shape()) {
            bail!(
                Invalid,
                "'{key}' is {dtype} {shape}, and the value is {} {}",
                value.dtype(),
                value.shape()
            );
        }
        self.write_slot(Slot::whole(key), value);
        Ok(())
    }

    pub(super) fn write_slot(&mut self, Slot { key, slice }: Slot, value: Tensor) {
        let patches = Arc::make_mut(&mut self.model).patches.entry(key).or_default();
        patches.retain(|patch| !slice.is_empty() && patch.0 != slice);
        patches.push((slice, value));
    }

    pub(super) fn has_key(&self, key: &str) -> bool {
        self.model.patches.contains_key(key) || self.describe_key(key).is_some()
    }
}
