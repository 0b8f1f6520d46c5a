//! Pinning inputs to constants, and removing the branches that can then never run.

use hashbrown::{HashMap, HashSet};

use super::{fold, inline};
use crate::{
    Result, bail,
    graph::{Attrs, Body, CallKind, Flow, FunctionId, Graph, Link, NodeId, NodeSet, Output, Role, Scope},
    tensor::{DType, Tensor},
};

/// How far back, and through how large a tensor, a predicate is worked out.
const DEEPEST: usize = 64;
const MOST_ELEMENTS: u64 = 64;

/// Makes each tensor a constant, takes it out of the signatures' inputs, and removes the dead
/// branches. Returns how many Ifs, Cases and Switches were decided.
pub fn pin(graph: &mut Graph, values: &[(Output, Tensor)]) -> Result<usize> {
    graph.atomically(|graph| {
        graph.settle()?;
        for name in graph.signature_names().map(str::to_owned).collect::<Vec<_>>() {
            let mut def = graph.signature_def(&name)?;
            let count = def.inputs.len();
            def.inputs.retain(|_, input| {
                !values.iter().any(|&(tensor, _)| input.tensors.iter().any(|t| t.tensor == Some(tensor)))
            });
            if def.inputs.len() != count {
                graph.set_signature(&name, def)?;
            }
        }
        values.iter().try_for_each(|(tensor, value)| pin_tensor(graph.main_mut(), *tensor, value.clone()))?;
        remove_dead_branches(graph)
    })
}

pub(super) fn pin_tensor(body: &mut Body, tensor: Output, value: Tensor) -> Result<()> {
    let (dtype, shape) =
        (body.dtype(tensor).map_or(value.dtype(), DType::base), body.shape(tensor).unwrap_or_default());
    if dtype != value.dtype() || !shape.is_compatible_with(&value.shape()) {
        let name = body.tensor_name(tensor);
        bail!(
            Invalid,
            "'{name}' is {dtype} {shape}, so it cannot be set to {} {}",
            value.dtype(),
            value.shape()
        );
    }
    if body.is_placeholder(tensor.node) {
        return body.become_constant(tensor.node, value);
    }
    let name = body.unique_name(&format!("{}/pinned", body.name(tensor.node)));
    let constant = body.add_const(value, Some(&name))?;
    body.replace_uses(tensor, constant.output(0), |_| true).map(drop)
}

impl Body {
    /// Makes the node a Const. Only its control and colocation edges stay.
    pub(super) fn become_constant(&mut self, id: NodeId, value: Tensor) -> Result<()> {
        self.unlink_where(id, |link| link.data().is_some());
        self.become_op(id, "Const", Attrs::default().with("dtype", value.dtype())?.with("value", value)?);
        Ok(())
    }

    /// Makes the node an Identity of its input at `slot`.
    pub(super) fn become_identity(&mut self, id: NodeId, slot: usize, dtype: DType) -> Result<()> {
        for edge in self.data_edges(id).to_vec().into_iter().enumerate().filter(|&(other, _)| other != slot) {
            self.unlink(edge.1);
        }
        let op = if dtype.is_ref() { "RefIdentity" } else { "Identity" };
        self.become_op(id, op, Attrs::default().with("T", dtype.base())?);
        Ok(())
    }

    pub(super) fn become_op(&mut self, id: NodeId, op: &str, attrs: Attrs) {
        self.put_op(id, op);
        self.put_attrs(id, attrs);
    }

    /// Has `user` run only when `tensor` is live, as it did while that was its input.
    pub(super) fn wait_for_tensor(&mut self, user: NodeId, tensor: Output) -> Result<()> {
        let anchor = self.control_anchor(tensor, user)?;
        self.ensure_control(user, anchor);
        Ok(())
    }
}

/// Decides every If, Case and Switch whose predicate is a constant, in all bodies that are in use.
pub fn remove_dead_branches(graph: &mut Graph) -> Result<usize> {
    let (unused, mut count) = (graph.unused_functions()?, 0);
    loop {
        let mut values = Values::new(graph, MOST_ELEMENTS);
        let mut decisions = Vec::new();
        for scope in std::iter::once(Scope::Main)
            .chain(graph.reachable_functions(&[Scope::Main])?.into_iter().map(Scope::from))
        {
            decisions
                .extend(Some((scope, values.decisions(scope)?)).filter(|(_, decided)| !decided.is_empty()));
        }
        if decisions.is_empty() {
            return Ok(count);
        }
        let mut new_calls = Vec::new();
        for (scope, decided) in decisions {
            count += decided.len();
            new_calls.push((scope, apply(graph.body_mut(scope)?, decided)?));
        }
        for (scope, calls) in new_calls.into_iter().filter(|(_, calls)| !calls.is_empty()) {
            // Inlining an outer branch may have left this function unused, and so removed it.
            if graph.body(scope).is_ok() {
                inline::inline(graph, &inline::Options { scope, calls: Some(calls), ..Default::default() })?;
            }
        }
        graph.remove_unused_functions(&Vec::from_iter(
            unused.iter().copied().filter(|&id| graph.function(id).is_ok()),
        ))?;
    }
}

struct Decision {
    id: NodeId,
    predicate: Output,
    choice: i64,
    /// Whether the predicate also carries an order or a frame, so that it must still be waited for.
    is_guarded: bool,
}

/// A tensor's value, and whether it came through a control edge or v1 control flow.
type Known = Option<(Tensor, bool)>;

struct Values<'a> {
    graph: &'a Graph,
    most_elements: u64,
    sites: Option<HashMap<FunctionId, Vec<(Scope, NodeId)>>>,
    known: HashMap<(Scope, Output), Known>,
}

/// The value of a top-level tensor, if it follows from constants alone.
pub(super) fn constant_value(graph: &Graph, tensor: Output) -> Result<Option<Tensor>> {
    Ok(Values::new(graph, u64::MAX).value(Scope::Main, tensor, 0)?.map(|(value, _)| value))
}

impl<'a> Values<'a> {
    fn new(graph: &'a Graph, most_elements: u64) -> Self {
        Self { graph, most_elements, sites: None, known: HashMap::new() }
    }

    fn decisions(&mut self, scope: Scope) -> Result<Vec<Decision>> {
        let (body, mut decided) = (self.graph.body(scope)?, Vec::new());
        for id in body.with_ops(&["Switch", "RefSwitch", "If", "StatelessIf", "Case", "StatelessCase"]) {
            let Some(predicate) = body.input(id, usize::from(body.flow(id).is_some())) else { continue };
            let Some((value, is_guarded)) =
                self.value(scope, predicate, 0)?.filter(|(value, _)| value.dims().is_empty())
            else {
                continue;
            };
            let number =
                value.values::<bool>().map(|flags| vec![i64::from(flags[0])]).or_else(|_| value.integers());
            decided.extend(number.ok().map(|number| Decision {
                id,
                predicate,
                choice: number[0],
                is_guarded,
            }));
        }
        Ok(decided)
    }

    fn value(&mut self, scope: Scope, tensor: Output, depth: usize) -> Result<Known> {
        if let Some(known) = self.known.get(&(scope, tensor)) {
            return Ok(known.clone());
        }
        // Holds the place while it is worked out, in case of a recursion.
        self.known.insert((scope, tensor), None);
        let value = if depth < DEEPEST { self.work_out(scope, tensor, depth + 1)? } else { None };
        let value = value.filter(|(value, _)| value.element_count() <= self.most_elements);
        self.known.insert((scope, tensor), value.clone());
        Ok(value)
    }

    fn work_out(&mut self, scope: Scope, tensor: Output, depth: usize) -> Result<Known> {
        let (body, id) = (self.graph.body(scope)?, tensor.node);
        let mut is_guarded = body.control_inputs(id).next().is_some();
        // A signature may feed any tensor.
        if body
            .uses(id)
            .any(|edge| body.role(body.user(edge)) == Role::Pin && body.link(edge) == Link::Data(tensor))
        {
            return Ok(None);
        }
        match (body.role(id), body.flow(id), body.input(id, 0)) {
            (Role::Argument, ..) => return self.argument(scope, body.argument_position(id)?, depth),
            (_, Some(Flow::Switch | Flow::Enter), Some(input)) => {
                return Ok(self.value(scope, input, depth)?.map(|(value, _)| (value, true)));
            }
            _ if body.is_constant(id) => return Ok(body.constant(id)?.map(|value| (value, is_guarded))),
            _ => {}
        }
        let mut inputs = Vec::new();
        for input in body.inputs(id) {
            let Some((value, is_input_guarded)) = self.value(scope, input, depth)? else { return Ok(None) };
            is_guarded |= is_input_guarded;
            inputs.push(value);
        }
        let output = fold::evaluate(body, id, &inputs)
            .and_then(|outputs| outputs.into_iter().nth(tensor.port as usize));
        Ok(output.map(|value| (value, is_guarded)))
    }

    /// The value that every call passes, if they agree.
    fn argument(&mut self, scope: Scope, position: usize, depth: usize) -> Result<Known> {
        let sites = self.sites.take().map_or_else(|| self.graph.call_sites(), Ok)?;
        let calls =
            scope.function().and_then(|id| self.sites.insert(sites).get(&id).cloned()).unwrap_or_default();
        let mut agreed: Option<Tensor> = None;
        for (caller, call) in calls {
            let body = self.graph.body(caller)?;
            let input = body
                .call_kind(call)
                .first_argument_slot()
                .and_then(|first| body.input(call, first + position));
            let stays = body.call_kind(call) != CallKind::Loop || self.is_invariant(body, call, position)?;
            let value =
                input.filter(|_| stays).map(|input| self.value(caller, input, depth)).transpose()?.flatten();
            match (value, &agreed) {
                (Some((value, _)), None) => agreed = Some(value),
                (Some((value, _)), Some(other)) if value.same_value(other)? => {}
                _ => return Ok(None),
            }
        }
        Ok(agreed.map(|value| (value, false)))
    }

    fn is_invariant(&self, body: &Body, call: NodeId, position: usize) -> Result<bool> {
        let name =
            body.function_attrs(call).into_iter().find(|(key, _)| *key == "body").unwrap_or_default().1.name;
        let function = self.graph.body(self.graph.get_function(&name)?)?;
        let interface = function.function_interface()?;
        let returned = interface.returns.get(position).and_then(|&id| function.input(id, 0));
        let behind = |tensor: &Output| {
            function.input(tensor.node, 0).filter(|_| function.op(tensor.node) == "Identity")
        };
        let origin = std::iter::successors(returned, behind).take(DEEPEST).last();
        Ok(origin.is_some_and(|origin| Some(&origin.node) == interface.arguments.get(position)))
    }
}

/// Returns the plain calls that Ifs and Cases have become.
fn apply(body: &mut Body, decisions: Vec<Decision>) -> Result<Vec<NodeId>> {
    let (switches, functional): (Vec<_>, Vec<_>) =
        decisions.into_iter().partition(|d| body.flow(d.id).is_some());
    for decision in &functional {
        let (id, mut branches) = (decision.id, body.function_attrs(decision.id));
        branches.retain(|(key, _)| !key.starts_with('_'));
        // An If's are sorted as else, then. A Case takes its last for any index out of range.
        let index = if body.op(id).ends_with("If") {
            Some(usize::from(decision.choice != 0))
        } else {
            decision.choice.try_into().ok()
        };
        let Some((_, branch)) = index.and_then(|index| branches.get(index)).or(branches.last()) else {
            bail!(Invalid, "{} has no branches", body.describe(id));
        };
        let mut attrs = Attrs::default().with("f", branch.clone())?;
        for key in ["Tin", "Tout"] {
            body.attr_value(id, key)?.map_or(Ok(()), |dtypes| attrs.set(key, dtypes))?;
        }
        body.unlink(body.data_edges(id)[0]);
        body.become_op(id, "StatefulPartitionedCall", attrs);
        if decision.is_guarded {
            body.wait_for_tensor(id, decision.predicate)?;
        }
    }
    cut_dead_nodes(body, &switches)?;
    Ok(functional.iter().map(|decision| decision.id).filter(|&id| body.exists(id)).collect())
}

/// Removes all that the untaken ports of the Switches lead to, up to the Merges that it ends in.
fn cut_dead_nodes(body: &mut Body, switches: &[Decision]) -> Result<()> {
    let dead_ports: HashSet<_> =
        switches.iter().map(|d| Link::Data(d.id.output(u32::from(d.choice == 0)))).collect();
    let mut stack: Vec<_> =
        switches.iter().flat_map(|d| body.uses_where(d.id, |link| dead_ports.contains(&link))).collect();
    let (mut dead, mut is_dead, mut merges) = (Vec::new(), NodeSet::default(), Vec::new());
    let is_dead_link =
        |is_dead: &NodeSet, link: Link| is_dead.contains(link.node()) || dead_ports.contains(&link);
    while let Some(edge) = stack.pop() {
        let id = body.user(edge);
        let has_live_input =
            || body.dependencies(id).any(|link| link.data().is_some() && !is_dead_link(&is_dead, link));
        if body.flow(id) == Some(Flow::Merge) && has_live_input() {
            merges.push(id);
        } else if body.role(id) != Role::Op {
            bail!(Invalid, "{} is in a branch that these values never take", body.describe(id));
        } else if is_dead.insert(id) {
            dead.push(id);
            stack.extend(body.uses_where(id, Link::is_dependency));
        }
    }
    for id in body.in_order(merges).into_iter().filter(|&id| !is_dead.contains(id)) {
        let live =
            body.inputs(id).enumerate().filter(|&(_, input)| !is_dead_link(&is_dead, Link::Data(input)));
        narrow_merge(body, id, &live.map(|(slot, _)| slot).collect::<Vec<_>>())?;
    }
    body.discard(&dead);
    for &Decision { id, predicate, choice, is_guarded } in switches.iter().filter(|d| !is_dead.contains(d.id))
    {
        // The predicate may itself have come from a Switch that is an Identity by now.
        let predicate = body.input(id, 1).unwrap_or(predicate);
        let dtype = body.dtype(id.output(0)).unwrap_or(DType::INVALID);
        body.redirect(id.output(u32::from(choice != 0)), id.output(0));
        body.become_identity(id, 0, dtype)?;
        if is_guarded {
            body.wait_for_tensor(id, predicate)?;
        }
    }
    Ok(())
}

fn narrow_merge(body: &mut Body, id: NodeId, live: &[usize]) -> Result<()> {
    let (index, dtype) = (id.output(1), body.dtype(id.output(0)).unwrap_or(DType::INVALID));
    let is_index_used = !body.tensor_uses(index).is_empty();
    if let [slot] = *live {
        if is_index_used {
            let name = body.unique_name(&format!("{}/index", body.name(id)));
            let constant = body.push_node(&name, "", "", Attrs::default());
            body.become_constant(constant, Tensor::scalar(slot as i32))?;
            body.redirect(index, constant.output(0));
            body.ensure_control(constant, id);
        }
        return body.become_identity(id, slot, dtype);
    }
    if is_index_used && live.iter().zip(0..).any(|(&slot, position)| slot != position) {
        bail!(Invalid, "{} would lose inputs, but the index of its input is used", body.describe(id));
    }
    let edges = body.data_edges(id).to_vec().into_iter().enumerate();
    edges.filter(|(slot, _)| !live.contains(slot)).for_each(|(_, edge)| body.unlink(edge));
    body.put_attr(id, "N", live.len() as i64)
}
