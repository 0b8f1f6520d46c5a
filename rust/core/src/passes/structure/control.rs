//! Dropping control edges.

use smallvec::SmallVec;

use crate::{
    Result,
    graph::{Body, Graph, Link, NodeId, NodeSet},
    passes::{
        boundary::{Boundary, Spared, each_body, survey},
        sweep::takes_state,
    },
};

/// Drops every control edge but those without which the graph would not run as it did: the ones that
/// hold a node in a v1 loop or branch, that put the uses of variables and tables in order, or that
/// make up a group among the outputs.
pub fn remove_control_dependencies(graph: &mut Graph, boundary: &Boundary) -> Result<usize> {
    each_body(graph, |body| {
        let mut users = survey(body, |id| body.control_inputs(id).next().map(|_| (id, uses_state(body, id))));
        mark_go_betweens(body, &mut users);
        let groups = needed_groups(body, &users, boundary);
        let mut edits = Vec::new();
        for (user, is_ordered) in users.into_iter().filter(|&(id, _)| !groups.contains(id)) {
            let mut sources: SmallVec<[NodeId; 4]> = body
                .control_inputs(user)
                .filter(|&source| !(is_ordered && may_write(body, source)))
                .collect();
            if body.has_control_flow() {
                sources.retain(|source| !body.gates(*source, user));
            }
            sources.sort_unstable();
            edits.extend((!sources.is_empty()).then_some((user, sources)));
        }
        for (user, sources) in &edits {
            body.unlink_where(
                *user,
                |link| matches!(link, Link::Control(id) if sources.binary_search(&id).is_ok()),
            );
        }
        Ok(edits.len())
    })
}

fn uses_state(body: &Body, id: NodeId) -> bool {
    body.builtin(id).is_none_or(|op| op.is_stateful) || takes_state(body, id)
}

fn has_effect(body: &Body, id: NodeId) -> bool {
    body.op(id) != "Assert" && uses_state(body, id)
}

/// Also counts as ordered a node that waits for one use of state and feeds another. TensorFlow leaves
/// out a control edge that an input has already, so these often wait in their consumer's stead.
fn mark_go_betweens(body: &Body, users: &mut [(NodeId, bool)]) {
    let is_group = |&id: &NodeId| body.op(id) == "NoOp";
    let gathers =
        |id: &NodeId| is_group(id) && body.control_inputs(*id).any(|source| has_effect(body, source));
    let (mut stack, mut groups) =
        (Vec::from_iter(users.iter().map(|user| user.0).filter(gathers)), NodeSet::default());
    while let Some(id) = stack.pop() {
        if groups.insert(id) {
            stack.extend(body.uses(id).map(|edge| body.user(edge)).filter(is_group));
        }
    }
    let is_effect = |source| groups.contains(source) || has_effect(body, source);
    let mut waiting: Vec<_> = users
        .iter_mut()
        .filter(|(id, is_ordered)| !is_ordered && body.control_inputs(*id).any(is_effect))
        .collect();
    let is_data = |link: Link| link.data().is_some();
    let mut fed = body.descendants(&Vec::from_iter(waiting.iter().map(|user| user.0)), is_data);
    fed.retain(|&id| uses_state(body, id));
    let feeding: NodeSet = body.ancestors(&fed, is_data).into_iter().collect();
    waiting.iter_mut().for_each(|(id, is_ordered)| *is_ordered = feeding.contains(*id));
}

/// Whether waiting for the node may be waiting for a change of state, made by it or just before it.
fn may_write(body: &Body, id: NodeId) -> bool {
    matches!(body.op(id), "NoOp" | "Identity" | "Merge") || has_effect(body, id)
}

/// The nodes that run for the sake of what they wait for: a saver's, the NoOps among the outputs,
/// and those that a use of state waits for.
fn needed_groups(body: &Body, users: &[(NodeId, bool)], boundary: &Boundary) -> NodeSet {
    let (spared, knows_outputs) = (Spared::new(body, boundary), boundary.knows_outputs(body));
    let is_group = |&id: &NodeId| body.op(id) == "NoOp";
    let is_named = |id: &NodeId| {
        body.interface().is_none()
            && spared.keeps(*id)
            && (is_group(id) && knows_outputs || spared.fixes(*id) && body.is_exposed(*id))
    };
    let ordered = users.iter().filter(|(_, is_ordered)| *is_ordered);
    let awaited = ordered.flat_map(|&(id, _)| body.control_inputs(id)).filter(is_group);
    let mut stack: Vec<_> = users.iter().map(|&(id, _)| id).filter(is_named).chain(awaited).collect();
    let mut groups = NodeSet::default();
    while let Some(id) = stack.pop() {
        if groups.insert(id) {
            stack.extend(body.control_inputs(id).filter(is_group));
        }
    }
    groups
}
