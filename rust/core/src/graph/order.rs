//! Execution order and cycles. The only legal cycle is a v1 loop's, from NextIteration to Merge.

use hashbrown::HashSet;

use super::{Body, EdgeId, Flow, Link, NodeId, Role, journal::Undo};
use crate::{Error, Result, error};

/// How many nodes a search for a cycle visits before it is left to the full check.
const SEARCH_BUDGET: usize = 4096;
/// The same while ranks do not bound the search, which then tends to run out anyway.
const BLIND_SEARCH_BUDGET: usize = 128;

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    New,
    Open,
    Done,
}

impl Body {
    #[inline]
    pub fn is_back_edge(&self, user: NodeId, link: Link) -> bool {
        link.data().is_some()
            && self.flow(link.node()) == Some(Flow::NextIteration)
            && self.flow(user) == Some(Flow::Merge)
    }

    /// The links that must be satisfied before the node first runs.
    #[inline]
    pub fn dependencies(&self, id: NodeId) -> impl DoubleEndedIterator<Item = Link> + Clone {
        self.links(id).filter(move |&link| link.is_dependency() && !self.is_back_edge(id, link))
    }

    /// The ordinary nodes, each after its inputs, and otherwise as they stand.
    pub fn topological_order(&self) -> Result<Vec<NodeId>> {
        let (mut order, cycles) = self.sort();
        if let Some(cycle) = cycles.first() {
            return Err(error!(Invalid, "there is no execution order: {}", self.describe_cycle(cycle)));
        }
        order.retain(|&id| self.role(id) == Role::Op);
        Ok(order)
    }

    /// All entries in depth-first post-order, and some illegal cycles if there are any.
    pub(super) fn sort(&self) -> (Vec<NodeId>, Vec<Vec<NodeId>>) {
        const MOST_CYCLES: usize = 100;
        let mut visits = vec![Visit::New; self.nodes.len()];
        let (mut order, mut cycles, mut path) = (Vec::with_capacity(visits.len()), Vec::new(), Vec::new());
        for root in self.entries() {
            if visits[root.index()] == Visit::New {
                path.push((root, 0));
            }
            while let Some((id, slot)) = path.pop() {
                visits[id.index()] = Visit::Open;
                let waiting = self.edges(id)[slot..].iter().map(|&edge| self.link(edge)).enumerate().find(
                    |&(_, link)| {
                        visits[link.node().index()] != Visit::Done
                            && link.is_dependency()
                            && !self.is_back_edge(id, link)
                    },
                );
                let Some((offset, link)) = waiting else {
                    visits[id.index()] = Visit::Done;
                    order.push(id);
                    continue;
                };
                path.push((id, slot + offset + 1));
                if visits[link.node().index()] == Visit::New {
                    path.push((link.node(), 0));
                } else if cycles.len() < MOST_CYCLES {
                    let downstream = path.iter().rev().map(|&(id, _)| id).take_while(|&id| id != link.node());
                    cycles.push(std::iter::once(link.node()).chain(downstream).collect());
                }
            }
        }
        (order, cycles)
    }

    pub(super) fn describe_cycle(&self, cycle: &[NodeId]) -> String {
        const MOST_NAMES: usize = 8;
        let mut names: Vec<_> = cycle.iter().take(MOST_NAMES).map(|&id| self.name(id)).collect();
        names.extend((cycle.len() > MOST_NAMES).then_some("..."));
        format!("{} is on a cycle: {} -> {}", self.describe(cycle[0]), names.join(" -> "), names[0])
    }

    /// Makes an edge from `link` into `user` with `connect`, unless that would close a cycle.
    pub(super) fn connect_acyclic(
        &mut self,
        user: NodeId,
        link: Link,
        connect: impl FnOnce(&mut Self) -> EdgeId,
    ) -> Result<EdgeId> {
        let verdict =
            if self.is_back_edge(user, link) { Some(false) } else { self.closes_cycle(user, link.node()) };
        if verdict == Some(true) {
            return Err(self.cycle_error(user, link.node()));
        }
        let edge = connect(self);
        if verdict.is_none() {
            self.pending.unverified.push(edge);
        }
        Ok(edge)
    }

    fn cycle_error(&self, user: NodeId, source: NodeId) -> Error {
        let user_text = self.describe(user);
        if user == source {
            return error!(Invalid, "{user_text} cannot be its own input");
        }
        error!(
            Invalid,
            "{user_text} cannot take '{}', which depends on it: that would make a cycle",
            self.name(source)
        )
    }

    /// Whether `source` depends on `user`; `None` when finding out would walk far.
    pub(super) fn closes_cycle(&mut self, user: NodeId, source: NodeId) -> Option<bool> {
        // Ranking everything costs no more than the blind searches since it was last tried.
        if self.ranks_are_broken && self.unranked_steps > self.nodes.len() {
            self.rank_nodes();
        }
        let is_blind = self.ranks_are_broken;
        let least = if is_blind { 0 } else { self.nodes[user.index()].rank };
        let is_unused = self.nodes[user.index()].first_use == EdgeId::NONE;
        if user == source || self.nodes[source.index()].rank < least {
            return Some(user == source);
        }
        if is_unused {
            let rank = self.nodes[source.index()].rank;
            self.nodes[user.index()].rank = rank.max(self.nodes[user.index()].rank);
            return Some(false);
        }
        let budget =
            if is_blind && self.nodes.len() > SEARCH_BUDGET { BLIND_SEARCH_BUDGET } else { SEARCH_BUDGET };
        let (verdict, visited) = self.search_upstream(source, user, least, budget);
        if is_blind {
            self.unranked_steps += visited.len();
        } else if verdict == Some(false) {
            visited.into_iter().for_each(|id| self.nodes[id.index()].rank = least);
        }
        verdict
    }

    /// Looks for `goal` among the ancestors of `start` whose rank is `least` or more, nearest first.
    fn search_upstream(
        &self,
        start: NodeId,
        goal: NodeId,
        least: u32,
        budget: usize,
    ) -> (Option<bool>, Vec<NodeId>) {
        let (mut visited, mut seen, mut next) = (vec![start], HashSet::new(), 0);
        while let Some(&id) = visited.get(next) {
            next += 1;
            for input in self.dependencies(id).map(Link::node) {
                if input == goal {
                    return (Some(true), visited);
                }
                if self.nodes[input.index()].rank >= least && seen.insert(input) {
                    visited.push(input);
                }
                if visited.len() > budget {
                    return (None, visited);
                }
            }
        }
        (Some(false), visited)
    }

    /// Tells whether the body is free of illegal cycles.
    fn rank_nodes(&mut self) -> bool {
        let (order, cycles) = self.sort();
        order.into_iter().zip(0..).for_each(|(id, rank)| self.nodes[id.index()].rank = rank);
        (self.ranks_are_broken, self.unranked_steps) = (!cycles.is_empty(), 0);
        cycles.is_empty()
    }

    /// The full check for the edges that [`Self::connect_acyclic`] let through unverified.
    pub(super) fn verify_acyclic(&mut self) -> Result<()> {
        let edges: Vec<_> = self.pending.unverified.iter().copied().filter(|&e| self.is_linked(e)).collect();
        // A cycle that came with the file is for `check` to list; only an edit's is refused.
        if !edges.is_empty() && !self.rank_nodes() {
            for (user, source) in edges.into_iter().map(|edge| (self.user(edge), self.link(edge).node())) {
                if self.search_upstream(source, user, 0, usize::MAX).0 == Some(true) {
                    return Err(self.cycle_error(user, source).within("an earlier edit must be undone"));
                }
            }
        }
        let verified = std::mem::take(&mut self.pending.unverified);
        self.journal.note(|| Undo::Unverified(verified));
        Ok(())
    }
}
