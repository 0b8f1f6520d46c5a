//! Taking nodes out from between their input and their consumers.

use smallvec::SmallVec;

use crate::{
    Result,
    graph::{Body, EdgeId, Flow, Graph, Link, NodeId, NodeSet, Output, Role, accepts},
    passes::{
        boundary::{Boundary, Spared, each_body},
        sweep::{drop_repeated_controls, retire},
    },
};

/// The ops that pass a value on, and matter only to gradients and debugging.
const PASSING_OPS: [&str; 6] =
    ["Identity", "IdentityN", "StopGradient", "PreventGradient", "CheckNumerics", "CheckNumericsV2"];

/// Removes the nodes of these ops that have from one to `max_inputs` inputs, control inputs included.
/// One stays if its consumers could not take its first input instead.
pub fn remove_nodes(
    graph: &mut Graph,
    boundary: &Boundary,
    ops: &[String],
    max_inputs: usize,
) -> Result<usize> {
    let is_wanted = |body: &Body, id| (1..=max_inputs).contains(&body.dependencies(id).count());
    each_body(graph, |body| Ok(splice_all(body, boundary, body.with_ops(ops), is_wanted)))
}

/// Removes the [`PASSING_OPS`], except where one reads a variable or would leave more edges behind.
pub fn remove_training_nodes(graph: &mut Graph, boundary: &Boundary) -> Result<usize> {
    let is_wanted = |body: &Body, id| {
        let is_fork = body.uses(id).nth(1).is_some();
        // An IdentityN also has each of its outputs wait for all of its inputs.
        body.data_edges(id).len() == 1
            && !(is_fork && body.control_inputs(id).nth(1).is_some())
            && !body.inputs(id).any(|input| body.dtype(input).is_some_and(|dtype| dtype.is_ref()))
    };
    each_body(graph, |body| Ok(splice_all(body, boundary, body.with_ops(&PASSING_OPS), is_wanted)))
}

fn splice_all(
    body: &mut Body,
    boundary: &Boundary,
    candidates: Vec<NodeId>,
    is_wanted: impl Fn(&Body, NodeId) -> bool,
) -> usize {
    let spared = Spared::new(body, boundary);
    let (is_candidate, mut seen) = (NodeSet::from_iter(candidates.iter().copied()), NodeSet::default());
    let (mut removed, mut waiting, mut chain) = (Vec::new(), Vec::new(), Vec::new());
    for last in candidates {
        // Going down a chain moves each edge once; going up would move it at every link.
        let upstream = std::iter::successors(Some(last), |&id| Some(body.input(id, 0)?.node));
        chain.extend(upstream.take_while(|&id| is_candidate.contains(id) && seen.insert(id)));
        while let Some(id) = chain.pop() {
            if !spared.keeps(id) && is_wanted(body, id) && can_splice(body, id, &spared) {
                splice(body, id, &mut waiting);
                removed.push(id);
            }
        }
    }
    retire(body, &removed);
    drop_repeated_controls(body, waiting);
    removed.len()
}

/// The input that takes the place of one of the node's outputs.
fn stand_in(body: &Body, output: Output) -> Option<Output> {
    body.input(output.node, output.index().filter(|&port| port == 0 || body.op(output.node) == "IdentityN")?)
}

fn can_splice(body: &Body, id: NodeId, spared: &Spared) -> bool {
    let has_controls = body.control_inputs(id).next().is_some();
    let can_be_awaited = |source: NodeId| {
        body.role(source) == Role::Op
            && body.flow(source) != Some(Flow::Switch)
            && (!spared.fixes(source) || body.op(source) == "Placeholder")
    };
    let fits = |old: Output, new: Output| {
        PASSING_OPS.contains(&body.op(id))
            || body.dtype(old).zip(body.dtype(new)).is_some_and(|(old, new)| accepts(old, new))
    };
    let can_move = |edge: EdgeId| match body.link(edge) {
        Link::Colocation(_) => true,
        // A Merge does not pass on that one of its control inputs is dead.
        _ if has_controls && body.flow(body.user(edge)) == Some(Flow::Merge) => false,
        Link::Control(_) => body.input(id, 0).is_none_or(|input| can_be_awaited(input.node)),
        Link::Data(old) => stand_in(body, old).is_some_and(|new| new.node != id && fits(old, new)),
    };
    body.flow(id).is_none() && body.uses(id).all(can_move)
}

fn splice(body: &mut Body, id: NodeId, waiting: &mut Vec<NodeId>) {
    let controls: SmallVec<[NodeId; 4]> = body.control_inputs(id).collect();
    let uses: SmallVec<[EdgeId; 8]> = body.uses(id).filter(|&edge| body.link(edge).is_dependency()).collect();
    let keeps_shapes = PASSING_OPS.contains(&body.op(id));
    for edge in uses {
        let user = body.user(edge);
        match body.link(edge).data().and_then(|old| stand_in(body, old)) {
            Some(new) => {
                body.relink(edge, Link::Data(new));
                if !keeps_shapes {
                    body.mark_stale_input(edge);
                }
            }
            None => {
                let source = body.input(id, 0).map(|input| input.node).or(controls.first().copied());
                source.into_iter().for_each(|source| body.relink(edge, Link::Control(source)));
                waiting.push(user);
            }
        }
        controls.iter().for_each(|&control| body.ensure_control(user, control));
    }
    body.unlink_where(id, Link::is_dependency);
}
