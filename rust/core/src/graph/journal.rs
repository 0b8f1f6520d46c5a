//! Undoing a body's edits at the cost of those edits.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    Body, EdgeId, Interface, Link, NodeId,
    body::{Head, Stale},
    bulk::Discarded,
};
use crate::Result;

#[derive(Clone, Debug, Default)]
pub(super) struct Journal {
    entries: Vec<Undo>,
    /// How many marks are open. Nothing is recorded while there are none.
    depth: usize,
    /// The innermost savepoint of the graph that has a mark here.
    pub savepoint: u64,
}

#[derive(Clone, Debug)]
pub(super) enum Undo {
    Head(NodeId, Head),
    Linked(EdgeId),
    Unlinked { edge: EdgeId, slot: usize },
    UnlinkedMany { user: NodeId, edges: SmallVec<[EdgeId; 4]> },
    Relinked { edge: EdgeId, link: Link, has_explicit_port: bool },
    Discarded(Box<Discarded>),
    Interface(Box<Interface>),
    Order(Arc<[NodeId]>),
    NameCounter(String, u32),
    Stale(Vec<Stale>),
    Unverified(Vec<EdgeId>),
    Shapeless(NodeId),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    entries: usize,
    pending: [usize; 3],
    was_edited: bool,
}

impl Journal {
    #[inline]
    pub fn note(&mut self, undo: impl FnOnce() -> Undo) {
        if self.depth > 0 {
            self.entries.push(undo());
        }
    }
}

impl Body {
    /// Runs `edit`, and undoes all that it did if it fails.
    pub fn atomically<T>(&mut self, edit: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mark = self.begin();
        let result = edit(self);
        match result {
            Ok(_) => self.commit(),
            Err(_) => self.roll_back(mark),
        }
        result
    }

    /// Whether a transaction of the graph is open.
    pub(super) fn is_in_transaction(&self) -> bool {
        self.journal.savepoint != 0
    }

    pub(super) fn begin(&mut self) -> Mark {
        self.journal.depth += 1;
        Mark {
            entries: self.journal.entries.len(),
            pending: [self.pending.stale.len(), self.pending.unverified.len(), self.pending.retyped.len()],
            was_edited: self.is_edited,
        }
    }

    pub(super) fn commit(&mut self) {
        self.journal.depth -= 1;
        if self.journal.depth == 0 {
            self.journal.entries.clear();
            self.journal.entries.shrink_to(1024);
        }
    }

    /// Ends the outermost transaction of the graph, with all the marks that it has opened here.
    pub(super) fn close_journal(&mut self) {
        self.journal = Journal::default();
        self.pending.retyped.clear();
    }

    pub(super) fn roll_back(&mut self, mark: Mark) {
        for undo in self.journal.entries.split_off(mark.entries).into_iter().rev() {
            match undo {
                Undo::Head(id, head) => drop(self.replace_head(id, head)),
                Undo::Linked(edge) => drop(self.take_edge(edge)),
                Undo::Unlinked { edge, slot } => self.place_edge(edge, slot),
                Undo::UnlinkedMany { user, edges } => self.restore_edges(user, edges),
                Undo::Relinked { edge, link, has_explicit_port } => {
                    self.move_edge(edge, link, has_explicit_port)
                }
                Undo::Discarded(taken) => self.restore_many(*taken),
                Undo::Interface(interface) => self.interface = Some(*interface),
                Undo::Order(order) => drop(self.replace_order(order)),
                Undo::NameCounter(prefix, count) => drop(self.name_counters.insert(prefix, count)),
                Undo::Stale(marks) => self.pending.stale = marks,
                Undo::Unverified(edges) => self.pending.unverified = edges,
                Undo::Shapeless(id) => self.reopen_shapes(id),
            }
        }
        let [stale, unverified, retyped] = mark.pending;
        self.pending.stale.truncate(stale);
        self.pending.unverified.truncate(unverified);
        self.pending.retyped.truncate(retyped);
        self.is_edited = mark.was_edited;
        self.commit();
    }
}
