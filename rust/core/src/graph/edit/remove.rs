//! Removing nodes, with or without reconnecting what they stood between.

use super::frames::Copies;
use crate::{
    Result, bail,
    graph::{Body, Flow, Link, NodeId, NodeSet, Role},
};

const RELEASE_HINT: &str = "; edit a signature that names it, and call release for any other record";

impl Body {
    /// Removes nodes that nothing else takes as an input; with `drop_control`, waiting for them does
    /// not count. Colocation with them is dropped.
    pub fn remove(&mut self, ids: &[NodeId], drop_control: bool) -> Result<()> {
        let doomed: NodeSet = ids.iter().copied().collect();
        for &id in ids {
            self.require_op(id)?;
            let holds = |&edge: &_| match (self.link(edge), self.role(self.user(edge))) {
                (Link::Colocation(_), _) => false,
                (Link::Control(_), Role::Op) if drop_control => false,
                _ => !doomed.contains(self.user(edge)),
            };
            if let Some(edge) = self.uses(id).filter(holds).min() {
                let (node, user) = (self.describe(id), self.describe(self.user(edge)));
                let way_out = match (self.link(edge), self.role(self.user(edge))) {
                    (Link::Control(_), Role::Op) => "waits for it; use bypass, or pass drop_control=True",
                    (_, Role::Op) => "uses it; call replace_uses or bypass first, or remove both",
                    (_, Role::Pin) => &format!("names it{RELEASE_HINT}"),
                    _ => "names it; point that elsewhere or remove it first",
                };
                bail!(Invalid, "cannot remove {node}: {user} {way_out}");
            }
        }
        if drop_control && self.has_control_flow() {
            let waiting = ids.iter().flat_map(|&id| self.consumers(id, Link::is_dependency));
            for user in self.in_order(waiting.filter(|&user| !doomed.contains(user)).collect()) {
                self.check_stays_in_frame(user, |link| doomed.contains(link.node()))?;
            }
        }
        self.discard(ids);
        Ok(())
    }

    /// Removes the node and gives its consumers its input at `slot` (for an IdentityN, the input of
    /// each port). Whatever waited for the node, or had to run before it, still does.
    pub fn bypass(&mut self, id: NodeId, slot: usize) -> Result<()> {
        self.require_op(id)?;
        let failed = format!("cannot bypass {}", self.describe(id));
        self.atomically(|body| body.reconnect_around(id, slot)).map_err(|error| error.within(failed))
    }

    fn reconnect_around(&mut self, id: NodeId, slot: usize) -> Result<()> {
        let controls: Vec<_> = self.control_inputs(id).collect();
        let inputs: Vec<_> = self.inputs(id).collect();
        let mut copies = Copies::new();
        for edge in self.uses_where(id, Link::is_dependency) {
            let user = self.user(edge);
            let is_plain = self.role(user) == Role::Op && self.flow(user) != Some(Flow::Merge);
            let is_data = self.link(edge).data().is_some();
            if self.role(user) != Role::Op && !(is_data && self.role(user) == Role::Return) {
                let way_out = if self.role(user) == Role::Pin { RELEASE_HINT } else { "" };
                bail!(Invalid, "{} names it{way_out}", self.describe(user));
            }
            // Neither an output nor one input of a Merge can be made to wait.
            if is_data && !is_plain && !controls.is_empty() {
                bail!(Invalid, "its control inputs cannot be passed on to {}", self.describe(user));
            }
            if let Link::Data(old) = self.link(edge) {
                let slot = match old.port {
                    port if self.op(id) == "IdentityN" => port as usize,
                    0 => slot,
                    _ => bail!(
                        Invalid,
                        "{} uses '{}', and only output 0 has a stand-in",
                        self.describe(user),
                        self.tensor_name(old)
                    ),
                };
                self.input_edge(id, slot)?;
                self.feed(edge, inputs[slot], &mut copies)?;
            } else {
                if self.flow(id) == Some(Flow::Merge) && inputs.len() > 1 {
                    bail!(
                        Invalid,
                        "{} waits for any one of its inputs, which only a Merge can express",
                        self.describe(user)
                    );
                }
                self.unlink(edge);
                for &input in &inputs {
                    let anchor = self.control_anchor(input, id)?;
                    // An Identity on a Switch can be the anchor itself.
                    if anchor != user {
                        self.ensure_control(user, anchor);
                    }
                }
            }
            controls.iter().for_each(|&control| self.ensure_control(user, control));
        }
        self.discard(&[id]);
        Ok(())
    }
}
