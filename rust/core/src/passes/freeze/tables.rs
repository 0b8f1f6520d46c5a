//! Lookup tables that fill themselves and belong to one graph alone.

use super::{
    Freezer,
    flow::{Kind, Resource, Site},
};
use crate::{
    Result, bail,
    graph::{Attr, Attrs, Body, Link, NodeId, Output, Scope, Stored},
    tensor::{DType, Tensor},
};

/// Whether the op fills a table from nothing.
pub fn is_initializer(op: &str) -> bool {
    op.starts_with("InitializeTable") || op.starts_with("LookupTableImport")
}

impl Freezer<'_> {
    pub(super) fn embed_tables(&mut self) -> Result<()> {
        for resource in self
            .resources()?
            .iter()
            .filter(|resource| resource.kind(&self.graph) == Kind::Table)
            .collect::<Vec<_>>()
        {
            let is_filled = resource.writes().next().is_some();
            for site @ (scope, id) in resource.source_sites() {
                let body = self.graph.body(scope)?;
                if !body.op(id).starts_with("HashTable") {
                    self.fill_from_checkpoint(resource, site)?;
                } else if !is_filled {
                    bail!(Invalid, "{} has no initializer, so it cannot be frozen", body.describe(id));
                }
            }
            // Without a name a table belongs to its node, but several nodes can only meet by name.
            if let [(Scope::Main, handle)] = resource.sources[..] {
                let main = self.graph.main_mut();
                ["shared_name", "use_node_name_sharing"]
                    .iter()
                    .for_each(|key| _ = main.drop_attr(handle.node, key));
            }
        }
        Ok(())
    }

    fn fill_from_checkpoint(&mut self, resource: &Resource, site @ (scope, id): Site) -> Result<()> {
        let is_restored = |node: &NodeId| self.model.restored_nodes().is_ok_and(|all| all.contains(node));
        // A mutable table that nothing restores starts empty.
        let Some(node) = self.model_node(site).filter(is_restored) else { return Ok(()) };
        let Stored::Table { keys, values } = self.model.stored_value(node)? else {
            bail!(Format, "the checkpoint holds no table for {}", self.model.main().describe(node));
        };
        let body = self.graph.body_mut(scope)?;
        let is_dense = body.op(id).contains("Dense");
        if keys.element_count() == 0 {
            return Ok(());
        }
        let is_static = resource.writes().next().is_none()
            && !is_dense
            && values.dims().len() == 1
            && values.dtype() != DType::VARIANT;
        let (handle, uses) = (id.output(0), body.tensor_uses(id.output(0)));
        if is_static {
            let attrs =
                Attrs::default().with("key_dtype", keys.dtype())?.with("value_dtype", values.dtype())?;
            body.become_op(id, &versioned(body, "HashTable", handle), attrs);
        }
        let mut step = body.push_import(id, handle, keys, values)?;
        if !is_static {
            let parse = is_dense.then(|| body.hide_shape_of_keys(step)).transpose()?;
            // A mutable table would take the import again on every call.
            let size = body.push_helper(
                id,
                "size",
                &versioned(body, "LookupTableSize", handle),
                Attrs::default(),
                &[handle],
            );
            let attrs = Attrs::default().with("SrcT", DType::INT64)?.with("DstT", DType::BOOL)?;
            let is_filled = body.push_helper(id, "is_filled", "Cast", attrs, &[size.output(0)]);
            step = body.run_unless(id, parse.unwrap_or(step), step, is_filled.output(0))?;
        }
        let ready = body.push_after(handle, &[step])?;
        uses.into_iter().for_each(|edge| body.relink(edge, Link::Data(ready)));
        Ok(())
    }
}

/// The form of a table op that takes this handle.
fn versioned(body: &Body, op: &str, handle: Output) -> String {
    if body.dtype(handle) == Some(DType::RESOURCE) { format!("{op}V2") } else { op.to_owned() }
}

impl Body {
    fn push_import(&mut self, table: NodeId, handle: Output, keys: Tensor, values: Tensor) -> Result<NodeId> {
        let id = self.push_helper(table, "import", "", Attrs::default(), &[handle]);
        self.become_import(id, table, keys, values).map(|()| id)
    }

    /// Has `id`, whose only data input is a table's handle, fill the table. The constants go where `owner` is.
    pub(super) fn become_import(
        &mut self,
        id: NodeId,
        owner: NodeId,
        keys: Tensor,
        values: Tensor,
    ) -> Result<()> {
        let attrs = Attrs::default().with("Tin", keys.dtype())?.with("Tout", values.dtype())?;
        let op =
            self.input(id, 0).map(|handle| versioned(self, "LookupTableImport", handle)).unwrap_or_default();
        for (part, value) in [("keys", keys), ("values", values)] {
            let constant = self.push_value(owner, part, value)?;
            self.push_link(id, Link::Data(constant));
        }
        self.become_op(id, &op, attrs);
        Ok(())
    }

    /// A dense table takes its keys as a matrix, which shape inference only lets pass unseen. Returns
    /// the node that now gives them.
    fn hide_shape_of_keys(&mut self, import: NodeId) -> Result<NodeId> {
        let edge = self.input_edge(import, 1)?;
        let constant = self.link(edge).node();
        let keys = self.constant(constant)?.expect("the keys are a constant");
        self.become_constant(
            constant,
            Tensor::from_strings(Vec::new(), vec![keys.encode()?.to_vec()?.into()])?,
        )?;
        let attrs = Attrs::default().with("out_type", keys.dtype())?;
        let parse = self.push_helper(constant, "parse", "ParseTensor", attrs, &[constant.output(0)]);
        self.relink(edge, Link::Data(parse.output(0)));
        Ok(parse)
    }

    /// The dtypes of a table's keys and values.
    pub(super) fn table_dtypes(&self, id: NodeId) -> [DType; 2] {
        ["key_dtype", "value_dtype"]
            .map(|key| self.attr(id, key).and_then(Attr::dtype).unwrap_or(DType::INVALID))
    }
}
