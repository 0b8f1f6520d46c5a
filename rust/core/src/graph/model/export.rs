//! Making an edited graph into a MetaGraph that TensorFlow's loaders run as it stands.

use std::cmp::Reverse;

use super::{
    meta_graph::{INIT_SIGNATURE, MAIN_OP, NODE_LIST},
    schema::field,
};
use crate::{
    Result, bail,
    graph::{Attrs, Cut, Graph, Link, NodeId, NodeSet},
    io::MESSAGE_LIMIT,
    tensor::DType,
};

const DEFAULT_TAG: &str = "serve";
const MOST_LISTED: usize = 8;
/// A smaller constant takes less room than the nodes that would restore it.
const SMALLEST_MOVED: usize = 1 << 12;

#[derive(Clone, Copy, Debug)]
pub struct ExportOptions {
    /// Leaves out the object graph instead of bringing it up to date.
    pub drops_object_graph: bool,
    /// From this size of the MetaGraph on, its largest constants become variables.
    pub size_limit: usize,
}

impl Default for ExportOptions {
    fn default() -> Self {
        // Loaders add attributes and nodes of their own before they serialize the graph again.
        Self { drops_object_graph: false, size_limit: MESSAGE_LIMIT - (16 << 20) }
    }
}

impl Graph {
    /// Runs `write` on the graph as a SavedModel needs it, and then undoes what that took.
    pub fn as_saved_model<T>(
        &mut self,
        options: ExportOptions,
        write: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        self.checkpoint()?;
        self.for_a_while(|graph| {
            graph.require_servable()?;
            let has_object_graph = graph.has_object_graph();
            if options.drops_object_graph {
                graph.drop_object_graph();
            }
            if !graph.is_as_read() && !graph.has_object_graph() {
                graph.move_init_op_to_collection();
            }
            if !graph.is_from_saved_model() {
                graph.name_tags_and_init_op();
            }
            graph.shed_constants(options.size_limit)?;
            graph.update_object_graph()?;
            graph.complete_saver(has_object_graph && options.drops_object_graph)?;
            graph.finish_edits()?;
            write(graph)
        })
    }

    /// Likewise for a `.meta` file, which only needs a saver for all values.
    pub fn as_meta_graph<T>(&mut self, write: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.for_a_while(|graph| graph.complete_saver(false).and_then(|()| write(graph)))
    }

    fn for_a_while<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.finish_edits()?;
        self.begin();
        let result = run(self);
        self.roll_back();
        result
    }

    pub fn is_from_saved_model(&self) -> bool {
        self.folder().is_some_and(|folder| folder.around.is_some())
    }

    /// Whether there are variables or saved values that a `GraphDef` alone would leave behind.
    pub fn has_saved_state(&self) -> Result<bool> {
        let has_values = self.model.checkpoint.is_some() || !self.model.patches.is_empty();
        let has_saver = self.records(field::SAVER).next().is_some();
        Ok(has_values && self.main.is_empty()
            || (has_values || has_saver)
                && !(self.variables().is_empty() && self.restored_nodes()?.is_empty()))
    }

    /// The keys that a saved checkpoint must hold; None for all, as a MetaGraph that was read may
    /// need any.
    pub fn needed_keys(&self) -> Result<Option<Vec<&str>>> {
        if self.model.origin.is_some() || self.main.is_empty() {
            return Ok(None);
        }
        let slots = self.restored_nodes()?.into_iter().filter_map(|id| self.stored_slots(id).ok());
        Ok(Some(slots.flat_map(|stored| stored.parts()).map(|slot| &*slot.key).collect()))
    }

    /// Refuses what is certain to fail once the model is loaded.
    fn require_servable(&self) -> Result<()> {
        let is_new = !self.is_from_saved_model();
        if is_new && self.model.signatures.is_empty() {
            bail!(
                Invalid,
                "a SavedModel needs a signature; set one first, as in \
                 graph.signatures['serving_default'] = tfedit.Signature(inputs, outputs)"
            );
        }
        let first_new = if is_new { 0 } else { self.model.read_count };
        let mut doubtful = self.variables();
        doubtful.retain(|&id| id.index() >= first_new && self.stored_slots(id).is_err());
        let mut lacking =
            if doubtful.is_empty() { Vec::new() } else { self.read_but_never_written(doubtful)? };
        if is_new {
            let restored = self.saver_restorations()?.into_iter().filter(|(_, stored)| stored.is_ok());
            lacking.extend(restored.map(|(id, _)| id).filter(|&id| self.stored_slots(id).is_err()));
        }
        if let lacking @ [first, ..] = &self.main.in_order(lacking)[..] {
            let names: Vec<_> =
                lacking.iter().take(MOST_LISTED).map(|&id| format!("'{}'", self.main.name(id))).collect();
            let cause = self.stored_slots(*first).err().map_or(String::new(), |error| format!(" ({error})"));
            bail!(
                Invalid,
                "the model needs {} variable(s) without a value: {}{}{cause}; load it with a checkpoint \
                 that has them, or set graph.variables[name]",
                lacking.len(),
                names.join(", "),
                if lacking.len() > MOST_LISTED { ", ..." } else { "" }
            );
        }
        Ok(())
    }

    /// Those of `variables` that a signature needs, and that neither it nor the init op can write.
    fn read_but_never_written(&self, mut variables: Vec<NodeId>) -> Result<Vec<NodeId>> {
        let (main, mut run) = (&self.main, NodeSet::default());
        for name in self.signature_names() {
            let def = self.signature_def(name)?;
            let inputs: Vec<_> =
                def.input_tensors().filter_map(|input| input.tensor.map(Cut::from)).collect();
            let outputs = def.output_tensors().filter_map(|output| output.tensor.map(Link::Data));
            let targets: Vec<_> = outputs.chain(self.init_ops().into_iter().map(Link::Control)).collect();
            main.subgraph(&targets, &inputs)?.nodes.into_iter().for_each(|id| _ = run.insert(id));
        }
        let only_reads = |edge| match main.op(main.user(edge)) {
            "ReadVariableOp" | "ResourceGather" | "ResourceGatherNd" => true,
            _ => main.input_dtype(main.user(edge), main.slot(edge)).is_some_and(|dtype| {
                !dtype.is_ref() && dtype != DType::RESOURCE && main.flow(main.user(edge)).is_none()
            }),
        };
        variables.retain(|&id| {
            let mut uses = main.tensor_uses(id.output(0)).into_iter();
            run.contains(id) && uses.all(|edge| !run.contains(main.user(edge)) || only_reads(edge))
        });
        Ok(variables)
    }

    /// Without an object graph, `tf.saved_model.load` takes the init op's entry among the signatures
    /// for a signature, and fails if it needs an asset.
    fn move_init_op_to_collection(&mut self) {
        let Some(op) = self.loader_init_op().filter(|_| !self.asset_defs().is_empty()) else { return };
        self.remove_records(|record| {
            matches!(
                (record.number, &*record.key()),
                (field::SIGNATURE, INIT_SIGNATURE) | (field::COLLECTION, MAIN_OP)
            )
        });
        self.extend_collection(MAIN_OP, NODE_LIST, &[self.main.name(op).to_owned()]);
    }

    fn name_tags_and_init_op(&mut self) {
        if self.tags().is_empty() {
            self.set_tags(vec![DEFAULT_TAG.into()]);
        }
        let initializers = self.init_ops();
        if self.loader_init_op().is_none() && !initializers.is_empty() {
            let op = self.push_helper(
                "init_all_tables",
                "NoOp",
                Attrs::default(),
                initializers.into_iter().map(Link::Control),
            );
            self.extend_collection(MAIN_OP, NODE_LIST, &[self.main.name(op).to_owned()]);
        }
    }

    /// Turns the largest top-level constants into reads of variables, if the MetaGraph is too large.
    /// It then goes down to half the limit, as TensorFlow holds several copies of it.
    fn shed_constants(&mut self, limit: usize) -> Result<()> {
        let around = self.folder().and_then(|folder| folder.around.as_ref());
        let around = around.map_or(0, |(_, spans)| spans.iter().map(|span| span.len as usize).sum());
        let mut size = self.encode_meta_graph()?.size() + around;
        if size < limit {
            return Ok(());
        }
        let objects = self.records(field::OBJECT_GRAPH).flat_map(|record| record.entries());
        let captured = objects.flat_map(|entry| self.main.links(entry)).map(Link::node);
        let initializing = if self.has_object_graph() { self.init_nodes() } else { Vec::new() };
        let fixed: NodeSet = captured.chain(initializing).collect();
        let mut constants = Vec::new();
        for id in self.main.with_ops(&["Const"]).into_iter().filter(|&id| !fixed.contains(id)) {
            let is_movable = |dtype: DType| dtype.item_size().is_some() || dtype == DType::STRING;
            let value = self
                .main
                .constant(id)?
                .filter(|v| v.stored_size() >= SMALLEST_MOVED && is_movable(v.dtype()));
            constants.extend(value.map(|value| (id, value)));
        }
        constants.retain(|&(id, _)| !self.main.is_in_loop(Link::Control(id)));
        constants.sort_by_key(|(_, value)| Reverse(value.stored_size()));
        for (id, value) in constants {
            if size < limit / 2 {
                break;
            }
            size -= value.stored_size();
            let (name, device) =
                (format!("{}/variable", self.main.name(id)), self.main.device(id).to_owned());
            let attrs = Attrs::default().with("dtype", value.dtype())?.with("shape", value.shape())?;
            let handle = self.push_helper(&name, "VarHandleOp", attrs, []);
            let main = self.main_mut();
            main.put_attr(handle, "shared_name", main.name(handle).to_owned())?;
            main.put_device(handle, &device);
            main.drop_attr(id, "value");
            main.put_op(id, "ReadVariableOp");
            main.push_link(id, Link::Data(handle.output(0)));
            self.set_variable_value(handle, value)?;
        }
        Ok(())
    }

    /// Adds a top-level node under a free name.
    pub(super) fn push_helper(
        &mut self,
        name: &str,
        op: &str,
        attrs: Attrs,
        links: impl IntoIterator<Item = Link>,
    ) -> NodeId {
        let main = self.main_mut();
        let name = crate::graph::functions::free_name(name, |name| main.find_entry(name).is_none());
        let id = main.push_node(&name, op, "", attrs);
        links.into_iter().for_each(|link| _ = main.push_link(id, link));
        id
    }
}
