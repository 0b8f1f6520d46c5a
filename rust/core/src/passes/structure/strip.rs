//! Keeping only what the outputs need, in place.

use crate::{
    Result, bail, error,
    graph::{Body, Cut, Graph, Link, NodeId, NodeSet, Role, Scope, accepts},
    passes::{
        boundary::{Boundary, each_scope},
        sweep::{is_pure, retire},
    },
};

/// The collections that neither loading a model nor running it reads, and which so keep no node.
const TRAINING_COLLECTIONS: [&str; 7] = [
    "train_op",
    "summaries",
    "losses",
    "regularization_losses",
    "update_ops",
    "cond_context",
    "while_context",
];

/// Removes what neither the outputs nor a model's signatures, saver or init op need, and the functions
/// that are then not called. Each of `cuts` becomes a Placeholder. In a function, what has an effect
/// stays too.
pub fn strip_unused_nodes(graph: &mut Graph, boundary: &Boundary, cuts: &[Cut]) -> Result<usize> {
    graph.atomically(|graph| {
        graph.finish_edits()?;
        let removed = each_scope(graph, |graph, scope| {
            let dead = match scope {
                Scope::Main => cut_top_level(graph, boundary, cuts)?,
                _ => dead_in_function(graph.body(scope)?),
            };
            retire(graph.body_mut(scope)?, &dead);
            Ok(dead.len())
        })?;
        graph.remove_unused_functions(&[]).map(|_| removed)
    })
}

/// The entries that are not nodes, which refer to the nodes that must stay.
fn references(body: &Body) -> impl Iterator<Item = NodeId> {
    body.entries().filter(|&id| matches!(body.role(id), Role::Return | Role::ControlReturn | Role::Pin))
}

fn dead_in_function(body: &Body) -> Vec<NodeId> {
    let roots: Vec<_> = references(body).chain(body.nodes().filter(|&id| !is_pure(body, id))).collect();
    let live: NodeSet = body.ancestors(&roots, Link::is_dependency).into_iter().chain(roots).collect();
    body.nodes().filter(|&id| !live.contains(id)).collect()
}

/// Makes the cuts, and returns the nodes that can go.
fn cut_top_level(graph: &mut Graph, boundary: &Boundary, cuts: &[Cut]) -> Result<Vec<NodeId>> {
    let loose: Vec<_> = TRAINING_COLLECTIONS.iter().flat_map(|key| graph.collection_entries(key)).collect();
    let (body, is_loose) = (graph.main_mut(), NodeSet::from_iter(loose.iter().copied()));
    if !boundary.knows_outputs(body) {
        bail!(Invalid, "the graph has no signature, so name the outputs to keep");
    }
    body.check_cuts(cuts)?;
    let named = references(body).filter(|&id| !is_loose.contains(id)).flat_map(|id| body.links(id));
    let roots: Vec<_> = boundary.outputs.iter().copied().chain(named).collect();
    let mut live: NodeSet = body.subgraph(&roots, cuts)?.nodes.into_iter().collect();

    // A cut that takes over its node comes last, once the node's other outputs have their own.
    let mut cuts: Vec<_> =
        cuts.iter().map(|cut| (cut.tensor.port == 0 && !live.contains(cut.tensor.node), cut)).collect();
    cuts.sort_by_key(|&(is_in_place, cut)| (is_in_place, cut.tensor));
    cuts.dedup_by_key(|(_, cut)| cut.tensor);
    for &(is_in_place, cut) in &cuts {
        let placeholder = make_placeholder(body, cut, is_in_place, &live)?;
        live.insert(placeholder);
    }
    let collected = loose.into_iter().flat_map(|pin| body.links(pin)).map(Link::node);
    let released: Vec<_> = collected.filter(|&id| !live.contains(id)).collect();
    let dead = body.nodes().filter(|&id| !live.contains(id)).collect();
    graph.release(&released).map(|()| dead)
}

fn make_placeholder(body: &mut Body, cut: &Cut, is_in_place: bool, live: &NodeSet) -> Result<NodeId> {
    let old = cut.tensor.node;
    if body.op(old) == "Placeholder" {
        body.unlink_where(old, Link::is_dependency);
        return Ok(old);
    }
    let name = body.tensor_name(cut.tensor);
    let dtype = body.cut_dtype(cut).map_err(|_| {
        error!(Invalid, "the dtype of the input '{name}' is unknown; give the option type or type_for_name")
    })?;
    let attrs = body.placeholder_attrs(cut)?;
    let is_reshaped = cut.shape.is_some() && cut.shape != body.shape(cut.tensor);
    for edge in body.tensor_uses(cut.tensor).into_iter().filter(|&edge| live.contains(body.user(edge))) {
        let expected = body.input_dtype(body.user(edge), body.slot(edge));
        if let Some(expected) = expected.filter(|&expected| !accepts(expected, dtype)) {
            let user = body.describe(body.user(edge));
            bail!(Invalid, "the input '{name}' cannot be a {dtype} Placeholder: {user} needs {expected}");
        }
    }
    let id = if is_in_place {
        body.unlink_where(old, |_| true);
        body.put_op(old, "Placeholder");
        body.put_attrs(old, attrs);
        body.put_device(old, "");
        old
    } else {
        let name = body.unique_name(&format!("{}_{}", body.name(old), cut.tensor.port));
        let id = body.push_node(&name, "Placeholder", "", attrs);
        body.redirect(cut.tensor, id.output(0));
        id
    };
    if is_reshaped {
        body.mark_stale_outputs(id);
    }
    Ok(id)
}
