//! Control edges. One from a Switch would not say which branch it waits for, so it goes through an
//! Identity on that branch's port.

use crate::{
    Result, bail,
    graph::{Attrs, Body, Flow, Link, NodeId, Output, Role},
};

/// What to wait for: a node, or one of its outputs. The two differ only for a Switch.
#[derive(Clone, Copy, Debug)]
pub enum Control {
    Node(NodeId),
    Output(Output),
}

impl Body {
    /// Has `user` wait for `source`. Does nothing if it already does.
    pub fn add_control_input(&mut self, user: NodeId, source: Control) -> Result<()> {
        self.atomically(|body| {
            body.require_op(user)?;
            let source = body.control_source(source, user)?;
            let target = if body.dependencies(user).next().is_some() || body.is_used(user) {
                body.place_of_node(user)
            } else {
                body.place_of(Link::Control(source))
            };
            body.check_same_frame(Link::Control(source), user, target)?;
            body.wait_for(user, source)
        })
    }

    /// Does nothing if there is no such edge. For a Switch's output, removes the edge from its anchor.
    pub fn remove_control_input(&mut self, user: NodeId, source: Control) -> Result<()> {
        let sources: Vec<_> = match source {
            Control::Output(tensor) if self.flow(tensor.node) == Some(Flow::Switch) => {
                self.anchors(tensor).collect()
            }
            Control::Node(node) | Control::Output(Output { node, .. }) => vec![node],
        };
        self.check_stays_in_frame(user, |link| matches!(link, Link::Control(id) if sources.contains(&id)))?;
        for source in sources {
            while let Some(edge) = self.find_edge(user, Link::Control(source)) {
                self.unlink(edge);
            }
        }
        Ok(())
    }

    pub(super) fn wait_for(&mut self, user: NodeId, source: NodeId) -> Result<()> {
        let link = Link::Control(source);
        if self.find_edge(user, link).is_none() {
            self.connect_acyclic(user, link, |body| body.push_link(user, link))?;
        }
        Ok(())
    }

    pub(super) fn control_source(&mut self, source: Control, user: NodeId) -> Result<NodeId> {
        match source {
            Control::Output(tensor) => self.control_anchor(tensor, user),
            Control::Node(id) if self.flow(id) != Some(Flow::Switch) => Ok(id),
            Control::Node(id) => bail!(
                Invalid,
                "{} cannot wait for {}, which does not tell the branch; name an output, such as '{}:1'",
                self.describe(user),
                self.describe(id),
                self.name(id)
            ),
        }
    }

    /// The node for `user` to wait for, so as to run only once `tensor` is live.
    pub(crate) fn control_anchor(&mut self, tensor: Output, user: NodeId) -> Result<NodeId> {
        if self.flow(tensor.node) != Some(Flow::Switch) {
            return Ok(tensor.node);
        }
        let is_free = |&id: &NodeId| id != user && self.control_inputs(id).next().is_none();
        if let Some(anchor) = self.anchors(tensor).filter(is_free).min() {
            return Ok(anchor);
        }
        self.push_anchor(tensor)
    }

    /// Whether `id` only serves to put constant inputs of `node` in the branch of a Switch.
    pub(super) fn anchors_constants_of(&self, id: NodeId, node: NodeId) -> bool {
        let holds =
            |input: Output| self.is_constant(input.node) && self.control_inputs(input.node).any(|c| c == id);
        self.op(id) == "Identity"
            && self.input(id, 0).is_some_and(|input| self.flow(input.node) == Some(Flow::Switch))
            && self.inputs(node).any(holds)
            && self.uses(id).all(|edge| self.link(edge).data().is_none())
    }

    /// A new Identity on a Switch's output.
    pub(super) fn push_anchor(&mut self, tensor: Output) -> Result<NodeId> {
        let Some(dtype) = self.dtype(tensor) else {
            bail!(
                Invalid,
                "cannot wait for '{}': {} lacks its dtype",
                self.tensor_name(tensor),
                self.describe(tensor.node)
            );
        };
        let name =
            self.unique_name(&format!("ConstantFoldingCtrl/{}_{}", self.name(tensor.node), tensor.port));
        let device = self.device(tensor.node).to_owned();
        let anchor = self.push_node(&name, "Identity", &device, Attrs::default().with("T", dtype.base())?);
        self.push_link(anchor, Link::Data(tensor));
        Ok(anchor)
    }

    fn anchors(&self, tensor: Output) -> impl Iterator<Item = NodeId> {
        let readers = self.uses(tensor.node).filter(move |&edge| self.link(edge) == Link::Data(tensor));
        readers.map(|edge| self.user(edge)).filter(|&id| self.op(id) == "Identity")
    }

    pub(crate) fn require_op(&self, id: NodeId) -> Result<()> {
        if self.role(id) != Role::Op {
            bail!(Invalid, "{} is not an ordinary node, which this edit needs", self.describe(id));
        }
        Ok(())
    }
}
