//! Dropping control edges.

use crate::{
    Result,
    graph::{Body, Graph, Link, NodeId, NodeSet},
    passes::boundary::{Boundary, Spared, each_body, survey},
};

/// Drops every control edge but those without which the graph would not run as it did: the ones that
/// hold a node in a v1 loop or branch, that make up a group among the outputs, or that give the
/// stateful ops of a function their order.
pub fn remove_control_dependencies(graph: &mut Graph, boundary: &Boundary) -> Result<usize> {
    each_body(graph, |body| {
        let mut users = survey(body, |id| body.control_inputs(id).next().map(|_| id));
        let groups = named_groups(body, &users, boundary);
        users.retain(|&id| !groups.contains(id));
        let needed: Vec<_> = users.iter().map(|&id| needed_sources(body, id)).collect();
        let mut count = 0;
        for (id, needed) in users.into_iter().zip(needed) {
            let before = body.edges(id).len();
            body.unlink_where(id, |link| matches!(link, Link::Control(source) if !needed.contains(source)));
            count += usize::from(body.edges(id).len() < before);
        }
        Ok(count)
    })
}

/// The top-level nodes that are run for the sake of what they wait for, as a saver's are.
fn named_groups(body: &Body, users: &[NodeId], boundary: &Boundary) -> NodeSet {
    let (spared, knows_outputs) = (Spared::new(body, boundary), boundary.knows_outputs(body));
    let is_group = |id: NodeId| body.op(id) == "NoOp";
    let is_named = |&id: &NodeId| {
        body.interface().is_none()
            && spared.keeps(id)
            && (is_group(id) && knows_outputs || spared.fixes(id) && body.is_exposed(id))
    };
    let (mut stack, mut groups) =
        (Vec::from_iter(users.iter().copied().filter(is_named)), NodeSet::default());
    while let Some(id) = stack.pop() {
        if groups.insert(id) {
            stack.extend(body.control_inputs(id).filter(|&source| is_group(source)));
        }
    }
    groups
}

fn needed_sources(body: &mut Body, user: NodeId) -> NodeSet {
    if !body.has_control_flow() && body.interface().is_none() {
        return NodeSet::default();
    }
    let is_ordered = |body: &Body, id| {
        body.interface().is_some() && body.signature(id).is_none_or(|signature| signature.is_stateful)
    };
    let sources: Vec<_> = body.control_inputs(user).collect();
    let is_needed =
        |&source: &NodeId| is_ordered(body, user) && is_ordered(body, source) || body.gates(source, user);
    sources.into_iter().filter(is_needed).collect()
}
