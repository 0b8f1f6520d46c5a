//! Removing a large share of the nodes in a few sequential passes, with a compact note in the journal.

use super::{Body, EdgeId, NodeId, NodeSet, Role, body::Head, journal::Undo, record::Record};

/// From this share of the arena on, passes over all of it cost less than work on each node.
const LEAST_SHARE: usize = 8;

/// What [`Body::discard_many`] took away.
#[derive(Clone, Debug)]
pub(super) struct Discarded {
    nodes: Vec<(NodeId, Record)>,
    /// Those into the nodes, in order.
    edges: Vec<EdgeId>,
}

impl Body {
    /// Like [`Self::discard`], for distinct ordinary nodes, which are also given as a set.
    pub(crate) fn discard_many(&mut self, ids: &[NodeId], doomed: &NodeSet) {
        if ids.len() <= self.nodes.len() / LEAST_SHARE || !self.by_name.shadowed().is_empty() {
            return self.discard(ids);
        }
        self.regions.forget();
        for id in (0..self.nodes.len() as u32).map(NodeId).filter(|&id| !doomed.contains(id)) {
            self.unlink_where(id, |link| doomed.contains(link.node()));
        }
        let mut taken = Discarded { nodes: Vec::with_capacity(ids.len()), edges: Vec::new() };
        for &id in ids {
            let node = &mut self.nodes[id.index()];
            (node.head.role, node.data_count, node.first_use) = (Role::Removed, 0, EdgeId::NONE);
            taken.nodes.push((id, std::mem::take(&mut node.head.record)));
            for edge in std::mem::take(&mut node.inputs) {
                taken.edges.push(edge);
                if doomed.contains(self.link(edge).node()) {
                    self.edges[edge.index()].is_linked = false;
                } else {
                    self.leave_uses(edge);
                }
            }
        }
        self.by_name.retain(|id| !doomed.contains(id));
        (self.op_count, self.is_edited) = (self.op_count - ids.len(), true);
        self.journal.note(|| Undo::Discarded(Box::new(taken)));
    }

    pub(super) fn restore_many(&mut self, taken: Discarded) {
        for (id, record) in taken.nodes {
            self.replace_head(id, Head { role: Role::Op, record, ..self.head(id).clone() });
        }
        for edge in taken.edges {
            self.place_edge(edge, self.edges(self.user(edge)).len());
        }
    }
}
