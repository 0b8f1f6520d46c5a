//! Turning a variable's handle into its value, wherever the handle goes.

use std::collections::BTreeSet;

use super::{
    Freezer, enumerate,
    flow::{Access, Calls, Kind, Resource, Site, shared_identity},
    liveness::live_resources,
    tables::is_initializer,
};
use crate::{
    Error, Result, bail,
    graph::{
        Attr, AttrValue, Attrs, Body, Graph, Link, NodeId, OUTPUT_SHAPES, Output, READ_ONLY_INPUTS, Role,
        Scope,
    },
    tensor::{DType, Shape, Tensor},
};

/// What a variable holds before the first call.
#[derive(Clone)]
pub enum Initial {
    Stored(Tensor),
    /// What the model's init op assigns to it.
    Computed(Output),
}

impl Freezer<'_> {
    pub(super) fn is_spared(&self, resource: &Resource) -> bool {
        resource.main_sources().any(|id| self.options.spared.contains(id))
    }

    /// The first value of the variable that `site` creates or looks up.
    pub(super) fn initial(&self, resource: &Resource, site @ (scope, id): Site) -> Result<Initial> {
        let (main, body) = (self.graph.main(), self.graph.body(scope)?);
        let identity = shared_identity(body, id);
        // The set-up's value is tied to the variable as an input.
        let mut namesakes = resource
            .main_sources()
            .filter(|&other| site == (Scope::Main, other) || shared_identity(main, other) == identity);
        if let Some(tensor) = namesakes.find_map(|other| main.input(other, 0)) {
            return Ok(Initial::Computed(tensor));
        }
        let own = self.model_node(site).map(|id| self.model.variable_value(id));
        if let Some(Ok(value)) = own {
            return Ok(Initial::Stored(value));
        }
        let model = self.model.main();
        let mut namesakes = model
            .with_ops(&[body.op(id)])
            .into_iter()
            .filter(|&other| shared_identity(model, other) == identity);
        match (namesakes.find_map(|other| self.model.variable_value(other).ok()), own) {
            (Some(value), _) => Ok(Initial::Stored(value)),
            (None, Some(Err(error))) => Err(error),
            _ => bail!(NotFound, "{} has no value, as the model does not restore it", body.describe(id)),
        }
    }

    /// The model's own node for a source, which is what its checkpoint goes by.
    pub(super) fn model_node(&self, (scope, id): Site) -> Option<NodeId> {
        let is_original = id.index() < self.model.main().id_limit();
        self.restored_as.get(&id).copied().or(is_original.then_some(id)).filter(|_| scope == Scope::Main)
    }

    /// Makes constants of the variables that nothing writes to. Tells whether there were any.
    pub(super) fn freeze_read_only(&mut self, resources: &[Resource]) -> Result<bool> {
        let is_frozen = |r: &&Resource| {
            r.kind(&self.graph) == Kind::Variable && r.writes().next().is_none() && !self.is_spared(r)
        };
        let frozen: Vec<_> = resources.iter().filter(is_frozen).collect();
        let (mut retyper, mut all_initials, mut faults) =
            (Retyper::new(&self.graph)?, Vec::new(), Vec::new());
        for resource in &frozen {
            let initials = resource.source_sites().map(|site| self.initial(resource, site));
            initials
                .collect::<Result<Vec<_>>>()
                .map_or_else(|fault| faults.push(fault), |initials| all_initials.push(initials));
        }
        if let Some(first) = faults.first() {
            let mut messages: Vec<_> = faults.iter().map(Error::to_string).collect();
            messages.dedup();
            return Err(Error::new(first.kind(), enumerate(messages)));
        }
        for (resource, initials) in frozen.iter().zip(all_initials) {
            let (dtype, mut shape) = self.value_type(resource)?;
            if let [Initial::Stored(value)] = &initials[..] {
                shape = value.shape();
            }
            self.become_values(resource, initials, dtype)?;
            self.read_values(resource, dtype, &shape, &mut retyper)?;
        }
        retyper.finish(&mut self.graph)?;
        Ok(!frozen.is_empty())
    }

    fn become_values(&mut self, resource: &Resource, initials: Vec<Initial>, dtype: DType) -> Result<()> {
        let identity = |graph: &Graph, (scope, id): Site| {
            graph
                .body(scope)
                .ok()
                .and_then(|b| shared_identity(b, id).map(|i| (scope, i.1.to_vec(), i.2.to_vec())))
        };
        let identities: Vec<_> = resource.source_sites().map(|site| identity(&self.graph, site)).collect();
        for (index, ((scope, id), initial)) in resource.source_sites().zip(initials).enumerate() {
            // Several handles to one variable share its constant, so the weights are written once.
            let first = identities
                .iter()
                .position(|other| *other == identities[index])
                .filter(|&first| first < index);
            let body = self.graph.body_mut(scope)?;
            let is_free = body.control_inputs(id).next().is_none();
            let first = first
                .map(|first| resource.sources[first].1)
                .filter(|first| is_free && body.control_inputs(first.node).next().is_none());
            match first.map_or(initial, Initial::Computed) {
                Initial::Stored(value) => body.become_constant(id, value)?,
                Initial::Computed(_) if scope != Scope::Main && first.is_none() => {
                    bail!(
                        Invalid,
                        "{} looks up a variable that the init op sets, which cannot be frozen there",
                        body.describe(id)
                    )
                }
                Initial::Computed(tensor) => {
                    body.unlink_where(id, |link| link.data().is_some());
                    body.push_link(id, Link::Data(tensor));
                    body.become_identity(id, 0, dtype)?;
                }
            }
        }
        Ok(())
    }

    /// The dtype that the resource's variables all have, and their shape if they agree on one.
    pub(super) fn value_type(&self, resource: &Resource) -> Result<(DType, Shape)> {
        let (scope, id) = (resource.sources[0].0, resource.sources[0].1.node);
        let (dtype, mut shape) = self.graph.body(scope)?.variable_type(id);
        for (other_scope, other) in resource.source_sites().skip(1) {
            let (other_dtype, other_shape) = self.graph.body(other_scope)?.variable_type(other);
            if other_dtype != dtype {
                let (a, b) =
                    (self.graph.body(scope)?.describe(id), self.graph.body(other_scope)?.describe(other));
                bail!(Invalid, "one handle may be {a} or {b}, which have different dtypes");
            }
            shape = if other_shape == shape { shape } else { Shape::UNKNOWN };
        }
        Ok((dtype.unwrap_or(DType::INVALID), shape))
    }

    /// Has all that passes the handle on pass its value instead, and all reads take that value.
    pub(super) fn read_values(
        &mut self,
        resource: &Resource,
        dtype: DType,
        shape: &Shape,
        retyper: &mut Retyper,
    ) -> Result<()> {
        retyper.retype(&mut self.graph, resource, dtype, shape)?;
        for access in resource.accesses.iter().filter(|access| !access.writes) {
            if read_value(self.graph.body_mut(access.scope)?, access, dtype)? {
                self.disarmed.insert(access.site());
            }
        }
        Ok(())
    }

    /// Drops the writes to variables and tables whose values reach no output. Tells whether there were any.
    pub(super) fn drop_dead_writes(&mut self, resources: &[Resource]) -> Result<bool> {
        let is_candidate = |resource: &Resource| {
            resource.kind(&self.graph) != Kind::Other
                && !self.is_spared(resource)
                && self.changes(resource).next().is_some()
        };
        if !resources.iter().any(is_candidate) {
            return Ok(false);
        }
        let live = live_resources(&self.graph, resources)?;
        let dead: Vec<_> = resources
            .iter()
            .zip(live)
            .filter(|(r, is_live)| !is_live && is_candidate(r))
            .map(|(r, _)| r)
            .collect();
        for resource in &dead {
            let (scope, source) = resource.sources[0];
            self.notes.push(format!(
                "dropped the writes to '{}', as no output depends on it",
                self.graph.body(scope)?.name(source.node)
            ));
            for write in self.changes(resource).copied().collect::<Vec<_>>() {
                let body = self.graph.body_mut(write.scope)?;
                // It stays as a pass-through of the handle, which holds its place in any loop or branch.
                if let (true, Some(handle)) =
                    (self.disarmed.insert(write.site()), body.link(write.edge).data())
                {
                    let dtype = body.dtype(handle).unwrap_or(DType::RESOURCE);
                    body.become_identity(write.node, body.slot(write.edge), dtype)?;
                }
            }
        }
        Ok(!dead.is_empty())
    }

    /// The writes of a call, as opposed to those that set a table up.
    pub(super) fn changes<'r>(&'r self, resource: &'r Resource) -> impl Iterator<Item = &'r Access> + Clone {
        let is_set_up = |write: &Access| {
            let op = self.graph.body(write.scope).map_or("", |body| body.op(write.node));
            let is_static = |(scope, id): Site| {
                self.graph.body(scope).is_ok_and(|body| body.op(id).starts_with("HashTable"))
            };
            self.initializers.contains(&write.site())
                || is_initializer(op) && resource.source_sites().all(is_static)
        };
        resource.writes().filter(move |write| !is_set_up(write))
    }
}

/// Rewrites an op that read through the handle. Tells whether it was one.
fn read_value(body: &mut Body, &Access { node: id, edge, .. }: &Access, dtype: DType) -> Result<bool> {
    let carried = |body: &Body, keys: &[&str], mut attrs: Attrs| {
        keys.iter()
            .try_for_each(|key| body.attr_value(id, key)?.map_or(Ok(()), |value| attrs.set(key, value)))
            .map(|()| attrs)
    };
    let typed = |key| Attrs::default().with(key, dtype);
    let (op, attrs) = match body.op(id) {
        "ReadVariableOp" => ("Identity", carried(body, &[OUTPUT_SHAPES], typed("T")?)?),
        "DisableCopyOnRead" => ("Identity", typed("T")?),
        "VariableShape" => ("Shape", carried(body, &["out_type", OUTPUT_SHAPES], typed("T")?)?),
        "ResourceGatherNd" => (
            "GatherNd",
            carried(body, &["Tindices", "bad_indices_policy", OUTPUT_SHAPES], typed("Tparams")?)?,
        ),
        "ResourceGather" => {
            let name = body.unique_name(&format!("{}/axis", body.name(id)));
            let (axis, batch_dims) = (
                body.push_node(&name, "", "", Attrs::default()),
                body.attr(id, "batch_dims").and_then(Attr::int),
            );
            body.become_constant(axis, Tensor::scalar(batch_dims.unwrap_or(0) as i32))?;
            if let Some(indices) = body.input(id, 1).filter(|_| body.is_in_control_flow(id)) {
                body.wait_for_tensor(axis, indices)?;
            }
            body.push_link(id, Link::Data(axis.output(0)));
            (
                "GatherV2",
                carried(
                    body,
                    &["Tindices", "batch_dims", OUTPUT_SHAPES],
                    typed("Tparams")?.with("Taxis", DType::INT32)?,
                )?,
            )
        }
        "VarIsInitializedOp" | "IsVariableInitialized" => {
            if let Some(handle) = body.link(edge).data().filter(|_| body.is_in_control_flow(id)) {
                body.wait_for_tensor(id, handle)?;
            }
            return body.become_constant(id, Tensor::scalar(true)).map(|()| true);
        }
        _ if body.input_dtype(id, body.slot(edge)) == Some(DType::RESOURCE) => {
            bail!(
                Invalid,
                "{} reads a variable in a way that has no form for a constant; spare the variable",
                body.describe(id)
            )
        }
        _ => return Ok(false),
    };
    body.become_op(id, op, attrs);
    Ok(true)
}

/// Changes the dtypes of what passes handles on, and tells callers of it once, at the end.
pub struct Retyper {
    calls: Calls,
    changed: BTreeSet<Scope>,
}

impl Retyper {
    pub fn new(graph: &Graph) -> Result<Self> {
        Ok(Self { calls: Calls::of(graph)?, changed: BTreeSet::new() })
    }

    fn retype(&mut self, graph: &mut Graph, resource: &Resource, dtype: DType, shape: &Shape) -> Result<()> {
        let set = |position: usize, value: AttrValue| {
            move |items: &mut Vec<AttrValue>| {
                items.get_mut(position).into_iter().for_each(|item| *item = value.clone())
            }
        };
        for &(scope, tensor) in &resource.carriers {
            let (body, id, port) = (graph.body_mut(scope)?, tensor.node, tensor.port as usize);
            body.edit_list(id, OUTPUT_SHAPES, set(port, shape.clone().into()))?;
            body.drop_full_type(id);
            ["_handle_dtypes", "_handle_shapes"].iter().for_each(|key| _ = body.drop_attr(id, key));
            if body.role(id) == Role::Argument {
                body.put_declared_dtype(id, dtype);
                body.edit_input_shapes(set(body.argument_position(id)?, shape.clone().into()))?;
                self.changed.insert(scope);
            } else if self.calls.bindings.contains_key(&(scope, id)) {
                body.call_type_keys(id)
                    .map_or(Ok(()), |(_, key)| body.edit_list(id, key, set(port, dtype.into())))?;
                body.edit_list(id, "output_shapes", set(port, shape.clone().into()))?;
            } else if body.op(id) == "IdentityN" {
                body.edit_list(id, "T", set(port, dtype.into()))?;
            } else {
                let op = body.op(id).trim_start_matches("Ref").to_owned();
                body.put_op(id, &op);
                body.put_attr(id, "T", dtype)?;
            }
        }
        for &(scope, edge) in &resource.passes {
            let body = graph.body_mut(scope)?;
            let (id, slot) = (body.user(edge), body.slot(edge));
            if body.role(id) == Role::Return {
                body.put_declared_dtype(id, dtype);
                self.changed.insert(scope);
            }
            for binding in self
                .calls
                .bindings
                .get(&(scope, id))
                .into_iter()
                .flatten()
                .filter(|b| b.slots.contains(&slot))
            {
                binding.types_key.iter().try_for_each(|key| {
                    body.edit_list(id, key, set(slot - binding.slots.start, dtype.into()))
                })?;
                body.drop_attr(id, READ_ONLY_INPUTS);
            }
        }
        Ok(())
    }

    pub fn finish(self, graph: &mut Graph) -> Result<()> {
        for id in self.changed.into_iter().filter_map(Scope::function) {
            graph.publish_interface(id)?;
        }
        Ok(())
    }
}
