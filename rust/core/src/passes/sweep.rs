//! Removing the nodes that a rewrite has finished with.

use smallvec::SmallVec;

use super::boundary::Spared;
use crate::{
    graph::{Body, Link, NodeId, NodeSet, Role},
    tensor::DType,
};

/// Whether the node's outputs follow from its inputs and attributes, and running it does nothing else.
pub(super) fn is_pure(body: &Body, id: NodeId) -> bool {
    let is_source = body.data_edges(id).is_empty() && !body.is_constant(id) && body.op(id) != "NoOp";
    // Some ops that draw random numbers, call functions or write in place are not marked stateful.
    !is_source
        && !body.is_placeholder(id)
        && !body.op(id).starts_with("Inplace")
        && body.builtin(id).is_some_and(|op| {
            !op.is_stateful
                && !op.takes_functions()
                && op.attr("seed").is_none()
                && !op.inputs.iter().any(|input| input.is_ref)
        })
}

/// Whether an input is a v1 variable or the handle of a resource.
pub(super) fn takes_state(body: &Body, id: NodeId) -> bool {
    let is_state = |dtype: DType| dtype.is_ref() || dtype == DType::RESOURCE;
    body.inputs(id).any(|input| body.dtype(input).is_some_and(is_state))
}

/// Removes those of `candidates` that nothing uses, then likewise what they used, while it is pure.
pub(super) fn sweep(body: &mut Body, mut candidates: Vec<NodeId>, spared: &Spared) {
    let (mut dead, mut seen) = (Vec::new(), NodeSet::default());
    while let Some(id) = candidates.pop() {
        if !spared.keeps(id) && !body.is_used(id) && is_pure(body, id) && seen.insert(id) {
            candidates.extend(body.dependencies(id).map(Link::node));
            body.unlink_where(id, Link::is_dependency);
            dead.push(id);
        }
    }
    retire(body, &dead);
}

/// Removes distinct nodes. Those that were colocated through them stay colocated with each other.
pub(super) fn retire(body: &mut Body, ids: &[NodeId]) {
    let (doomed, mut seen) = (NodeSet::from_iter(ids.iter().copied()), NodeSet::default());
    let is_colocation = |&edge: &_| !body.link(edge).is_dependency();
    let mut joins = Vec::new();
    let mut stack = Vec::new();
    for id in groups_left_behind(body, ids, &doomed) {
        if !seen.insert(id) {
            continue;
        }
        let (mut targets, mut members) = (Vec::new(), Vec::new());
        stack.push(id);
        while let Some(id) = stack.pop() {
            let users = body.uses(id).filter(is_colocation).map(|edge| (body.user(edge), false));
            for (other, is_target) in body.colocation_targets(id).map(|other| (other, true)).chain(users) {
                match (doomed.contains(other), is_target) {
                    (true, _) => stack.extend(seen.insert(other).then_some(other)),
                    (false, true) => targets.extend(body.exists(other).then_some(other)),
                    (false, false) => members.push(other),
                }
            }
        }
        let survivors = [body.in_order(targets), body.in_order(members)].concat();
        joins.extend(survivors.iter().map(|&other| (other, survivors[0])));
    }
    body.discard_many(ids, &doomed);
    for (member, leader) in joins {
        let link = Link::Colocation(leader);
        if member != leader && body.role(member) == Role::Op && body.find_edge(member, link).is_none() {
            body.push_link(member, link);
        }
    }
}

/// The doomed nodes that others are colocated with, found from whichever side has fewer.
fn groups_left_behind(body: &Body, ids: &[NodeId], doomed: &NodeSet) -> Vec<NodeId> {
    if ids.len() > body.id_limit() / 2 {
        let targets =
            body.entries().filter(|&id| !doomed.contains(id)).flat_map(|id| body.colocation_targets(id));
        return targets.filter(|&id| doomed.contains(id)).collect();
    }
    let outlives = |edge| !body.link(edge).is_dependency() && !doomed.contains(body.user(edge));
    ids.iter().copied().filter(|&id| body.uses(id).any(outlives)).collect()
}

/// Drops the control edges into these nodes that moving edges has doubled.
pub(super) fn drop_repeated_controls(body: &mut Body, users: Vec<NodeId>) {
    for user in body.in_order(users) {
        let mut seen = NodeSet::default();
        body.unlink_where(user, |link| matches!(link, Link::Control(source) if !seen.insert(source)));
    }
}

/// Gives `new` the data and control edges that leave `old`, and notes who now waits for it.
pub(super) fn hand_over(body: &mut Body, old: NodeId, new: NodeId, waiting: &mut Vec<NodeId>) {
    let uses: SmallVec<[_; 8]> = body.uses(old).collect();
    for edge in uses {
        let link = body.link(edge);
        if link.is_dependency() {
            body.relink(edge, link.with_node(new));
            waiting.extend(link.data().is_none().then(|| body.user(edge)));
        }
    }
}
