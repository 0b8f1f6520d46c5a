//! A function's body, prepared for being copied to its calls.

use super::is_plain_call;
use crate::{
    Result, bail,
    graph::{Attrs, Body, CallKind, Flow, Graph, Link, NodeId, NodeSet, OUTPUT_SHAPES, Output, Role},
    passes::effects::CallGraph,
    tensor::{DType, Shape},
};

/// Past this many steps, outputs are simply made to wait rather than searched for whether they do.
const SEARCH_BUDGET: usize = 50_000_000;

pub struct Template {
    pub body: Body,
    pub nodes: Vec<NodeId>,
    /// Each argument, with the shape that the body's recorded shapes assume of it.
    pub arguments: Vec<(NodeId, Option<Shape>)>,
    /// Each returned tensor, and whether it already comes after all of `effects`.
    pub results: Vec<(Output, bool)>,
    /// What every call must run.
    pub effects: Vec<NodeId>,
    /// The nodes that must wait for what the call does: those that follow no other, and stateful calls.
    pub roots: Vec<NodeId>,
    /// The plain calls, and whether each is in a v1 loop or branch of the body.
    pub calls: Vec<(NodeId, bool)>,
    pub is_stateful: bool,
}

impl Template {
    /// An error is the reason why the function cannot be inlined.
    pub fn new(graph: &Graph, calls: &CallGraph, function: &Body, bindings: &Attrs) -> Result<Self> {
        let mut body = if function.is_polymorphic() {
            function.instantiate(bindings)?
        } else {
            function.detached_copy()
        };
        if let Some(problem) = body.problems(false).first() {
            bail!(Invalid, "{problem}");
        }
        let interface = body.function_interface()?.clone();
        let mut effects: Vec<_> =
            interface.control_returns.iter().flat_map(|&id| body.control_inputs(id)).collect();
        body.discard(&interface.control_returns);
        if !body.has_control_flow() {
            effects.extend(strip_result_identities(&mut body, &interface.returns));
            effects = strip_no_ops(&mut body, effects);
        }
        let tensors: Vec<_> = interface.returns.iter().filter_map(|&id| body.input(id, 0)).collect();
        effects.extend(unordered_effects(graph, calls, &body, &effects, &tensors)?);
        let effects = body.in_order(effects);

        // TensorFlow may lower an If or While later, and then only a control edge keeps its effects.
        let needs_control: NodeSet =
            effects.iter().copied().filter(|&id| calls.calls_effect(graph, &body, id)).collect();
        let is_affordable = tensors.len().saturating_mul(body.len()) <= SEARCH_BUDGET;
        let follows = |tensor: Output| {
            effects.is_empty() || is_affordable && follows_all(&body, tensor, &effects, &needs_control)
        };
        let results = tensors.into_iter().map(|tensor| (tensor, follows(tensor))).collect();

        let nodes: Vec<_> = body.nodes().collect();
        for &id in &nodes {
            // A function may list too few shapes, which a graph may not.
            let last = body.output_count(id).unwrap_or(0).checked_sub(1);
            if body
                .attr(id, OUTPUT_SHAPES)
                .zip(last)
                .is_some_and(|(shapes, last)| shapes.shape_at(last).is_none())
            {
                body.drop_attr(id, OUTPUT_SHAPES);
            }
        }
        let is_root =
            |&id: &NodeId| body.dependencies(id).all(|link| body.role(link.node()) == Role::Argument);
        // Once inlined or lowered, a call's reads and writes no longer wait for its inputs.
        let could_overtake = |&id: &NodeId| {
            let takes_handle = || body.inputs(id).any(|input| body.dtype(input) == Some(DType::RESOURCE));
            body.call_kind(id) != CallKind::Other
                && (body.signature(id).is_some_and(|s| s.is_stateful) || takes_handle())
        };
        let roots = nodes.iter().copied().filter(|id| is_root(id) || could_overtake(id)).collect();
        let plain_calls: Vec<_> = nodes.iter().copied().filter(|&id| is_plain_call(&body, id)).collect();
        Ok(Self {
            calls: plain_calls.into_iter().map(|id| (id, body.is_in_control_flow(id))).collect(),
            arguments: interface.arguments.iter().copied().zip(body.input_shapes()?).collect(),
            is_stateful: body.has_stateful_nodes(),
            body,
            nodes,
            results,
            effects,
            roots,
        })
    }

    /// Whether the call has one input for each argument, and no use of an output that is not there.
    pub fn fits(&self, body: &Body, call: NodeId) -> bool {
        let is_result = |tensor: Output| tensor.index().is_some_and(|index| index < self.results.len());
        body.data_edges(call).len() == self.arguments.len()
            && body.inputs(call).all(|input| body.whole_list(input).is_none())
            && body.uses(call).filter_map(|edge| body.link(edge).data()).all(is_result)
    }
}

/// Removes the Identities that tracing puts before each output, and returns what they waited for.
fn strip_result_identities(body: &mut Body, returns: &[NodeId]) -> Vec<NodeId> {
    let mut awaited = Vec::new();
    for &output in returns {
        while let Some(id) =
            body.input(output, 0).map(|tensor| tensor.node).filter(|&id| body.op(id) == "Identity")
        {
            let Some(input) = body.input(id, 0) else { break };
            let moves = !body.device(id).is_empty() && body.device(id) != body.device(input.node);
            let reads_ref = body.dtype(input).is_some_and(|dtype| dtype.is_ref());
            if moves || reads_ref || body.uses(id).any(|edge| body.role(body.user(edge)) != Role::Return) {
                break;
            }
            awaited.extend(body.control_inputs(id));
            body.redirect(id.output(0), input);
            body.discard(&[id]);
        }
    }
    awaited
}

/// Replaces the NoOps among `effects` by what they wait for, and removes those that are then unused.
fn strip_no_ops(body: &mut Body, mut effects: Vec<NodeId>) -> Vec<NodeId> {
    let (mut kept, mut seen) = (Vec::new(), NodeSet::default());
    while let Some(id) = effects.pop() {
        if body.op(id) == "NoOp" && !body.is_used(id) {
            effects.extend(body.control_inputs(id));
            body.discard(&[id]);
        } else if seen.insert(id) {
            kept.push(id);
        }
    }
    // A NoOp may have been met before its last user went, and an argument is ready anyway.
    kept.retain(|&id| body.role(id) == Role::Op);
    kept
}

/// The effects that only a data output keeps alive. One that nothing does is run or not depending
/// on how TensorFlow makes the call, so the call has to stay.
fn unordered_effects(
    graph: &Graph,
    calls: &CallGraph,
    body: &Body,
    effects: &[NodeId],
    results: &[Output],
) -> Result<Vec<NodeId>> {
    let reach = |ids: Vec<NodeId>| {
        body.ancestors(&ids, Link::is_dependency).into_iter().chain(ids).collect::<NodeSet>()
    };
    let ordered = reach(effects.to_vec());
    let others: Vec<_> =
        body.nodes().filter(|&id| !ordered.contains(id) && calls.has_effect(graph, body, id)).collect();
    let needed = if others.is_empty() {
        NodeSet::default()
    } else {
        reach(results.iter().map(|tensor| tensor.node).collect())
    };
    if let Some(&id) = others.iter().find(|&&id| !needed.contains(id)) {
        bail!(Invalid, "{} has an effect that no output or control output waits for", body.describe(id));
    }
    // Inside a v1 loop or branch an effect cannot be waited for directly, but the outputs can.
    Ok(if body.has_control_flow() && !others.is_empty() {
        results
            .iter()
            .map(|tensor| tensor.node)
            .filter(|&id| body.role(id) == Role::Op && body.flow(id) != Some(Flow::Switch))
            .collect()
    } else {
        others
    })
}

fn follows_all(body: &Body, tensor: Output, effects: &[NodeId], needs_control: &NodeSet) -> bool {
    let (mut visited, mut reached, mut stack) =
        (NodeSet::default(), NodeSet::default(), vec![Link::Data(tensor)]);
    while let Some(link) = stack.pop() {
        let id = link.node();
        if link.data().is_none() || !needs_control.contains(id) {
            reached.insert(id);
        }
        // A Merge waits for just one of its inputs.
        if visited.insert(id) && body.flow(id) != Some(Flow::Merge) {
            stack.extend(body.dependencies(id));
        }
    }
    effects.iter().all(|&id| reached.contains(id))
}
