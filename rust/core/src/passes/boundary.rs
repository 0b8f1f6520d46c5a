//! What a rewrite must leave for the graph's users, and running one over every body.

use crate::{
    Result,
    graph::{Body, Graph, Link, NodeId, NodeSet, Output, Role, Scope},
    io::parallel,
};

/// The top-level tensors that will be fed and fetched, besides those that signatures name.
#[derive(Clone, Debug, Default)]
pub struct Boundary {
    pub inputs: Vec<Output>,
    pub outputs: Vec<Link>,
}

impl Boundary {
    /// Whether anything tells which nodes are the body's results.
    pub fn knows_outputs(&self, body: &Body) -> bool {
        body.interface().is_some()
            || !self.outputs.is_empty()
            || body.entries().any(|id| body.role(id) == Role::Return)
    }
}

/// A [`Boundary`] as it applies to one body.
#[derive(Default)]
pub(super) struct Spared {
    kept: NodeSet,
    fixed: NodeSet,
}

impl Spared {
    pub fn new(body: &Body, boundary: &Boundary) -> Self {
        let mut spared = Self::default();
        for entry in body.entries().filter(|&id| body.role(id) != Role::Op) {
            body.links(entry).for_each(|link| spared.add(link, body.role(entry) == Role::Pin));
        }
        if body.interface().is_none() {
            boundary.inputs.iter().for_each(|&input| spared.add(Link::Data(input), true));
            boundary.outputs.iter().for_each(|&output| spared.add(output, false));
        }
        if !boundary.knows_outputs(body) {
            body.nodes().filter(|&id| !body.is_used(id)).for_each(|id| _ = spared.kept.insert(id));
        }
        spared
    }

    fn add(&mut self, link: Link, may_be_fed: bool) {
        self.kept.insert(link.node());
        if may_be_fed || link.data().is_some_and(|tensor| tensor.port > 0) {
            self.fixed.insert(link.node());
        }
    }

    /// Whether a node of this name must go on giving the same value.
    #[inline]
    pub fn keeps(&self, id: NodeId) -> bool {
        self.kept.contains(id)
    }

    /// Whether the node must also stay the op that it is, and may be fed any value.
    #[inline]
    pub fn fixes(&self, id: NodeId) -> bool {
        self.fixed.contains(id)
    }
}

/// Runs `pass` on the top level and on each function, wholly or not at all, and sums its counts.
pub(super) fn each_body(
    graph: &mut Graph,
    mut pass: impl FnMut(&mut Body) -> Result<usize>,
) -> Result<usize> {
    each_scope(graph, |graph, scope| pass(graph.body_mut(scope)?))
}

/// Like [`each_body`], for a pass that needs the whole graph.
pub(super) fn each_scope(
    graph: &mut Graph,
    mut pass: impl FnMut(&mut Graph, Scope) -> Result<usize>,
) -> Result<usize> {
    graph.atomically(|graph| graph.scopes().into_iter().map(|scope| pass(graph, scope)).sum())
}

/// What `look` finds at each node, in order. A large body is shared out among threads.
pub(super) fn survey<T: Send>(body: &Body, look: impl Fn(NodeId) -> Option<T> + Sync) -> Vec<T> {
    let size = parallel::share_size(body.id_limit(), 8192);
    let shares = (0..body.id_limit()).step_by(size).map(|start| body.entries().skip(start).take(size));
    let found = parallel::map(shares, |ids| {
        ids.filter(|&id| body.role(id) == Role::Op).filter_map(&look).collect::<Vec<_>>()
    });
    found.into_iter().flatten().collect()
}
