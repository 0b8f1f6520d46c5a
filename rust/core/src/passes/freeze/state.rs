//! Variables whose writes matter: forwarded, threaded through as inputs and outputs, or kept.

use hashbrown::HashMap;

use super::{
    Freezer, State,
    calls::digest,
    enumerate,
    flow::{ANONYMOUS, Access, Calls, Kind, Resource, Site, kind_of, shared_identity},
    reads::{Initial, Retyper},
};
use crate::{
    Result, bail, error,
    graph::{Attrs, Body, CallKind, EdgeId, Flow, Graph, Link, NodeId, NodeSet, Output, Role, Scope},
    passes::pin::constant_value,
    tensor::{DType, Tensor},
};

/// The op that computes what a write leaves in the variable from the old value and the operand.
fn update_op(write: &str) -> Option<&'static str> {
    Some(match write.trim_end_matches("VariableOp") {
        "Assign" => "Identity",
        "AssignAdd" => "AddV2",
        "AssignSub" => "Sub",
        _ => return None,
    })
}

impl Freezer<'_> {
    pub(super) fn convert_state(&mut self, resources: &[Resource]) -> Result<()> {
        let (mut refused, mut variables) = (Vec::new(), Vec::new());
        for resource in resources {
            let (kind, write) = (resource.kind(&self.graph), self.changes(resource).next());
            let is_scratch =
                kind == Kind::Variable && !self.is_spared(resource) && !self.sees_old_value(resource)?;
            let is_allowed = match self.options.state {
                _ if is_scratch || self.is_spared(resource) => true,
                State::Refuse => false,
                State::Io => kind == Kind::Variable,
                State::Keep => !resource.writes().any(|write| self.initializers.contains(&write.site())),
            };
            match (kind, write) {
                (Kind::Other, _) => self.check_self_contained(resource)?,
                (_, Some(write)) if !is_allowed => {
                    let (scope, source) = resource.sources[0];
                    let (name, writer) = (
                        self.graph.body(scope)?.name(source.node),
                        self.graph.body(write.scope)?.describe(write.node),
                    );
                    refused.push(format!(
                        "{} '{name}' is written by {writer}",
                        if kind == Kind::Table { "table" } else { "variable" }
                    ));
                }
                (Kind::Variable, _) => variables.push((resource, is_scratch)),
                (Kind::Table, _) => {}
            }
        }
        if !refused.is_empty() {
            return self.refuse_state(refused);
        }
        let mut retyper = Retyper::new(&self.graph)?;
        // Threading a value only adds edges that agree with this order, so one serves all variables.
        let order = if variables.is_empty() { Vec::new() } else { self.graph.main().topological_order()? };
        let positions = order.into_iter().zip(0..).collect();
        for (resource, is_scratch) in variables {
            if !is_scratch && (self.options.state == State::Keep || self.is_spared(resource)) {
                self.keep(resource)?;
            } else {
                self.localise(resource, is_scratch, &positions, &mut retyper)?;
            }
        }
        retyper.finish(&mut self.graph)
    }

    fn refuse_state(&self, refused: Vec<String>) -> Result<()> {
        let ways_out = match self.options.state {
            State::Refuse => {
                "pass state=\"io\" to make it an extra input and output, or state=\"keep\" to keep it in the graph"
            }
            State::Io => "a table cannot be an input and output, so pass state=\"keep\"",
            State::Keep => "a table that the init op fills cannot also keep changes",
        };
        bail!(
            Invalid,
            "the outputs depend on state that each call changes: {}; {ways_out}; if an input such as 'training' turns the writes off, pin it with set=",
            enumerate(refused)
        )
    }

    /// Whether anything may see what the variable held before the call.
    fn sees_old_value(&self, resource: &Resource) -> Result<bool> {
        if resource.sources.len() > 1 || resource.writes().next().is_none() {
            return Ok(true);
        }
        let calls = Calls::of(&self.graph)?;
        let mut covered: HashMap<Scope, NodeSet> = HashMap::new();
        let mut exposed: Vec<Site> = Vec::new();
        for access in &resource.accesses {
            let body = self.graph.body(access.scope)?;
            if access.writes && update_op(body.op(access.node)) == Some("Identity") {
                mark_after(body, access.node, covered.entry(access.scope).or_default());
            } else {
                exposed.extend(readers(body, access).into_iter().map(|edge| (access.scope, body.user(edge))));
            }
        }
        // What no assignment in its own body comes before counts as its callers' read.
        let mut seen = hashbrown::HashSet::new();
        while let Some((scope, id)) = exposed.pop() {
            if !covered.get(&scope).is_some_and(|after| after.contains(id)) && seen.insert(scope) {
                exposed.extend(calls.of_function(scope).map(|(site, _)| site));
            }
        }
        Ok(seen.contains(&Scope::Main))
    }

    /// Makes the variable last for one call only, starting from a new input unless it is scratch.
    fn localise(
        &mut self,
        resource: &Resource,
        is_scratch: bool,
        positions: &HashMap<NodeId, usize>,
        retyper: &mut Retyper,
    ) -> Result<()> {
        let (scope, handle) = resource.sources[0];
        let body = self.graph.body(scope)?;
        if resource.sources.len() > 1 || scope != Scope::Main {
            bail!(
                Invalid,
                "{} is written, and has several handles or is made in a function; pass state=\"keep\"",
                body.describe(handle.node)
            );
        }
        let (name, (dtype, shape)) = (body.name(handle.node).to_owned(), self.value_type(resource)?);
        let first = if is_scratch {
            self.notes.push(format!(
                "'{name}' no longer outlives a call, as it is always written before it is read"
            ));
            None
        } else {
            let value =
                self.initial(resource, (scope, handle.node))?.into_tensor(&self.graph, handle.node)?;
            let (key, input) = self.add_state_input(&name, dtype, shape.clone())?;
            self.initial_state.push((key.clone(), value));
            Some((key, input))
        };
        self.graph.main_mut().unlink_where(handle.node, |link| link.data().is_some());
        let input = first.as_ref().map(|&(_, input)| input);
        let last = if self.can_thread(resource)? {
            let last = thread(self.graph.main_mut(), resource, input, dtype, positions)?;
            self.disarmed.extend(resource.writes().map(Access::site));
            self.read_values(resource, dtype, &shape, retyper)?;
            last
        } else {
            self.make_private(resource, input, dtype)?
        };
        first.map_or(Ok(()), |(key, _)| self.add_state_output(&key, last))
    }

    /// Whether the writes are plain, top-level and unconditional, and each reader takes the value at
    /// one moment. Then they can become arithmetic.
    fn can_thread(&mut self, resource: &Resource) -> Result<bool> {
        let writes: Vec<_> = resource.writes().collect();
        let main = self.graph.main_mut();
        let is_plain =
            |write: &&Access| write.scope == Scope::Main && update_op(main.op(write.node)).is_some();
        if !writes.iter().all(is_plain) || writes.iter().any(|write| main.is_in_control_flow(write.node)) {
            return Ok(false);
        }
        let is_direct = |&(scope, tensor): &(Scope, Output)| {
            scope != Scope::Main
                || matches!(main.op(tensor.node), "Identity" | "RefIdentity")
                || writes.iter().any(|write| write.node == tensor.node)
                || !main.uses(tensor.node).any(|edge| main.link(edge) == Link::Data(tensor))
        };
        // A dataset reads its captures when it is iterated, not when it is made.
        let is_prompt = |&(scope, edge): &(Scope, EdgeId)| {
            scope != Scope::Main
                || main.call_kind(main.user(edge)) != CallKind::Other
                || main.function_attrs(main.user(edge)).is_empty()
        };
        Ok(resource.carriers.iter().all(is_direct) && resource.passes.iter().all(is_prompt))
    }

    /// The fallback for any other writes: a variable that each run makes anew. Returns its last value.
    fn make_private(&mut self, resource: &Resource, input: Option<Output>, dtype: DType) -> Result<Output> {
        let (calls, id) = (Calls::of(&self.graph)?, resource.sources[0].1.node);
        let mut finishers: Vec<_> = resource.accesses.iter().map(Access::site).collect();
        while let Some(index) = finishers.iter().position(|site| site.0 != Scope::Main) {
            let (scope, _) = finishers[index];
            finishers.retain(|site| site.0 != scope);
            finishers.extend(calls.of_function(scope).map(|(site, _)| site).filter(|site| site.0 != scope));
        }
        let main = self.graph.main_mut();
        let finishers = leave_control_flow(main, finishers.into_iter().map(|site| site.1).collect());
        let (is_ref, name, uses) =
            (main.op(id) != "VarHandleOp", main.name(id).to_owned(), main.tensor_uses(id.output(0)));
        let (dtype_attr, shape) = (Attrs::default().with("dtype", dtype)?, main.variable_type(id).1);
        let attrs = dtype_attr.clone().with("shape", shape)?;
        if is_ref {
            main.become_op(id, "TemporaryVariable", attrs.with("var_name", &*name)?);
        } else {
            main.put_attrs(id, attrs.with("shared_name", ANONYMOUS)?);
        }
        if let Some(input) = input {
            let assign = main.push_assign(id, id.output(0), input, dtype)?;
            let ready = main.push_after(id.output(0), &[assign])?;
            uses.into_iter().for_each(|edge| main.relink(edge, Link::Data(ready)));
        }
        let last = match is_ref {
            true => main.push_helper(
                id,
                "last",
                "DestroyTemporaryVariable",
                Attrs::default().with("T", dtype)?.with("var_name", name)?,
                &[id.output(0)],
            ),
            false => main.push_helper(id, "last", "ReadVariableOp", dtype_attr, &[id.output(0)]),
        };
        finishers.into_iter().for_each(|finisher| main.ensure_control(last, finisher));
        Ok(last.output(0))
    }

    /// Has the first call assign the variable's initial value before anything else touches it.
    fn keep(&mut self, resource: &Resource) -> Result<()> {
        let (dtype, _) = self.value_type(resource)?;
        for site @ (scope, id) in resource.source_sites() {
            let initial = match self.initial(resource, site) {
                // The user means to restore it.
                Err(_) if self.is_spared(resource) && self.model.checkpoint().is_ok_and(|c| c.is_none()) => {
                    continue;
                }
                initial => initial?,
            };
            let body = self.graph.body_mut(scope)?;
            let (handle, uses, is_ref) =
                (id.output(0), body.tensor_uses(id.output(0)), body.op(id) != "VarHandleOp");
            body.unlink_where(id, |link| link.data().is_some());
            let value = match initial {
                Initial::Stored(value) => body.push_value(id, "initial_value", value)?,
                Initial::Computed(tensor) if scope == Scope::Main => tensor,
                Initial::Computed(_) => {
                    bail!(Invalid, "{} looks up a variable that the init op sets", body.describe(id))
                }
            };
            let is_set = match is_ref {
                true => body.push_helper(
                    id,
                    "is_initialized",
                    "IsVariableInitialized",
                    Attrs::default().with("dtype", dtype)?,
                    &[handle],
                ),
                false => {
                    body.push_helper(id, "is_initialized", "VarIsInitializedOp", Attrs::default(), &[handle])
                }
            };
            let assign = body.push_assign(id, handle, value, dtype)?;
            let done = body.run_unless(id, assign, assign, is_set.output(0))?;
            let ready = body.push_after(handle, &[done])?;
            uses.into_iter().for_each(|edge| body.relink(edge, Link::Data(ready)));
        }
        Ok(())
    }

    /// Eager programs share resources by name, so those that stay get names of this graph's own.
    pub(super) fn name_kept_variables(&mut self) -> Result<()> {
        let mut named = Vec::new();
        for scope in self.graph.scopes() {
            let body = self.graph.body(scope)?;
            let sources = body.nodes().filter(|&id| kind_of(body, id) != Kind::Other);
            named.extend(sources.filter_map(|id| {
                Some((scope, id, String::from_utf8_lossy(shared_identity(body, id)?.2).into_owned()))
            }));
        }
        if !named.is_empty() {
            let hash = digest(&self.graph.encode()?)?;
            for (scope, id, name) in named {
                self.graph.body_mut(scope)?.put_attr(id, "shared_name", format!("{name}_{hash:016x}"))?;
            }
        }
        Ok(())
    }
}

impl Initial {
    /// The value itself, which the init op must have made from constants.
    fn into_tensor(self, graph: &Graph, variable: NodeId) -> Result<Tensor> {
        let value = match self {
            Self::Stored(value) => Some(value),
            Self::Computed(tensor) => constant_value(graph, tensor)?,
        };
        value.ok_or_else(|| {
            error!(
                Invalid,
                "the init op computes the first value of {}; pass state=\"keep\"",
                graph.main().describe(variable)
            )
        })
    }
}

/// The edges at which a read takes effect. An Identity of a ref shares the variable's buffer, so
/// its consumers see whatever has been written by the time that they run.
fn readers(body: &Body, access: &Access) -> Vec<EdgeId> {
    let is_ref =
        body.link(access.edge).data().and_then(|tensor| body.dtype(tensor)).is_some_and(DType::is_ref);
    let (mut found, mut stack) = (Vec::new(), vec![access.edge]);
    while let Some(edge) = stack.pop() {
        match body.user(edge) {
            id if is_ref && body.op(id) == "Identity" => stack.extend(body.tensor_uses(id.output(0))),
            _ => found.push(edge),
        }
    }
    found
}

/// Adds the nodes that only ever run after `id`, which a Merge does not promise.
fn mark_after(body: &Body, id: NodeId, after: &mut NodeSet) {
    let mut stack = vec![id];
    while let Some(id) = stack.pop() {
        let users = body.uses(id).filter(|&edge| body.link(edge).is_dependency()).map(|edge| body.user(edge));
        stack.extend(users.filter(|&user| body.flow(user) != Some(Flow::Merge) && after.insert(user)));
    }
}

/// Runs the accesses in one order that the graph allows, each on the value that the last write left.
/// Returns the final value.
fn thread(
    main: &mut Body,
    resource: &Resource,
    input: Option<Output>,
    dtype: DType,
    positions: &HashMap<NodeId, usize>,
) -> Result<Output> {
    let accesses = resource.accesses.iter().filter(|access| access.scope == Scope::Main);
    let is_call = |edge: &EdgeId| main.call_kind(main.user(*edge)) != CallKind::Other;
    let passes =
        resource.passes.iter().filter(|pass| pass.0 == Scope::Main).map(|pass| pass.1).filter(is_call);
    let mut steps: Vec<_> = accesses
        .flat_map(|a| readers(main, a).into_iter().map(|edge| (edge, a.writes)))
        .chain(passes.map(|e| (e, false)))
        .collect();
    // An output is read once its producer has run. A write reads its own operand first.
    let position = |edge: EdgeId| positions.get(&main.user(edge)).copied().unwrap_or(usize::MAX);
    steps.sort_by_key(|&(edge, writes)| (position(edge), writes, edge));

    let source = resource.sources[0].1;
    let mut current = input.unwrap_or(source);
    let mut own_values = NodeSet::default();
    for (edge, writes) in steps {
        let (id, old) = (main.user(edge), main.link(edge).node());
        // What an Assign gives back is the value that it left, and an Identity's waits still count.
        if main.role(id) != Role::Op && own_values.contains(old) {
            continue;
        }
        main.relink(edge, Link::Data(current));
        let is_bare = old == source.node || main.links(old).eq([Link::Data(source)]);
        if !is_bare && old != current.node && main.role(id) == Role::Op {
            main.ensure_control(id, old);
        }
        match update_op(main.op(id)).filter(|_| writes) {
            Some("Identity") => main.become_identity(id, 1, dtype)?,
            Some(op) => main.become_op(id, op, Attrs::default().with("T", dtype)?),
            None => continue,
        }
        own_values.insert(id);
        current = id.output(0);
    }
    // Only pass-throughs that something waits for can still take the variable's own node.
    match input {
        Some(input) => {
            main.push_link(source.node, Link::Data(input));
            main.become_identity(source.node, 0, dtype)?;
        }
        None => {
            main.become_constant(source.node, Tensor::zeros(dtype, &main.variable_type(source.node).1)?)?
        }
    }
    Ok(current)
}

/// For nodes in v1 loops and branches, the first nodes outside that follow them; the others as they are.
fn leave_control_flow(main: &mut Body, mut stack: Vec<NodeId>) -> Vec<NodeId> {
    let (mut found, mut seen) = (Vec::new(), NodeSet::default());
    while let Some(id) = stack.pop() {
        if !seen.insert(id) || main.role(id) != Role::Op {
            continue;
        }
        if main.flow(id) == Some(Flow::Switch) || main.is_inside(Link::Control(id)) {
            stack.extend(main.consumers(id, Link::is_dependency));
        } else {
            found.push(id);
        }
    }
    main.in_order(found)
}
