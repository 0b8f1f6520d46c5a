//! Pointing existing edges at other tensors and nodes.

use super::frames::{Copies, Place};
use crate::{
    Error, Result, bail,
    graph::{Body, Control, EdgeId, Flow, Link, NodeId, Output, Role, accepts},
};

impl Body {
    /// Has the users of `old` that `wanted` accepts take `new`, and returns how many edges moved.
    /// `new`'s own node is skipped, so that it can be inserted after `old`. Costs O(uses of `old`).
    pub fn replace_uses(
        &mut self,
        old: Output,
        new: Output,
        wanted: impl Fn(NodeId) -> bool,
    ) -> Result<usize> {
        let edges = self.movable(old.node, new.node, |link| link == Link::Data(old) && old != new, wanted);
        self.atomically(|body| {
            let mut copies = Copies::new();
            for &edge in &edges {
                body.feed(edge, new, &mut copies).map_err(|error| body.suggest_exclusion(edge, error))?;
            }
            Ok(edges.len())
        })
    }

    /// Like [`Self::replace_uses`], for every port of `old` and its control edges.
    pub fn replace_node_uses(
        &mut self,
        old: NodeId,
        new: NodeId,
        wanted: impl Fn(NodeId) -> bool,
    ) -> Result<usize> {
        let edges = self.movable(old, new, |link| link.is_dependency() && old != new, wanted);
        self.atomically(|body| {
            let mut copies = Copies::new();
            for &edge in &edges {
                body.move_edge_to(edge, new, &mut copies)
                    .map_err(|error| body.suggest_exclusion(edge, error))?;
            }
            Ok(edges.len())
        })
    }

    fn suggest_exclusion(&self, edge: EdgeId, error: Error) -> Error {
        let user = self.name(self.user(edge));
        Error::new(error.kind(), format!("{error} (exclude='{user}' leaves that node as it is)"))
    }

    fn movable(
        &self,
        old: NodeId,
        new: NodeId,
        kind: impl Fn(Link) -> bool,
        wanted: impl Fn(NodeId) -> bool,
    ) -> Vec<EdgeId> {
        let mut edges = self.uses_where(old, kind);
        edges.retain(|&edge| {
            let user = self.user(edge);
            user != new
                && self.role(user) != Role::Pin
                && wanted(user)
                && !self.anchors_constants_of(user, new)
        });
        edges
    }

    pub fn set_input(&mut self, user: NodeId, slot: usize, new: Output) -> Result<()> {
        let edge = self.input_edge(user, slot)?;
        self.atomically(|body| body.feed(edge, new, &mut Copies::new()))
    }

    pub(crate) fn input_edge(&self, user: NodeId, slot: usize) -> Result<EdgeId> {
        match self.data_edges(user) {
            edges if slot < edges.len() => Ok(edges[slot]),
            edges => bail!(
                Invalid,
                "{} has {} input(s), so there is no input {slot}",
                self.describe(user),
                edges.len()
            ),
        }
    }

    /// Points an edge of any kind at `node`, keeping its port.
    pub(super) fn move_to_node(&mut self, edge: EdgeId, node: NodeId) -> Result<()> {
        self.move_edge_to(edge, node, &mut Copies::new())
    }

    fn move_edge_to(&mut self, edge: EdgeId, node: NodeId, copies: &mut Copies) -> Result<()> {
        let user = self.user(edge);
        match self.link(edge) {
            Link::Data(old) => {
                let spelled = self.spelled_port(old).map(str::to_owned);
                let new = spelled.map_or(node.output(old.port), |port| self.output_spelled(node, &port));
                self.feed(edge, new, copies)
            }
            Link::Colocation(_) => {
                self.relink(edge, Link::Colocation(node));
                Ok(())
            }
            Link::Control(_) => {
                let link = Link::Control(self.control_source(Control::Node(node), user)?);
                if self.find_edge(user, link).is_some() {
                    self.unlink(edge);
                    return Ok(());
                }
                let target = self.place_for(edge);
                self.check_same_frame(link, user, target)?;
                self.relink_acyclic(edge, link)
            }
        }
    }

    /// The checked form of [`Self::relink`] for a data edge.
    pub(super) fn feed(&mut self, edge: EdgeId, new: Output, copies: &mut Copies) -> Result<()> {
        let (user, Some(old)) = (self.user(edge), self.link(edge).data()) else {
            unreachable!("a data edge")
        };
        if old == new {
            return Ok(());
        }
        self.check_port(new)?;
        self.check_spellable(new)?;
        if let Some(actual) = self.dtype(new).filter(|&actual| Some(actual) != self.dtype(old)) {
            let slot = self.slot(edge);
            let expected = self.input_dtype(user, slot).or_else(|| Some(self.dtype(old)?.base()));
            if let Some(expected) = expected.filter(|&expected| !accepts(expected, actual)) {
                let (user, new) = (self.describe(user), self.tensor_name(new));
                bail!(
                    Invalid,
                    "{user} needs {expected} as input {slot}, but '{new}' is {actual}; put a Cast between them"
                );
            }
        }
        let target = self.place_for(edge);
        let link = self.bring(Link::Data(new), user, target, copies)?;
        self.relink_acyclic(edge, link)?;
        self.mark_replaced(edge, old, new);
        Ok(())
    }

    fn relink_acyclic(&mut self, edge: EdgeId, link: Link) -> Result<()> {
        let relink = |body: &mut Self| {
            body.relink(edge, link);
            edge
        };
        self.connect_acyclic(self.user(edge), link, relink).map(drop)
    }

    /// Where whatever replaces this edge's source must live.
    fn place_for(&mut self, edge: EdgeId) -> Place {
        let (user, link) = (self.user(edge), self.link(edge));
        let own = self.place_of(link);
        // A Merge runs outside the branches that its inputs come from.
        let is_placed_by_input = self.flow(user) == Some(Flow::Merge) && self.exists(link.node());
        if is_placed_by_input { own } else { own.deeper(self.place_of_node(user)) }
    }
}
