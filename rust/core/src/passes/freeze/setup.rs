//! What the model's init op does, tied to the resources that it does it for.
//!
//! The init op is inlined with the rest. A table's initializer then becomes a control input of its
//! users, and a variable's first value an input of the variable, so pruning keeps just what is needed.

use super::{
    Freezer,
    flow::{Access, Calls, Kind, Resource, Site, kind_of, resources},
    interface::hold,
    tables::is_initializer,
};
use crate::{
    Error, Result, bail, error,
    graph::{Body, Graph, Link, NodeId, NodeSet, Role, Scope},
    ops::builtin,
    tensor::{DType, Tensor},
};

/// The entries that keep the set-up from being pruned meanwhile.
pub struct Held {
    steps: Vec<NodeId>,
    /// On the handles that calls create, each with the model's node for it.
    handles: Vec<(NodeId, NodeId)>,
}

impl Freezer<'_> {
    pub(super) fn hold_setup(&mut self) -> Result<Held> {
        let (model, main) = (self.model, self.graph.main_mut());
        for asset in model.assets()? {
            main.become_constant(
                asset.tensor.node,
                Tensor::from_strings(Vec::new(), vec![asset.name.clone().into()])?,
            )?;
            self.assets.insert(asset.tensor.node, (asset.name, asset.path));
        }
        let mut steps = model.init_ops();
        if steps.is_empty() {
            // A bare graph does not say what to run first, but a static table has only one way to be filled.
            let fills_table = |&id: &NodeId| {
                is_initializer(main.op(id))
                    && main.input(id, 0).is_some_and(|t| main.op(t.node).starts_with("HashTable"))
            };
            steps = main.nodes().filter(fills_table).collect();
        }
        let mut hold = |role, link| hold(main, role, "the model's set-up", link);
        let steps = steps.into_iter().map(|id| hold(Role::ControlReturn, Link::Control(id))).collect();
        let restored =
            if model.checkpoint().is_ok_and(|c| c.is_some()) { model.restored_nodes()? } else { Vec::new() };
        let created = restored.into_iter().filter(|&id| !model.callees(model.main(), id).is_empty());
        Ok(Held {
            steps,
            handles: created.map(|id| (hold(Role::Return, Link::Data(id.output(0))), id)).collect(),
        })
    }

    pub(super) fn attach_setup(&mut self, held: Held) -> Result<()> {
        let main = self.graph.main_mut();
        let origin = |entry: NodeId| {
            let behind = |&id: &NodeId| {
                main.input(id, 0).filter(|_| main.op(id) == "Identity").map(|input| input.node)
            };
            std::iter::successors(main.input(entry, 0).map(|handle| handle.node), behind).last()
        };
        self.restored_as.extend(held.handles.iter().filter_map(|&(entry, id)| Some((origin(entry)?, id))));
        let steps: Vec<_> = held.steps.iter().flat_map(|&entry| main.control_inputs(entry)).collect();
        main.discard(
            &held.steps.into_iter().chain(held.handles.iter().map(|held| held.0)).collect::<Vec<_>>(),
        );
        if steps.is_empty() {
            return Ok(());
        }
        let in_setup: NodeSet =
            main.ancestors(&steps, Link::is_dependency).into_iter().chain(steps).collect();
        let entries: Vec<_> = main.entries().filter(|&id| main.role(id) != Role::Op).collect();
        let in_call: NodeSet = main.ancestors(&entries, Link::is_dependency).into_iter().collect();
        let is_setup = |id: NodeId| in_setup.contains(id) && !in_call.contains(id);
        self.block_unknown_setup(&in_call, is_setup);

        let calls = Calls::of(&self.graph)?;
        for resource in resources(&self.graph)? {
            let writes =
                resource.writes().filter_map(|&write| Some((write, top_level_node(&calls, write.site())?)));
            let writes: Vec<_> = writes.filter(|&(_, top)| is_setup(top)).collect();
            let attached = match resource.kind(&self.graph) {
                _ if writes.is_empty() => Ok(()),
                Kind::Table => self.attach_table(&resource, &writes),
                Kind::Variable => self.attach_variable(&resource, &writes),
                Kind::Other => Err(self.needs_setup(
                    resource.source_sites().next().unwrap_or(writes[0].0.site()),
                    writes[0].0.site(),
                )?),
            };
            if let Err(error) = attached {
                self.obstacles.extend(resource.main_sources().map(|id| (id, error.clone())));
            }
        }
        Ok(())
    }

    /// Without a signature, an op's outputs are not known to be handles.
    fn block_unknown_setup(&mut self, in_call: &NodeSet, is_setup: impl Fn(NodeId) -> bool) {
        let main = self.graph.main();
        for id in main.nodes().filter(|&id| in_call.contains(id) && main.signature(id).is_none()) {
            let step =
                main.consumers(id, |link| link.data().is_some()).into_iter().find(|&user| is_setup(user));
            if let Some(Ok(error)) = step.map(|step| self.needs_setup((Scope::Main, id), (Scope::Main, step)))
            {
                self.obstacles.insert(id, error);
            }
        }
    }

    fn needs_setup(&self, source: Site, step: Site) -> Result<Error> {
        let (source, step) =
            (self.graph.body(source.0)?.describe(source.1), self.graph.body(step.0)?.describe(step.1));
        Ok(error!(
            Invalid,
            "{source} must be set up by {step} before the first call, which a frozen graph cannot do"
        ))
    }

    fn attach_table(&mut self, resource: &Resource, writes: &[(Access, NodeId)]) -> Result<()> {
        self.initializers.extend(writes.iter().map(|(write, _)| write.site()));
        let main = self.graph.main_mut();
        let steps = main.in_order(writes.iter().map(|&(_, top)| top).collect());
        let before: NodeSet =
            main.ancestors(&steps, Link::is_dependency).into_iter().chain(steps.iter().copied()).collect();
        let handles =
            resource.sources.iter().chain(&resource.carriers).filter(|value| value.0 == Scope::Main);
        for &(_, handle) in
            handles.filter(|&value| before.contains(value.1.node) || resource.sources.contains(value))
        {
            let mut uses = main.tensor_uses(handle);
            uses.retain(|&edge| !before.contains(main.user(edge)));
            if !uses.is_empty() {
                let ready = main.push_after(handle, &steps)?;
                uses.into_iter().for_each(|edge| main.relink(edge, Link::Data(ready)));
            }
        }
        Ok(())
    }

    fn attach_variable(&mut self, resource: &Resource, writes: &[(Access, NodeId)]) -> Result<()> {
        let (write, source) = (writes[0].0, resource.main_sources().next());
        let is_plain = |main: &mut Body| {
            matches!(main.op(write.node), "Assign" | "AssignVariableOp")
                && !main.is_in_control_flow(write.node)
        };
        let is_plain = writes.len() == 1 && write.scope == Scope::Main && is_plain(self.graph.main_mut());
        let main = self.graph.main();
        let value = is_plain.then(|| main.input(write.node, 1)).flatten();
        let behind = value
            .map(|value| [main.ancestors(&[value.node], Link::is_dependency), vec![value.node]].concat());
        let behind = behind.filter(|behind| resource.main_sources().all(|own| !behind.contains(&own)));
        let is_drawn = |&id: &NodeId| {
            (main.op(id).contains("Random") || main.op(id) == "TruncatedNormal")
                && main.signature(id).is_some_and(|s| s.is_stateful)
        };
        let is_random = behind.as_ref().is_some_and(|behind| behind.iter().any(is_drawn));
        let has_value =
            |&source: &NodeId| !is_random || self.initial(resource, (Scope::Main, source)).is_ok();
        let (Some(source), Some(value)) = (source.filter(has_value), behind.and(value)) else {
            return Err(
                self.needs_setup(resource.source_sites().next().unwrap_or(write.site()), write.site())?
            );
        };
        let main = self.graph.main_mut();
        if is_random {
            // Every load would give other values, and the checkpoint's are the only ones on record.
            let note = format!(
                "took '{}' from the checkpoint, although the init op draws it anew at random",
                main.name(source)
            );
            self.remarks.push((source, note));
        } else {
            main.push_link(source, Link::Data(value));
        }
        main.become_identity(write.node, 1, main.variable_type(source).0.unwrap_or(DType::INVALID))?;
        self.disarmed.insert(write.site());
        Ok(())
    }

    /// Refuses a resource other than a variable or table, unless each run makes or fills it itself.
    pub(super) fn check_self_contained(&self, resource: &Resource) -> Result<()> {
        let op_at = |(scope, id): Site| self.graph.body(scope).map_or("", |body| body.op(id));
        let is_filled = resource.writes().map(|write| op_at(write.site())).any(|op| {
            ["MakeIterator", "Enqueue", "Create", "Init", "Insert", "Import"]
                .iter()
                .any(|verb| op.contains(verb))
        });
        for site @ (scope, id) in resource.source_sites() {
            let (body, op) = (self.graph.body(scope)?, op_at(site));
            let is_per_run = ["TensorArray", "Stack", "Anonymous", "Temporary", "Mutex", "Dummy"]
                .iter()
                .any(|start| op.starts_with(start));
            let is_restored = self
                .model_node(site)
                .is_some_and(|id| self.model.restored_nodes().is_ok_and(|all| all.contains(&id)));
            // A custom op that the init op does not touch carries what it needs in its attributes.
            let stands_alone = is_per_run || is_filled || body.is_variable(id) || builtin(op).is_none();
            if kind_of(body, id) != Kind::Other {
                bail!(
                    Invalid,
                    "the handle of {} is mixed with that of another kind of resource",
                    body.describe(id)
                );
            }
            if is_restored || !stands_alone {
                bail!(
                    Invalid,
                    "{} must be set up or restored from outside, which a frozen graph cannot do",
                    body.describe(id)
                );
            }
        }
        Ok(())
    }
}

/// Where a signature's call is fed a variable that nothing restores, as in the export of a sharded
/// one, feeds it what `tf.saved_model.load` does. `main` is a copy of the model's graph.
pub fn bind_captures(model: &Graph, main: &mut Body, signature: &str) -> Result<()> {
    let is_lost = |id| model.main().is_variable(id) && model.stored_slots(id).is_err();
    let Ok(Some(bound)) = model.signature_function(signature) else { return Ok(()) };
    for call in main.with_ops(&["StatefulPartitionedCall"]) {
        let edges = if model.callees(main, call) == [bound.function] {
            main.data_edges(call).to_vec()
        } else {
            Vec::new()
        };
        for (edge, capture) in edges.into_iter().rev().zip(bound.captures.iter().rev()) {
            if let Some(tensor) = capture.tensor.filter(|_| is_lost(main.link(edge).node())) {
                main.relink(edge, Link::Data(tensor));
                main.mark_stale_input(edge);
            }
        }
    }
    Ok(())
}

/// The top-level node that the site is, or that runs it.
fn top_level_node(calls: &Calls, site: Site) -> Option<NodeId> {
    let outward = |&(scope, _): &Site| {
        calls.sites.get(&scope.function()?)?.iter().copied().find(|caller| caller.0 != scope)
    };
    std::iter::successors(Some(site), outward)
        .take(calls.sites.len() + 1)
        .find(|site| site.0 == Scope::Main)
        .map(|site| site.1)
}
