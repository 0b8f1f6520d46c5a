//! Giving a graph the ops and records that restore all its values.

use bytes::Bytes;
use prost::Message;

use super::{Slot, meta_graph::BYTES_LIST, schema::field};
use crate::{
    Result, bail,
    graph::{AttrValue, Attrs, Graph, Link, NodeId, NodeSet, Output, record::Record},
    proto::{SaverDef, VariableDef, saver_def::CheckpointFormatVersion},
    tensor::{DType, Tensor},
};

const VARIABLES: &str = "variables";

/// A node, with the slot and dtype of each tensor that it is restored from.
struct Saveable {
    node: NodeId,
    parts: Vec<(Slot, DType)>,
}

impl Graph {
    /// Adds a saver, or adds to it, if a node has a value that it does not restore. Variables that
    /// it adds go into the `variables` collection too; with `lists_all`, so do the others.
    pub(super) fn complete_saver(&mut self, lists_all: bool) -> Result<()> {
        if self.model.origin.is_some() && self.is_as_read() && self.model.patches.is_empty() {
            return Ok(());
        }
        let restored: NodeSet = self.saver_restorations()?.into_iter().map(|(id, _)| id).collect();
        let mut saveables = Vec::new();
        for node in self.restored_nodes()? {
            let Ok(stored) = self.stored_slots(node) else {
                if self.links()?.opaque.contains_key(&node) && !restored.contains(node) {
                    bail!(
                        Invalid,
                        "only the model's own saver can restore {}, and it is gone",
                        self.main.describe(node)
                    );
                }
                continue;
            };
            let is_edited = !matches!(self.main.head(node).record, Record::Stored(_));
            if is_edited || !restored.contains(node) {
                self.stored_value(node)?;
            }
            let part = |slot: &Slot| {
                let described = self.describe_key(&slot.key).map(|(dtype, _)| dtype);
                (slot.clone(), described.or(self.main.variable_type(node).0).unwrap_or(DType::INVALID))
            };
            saveables.push(Saveable { node, parts: stored.parts().into_iter().map(part).collect() });
        }
        let lacking: Vec<_> = saveables.iter().filter(|saveable| !restored.contains(saveable.node)).collect();
        if !lacking.is_empty() {
            self.put_saver(&saveables, &lacking)?;
        }
        let listed =
            saveables.iter().map(|saveable| saveable.node).filter(|&id| lists_all || !restored.contains(id));
        self.list_variables(listed.collect())
    }

    /// The new saver saves `all`. It restores `lacking`, and whatever the old one did.
    fn put_saver(&mut self, all: &[Saveable], lacking: &[&Saveable]) -> Result<()> {
        let old = self.saver();
        let filename = match old {
            Some((filename, _)) => filename,
            None => {
                let attrs = Attrs::default()
                    .with("dtype", DType::STRING)?
                    .with("shape", crate::tensor::Shape::from(vec![]))?;
                let default = self.push_strings("save/default_filename", Vec::new(), ["model"])?;
                self.push_helper("save/filename", "PlaceholderWithDefault", attrs, [default]).output(0)
            }
        };

        let restore = self.push_transfer("RestoreV2", filename, lacking, Vec::new())?;
        let (mut steps, mut ports) = (Vec::from_iter(old.map(|(_, op)| Link::Control(op))), 0..);
        for Saveable { node, parts } in lacking {
            let (op, keys) = match (self.main.op(*node), parts.len()) {
                ("VarHandleOp", _) => ("AssignVariableOp".to_owned(), &["dtype"][..]),
                (_, 1) => ("Assign".to_owned(), &["T"][..]),
                _ => (self.table_op(*node, "LookupTableImport"), &["Tin", "Tout"][..]),
            };
            let values = ports.by_ref().take(parts.len()).map(|port| Link::Data(restore.output(port)));
            let inputs = std::iter::once(Link::Data(node.output(0))).chain(values);
            let mut attrs = typed(keys, parts)?;
            if op == "Assign" {
                attrs.set("validate_shape", false.into())?;
            }
            let name = format!("{}/restore", self.main.name(*node));
            steps.push(Link::Control(self.push_helper(&name, &op, attrs, inputs)));
        }
        let restore_all = self.push_helper("save/restore_all", "NoOp", Attrs::default(), steps);

        let mut values = Vec::new();
        for Saveable { node, parts } in all {
            let reader = if let [(_, dtype)] = parts[..] {
                self.push_read(*node, dtype)?
            } else {
                let (name, op) =
                    (format!("{}/export", self.main.name(*node)), self.table_op(*node, "LookupTableExport"));
                self.push_helper(
                    &name,
                    &op,
                    typed(&["Tkeys", "Tvalues"], parts)?,
                    [Link::Data(node.output(0))],
                )
            };
            values.extend((0..parts.len() as u32).map(|port| Link::Data(reader.output(port))));
        }
        let save = self.push_transfer("SaveV2", filename, &Vec::from_iter(all), values)?;
        let inputs = [Link::Data(filename), Link::Control(save)];
        let saved =
            self.push_helper("save/saved", "Identity", Attrs::default().with("T", DType::STRING)?, inputs);

        let saver = SaverDef {
            filename_tensor_name: self.main.tensor_name(filename),
            save_tensor_name: self.main.tensor_name(saved.output(0)),
            restore_op_name: self.main.name(restore_all).to_owned(),
            max_to_keep: 5,
            keep_checkpoint_every_n_hours: 10000.0,
            version: CheckpointFormatVersion::V2.into(),
            sharded: false,
        };
        self.remove_records(|record| record.number == field::SAVER);
        self.push_record(field::SAVER, saver.encode_to_vec().into());
        Ok(())
    }

    /// Without these records, `tf.saved_model.load` never frees the variables and cannot save them
    /// again. An object graph has its own.
    fn list_variables(&mut self, mut ids: Vec<NodeId>) -> Result<()> {
        let Some((_, restore)) = self.saver().filter(|_| !self.has_object_graph()) else { return Ok(()) };
        let listed: NodeSet = self.collection_nodes(VARIABLES).into_iter().collect();
        ids.retain(|&id| self.main.is_variable(id) && !listed.contains(id));
        let mut records = Vec::new();
        for id in ids {
            let read = self.push_read(id, self.main.variable_type(id).0.unwrap_or(DType::INVALID))?;
            let record = VariableDef {
                variable_name: self.main.tensor_name(id.output(0)),
                initializer_name: self.main.name(restore).to_owned(),
                snapshot_name: self.main.tensor_name(read.output(0)),
                is_resource: self.main.op(id) == "VarHandleOp",
                ..VariableDef::default()
            };
            records.push(record.encode_to_vec());
        }
        if !records.is_empty() {
            self.extend_collection(VARIABLES, BYTES_LIST, &records);
        }
        Ok(())
    }

    /// A `RestoreV2` or a `SaveV2`.
    fn push_transfer(
        &mut self,
        op: &str,
        filename: Output,
        saveables: &[&Saveable],
        values: Vec<Link>,
    ) -> Result<NodeId> {
        let parts = || saveables.iter().flat_map(|saveable| &saveable.parts);
        let (name, dims) = (format!("save/{op}"), vec![parts().count() as i64]);
        let keys =
            self.push_strings(&format!("{name}/tensor_names"), dims.clone(), parts().map(|p| &*p.0.key))?;
        let slices =
            self.push_strings(&format!("{name}/shape_and_slices"), dims, parts().map(|p| &*p.0.slice))?;
        let attrs = Attrs::default().with("dtypes", AttrValue::list(parts().map(|part| part.1)))?;
        Ok(self.push_helper(&name, op, attrs, [Link::Data(filename), keys, slices].into_iter().chain(values)))
    }

    fn push_strings<'a>(
        &mut self,
        name: &str,
        dims: Vec<i64>,
        items: impl IntoIterator<Item = &'a str>,
    ) -> Result<Link> {
        let value =
            Tensor::from_strings(dims, items.into_iter().map(|s| Bytes::from(s.to_owned())).collect())?;
        let attrs = Attrs::default().with("dtype", DType::STRING)?.with("value", value)?;
        Ok(Link::Data(self.push_helper(name, "Const", attrs, []).output(0)))
    }

    fn push_read(&mut self, variable: NodeId, dtype: DType) -> Result<NodeId> {
        let (op, key) = if self.main.op(variable) == "VarHandleOp" {
            ("ReadVariableOp", "dtype")
        } else {
            ("Identity", "T")
        };
        let name = format!("{}/read", self.main.name(variable));
        Ok(self.push_helper(&name, op, Attrs::default().with(key, dtype)?, [Link::Data(variable.output(0))]))
    }

    /// The version of `op` that takes this table's kind of handle.
    fn table_op(&self, table: NodeId, op: &str) -> String {
        let is_ref = self.main.dtype(table.output(0)).is_some_and(DType::is_ref);
        format!("{op}{}", if is_ref { "" } else { "V2" })
    }
}

fn typed(keys: &[&str], parts: &[(Slot, DType)]) -> Result<Attrs> {
    keys.iter().zip(parts).try_fold(Attrs::default(), |attrs, (key, part)| attrs.with(key, part.1))
}
