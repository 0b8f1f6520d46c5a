//! Removing what the frozen graph does not need.

use super::Freezer;
use crate::{
    Result,
    graph::{Body, CallKind, Link, NodeId, NodeSet, Role, Scope},
    passes::{effects::CallGraph, inline::grappler::LOWER},
    tensor::DType,
};

impl Freezer<'_> {
    /// Removes the nodes and functions that no output needs, and the waits for former reads and writes.
    pub(super) fn prune(&mut self) -> Result<()> {
        prune_body(self.graph.main_mut(), Vec::new());
        self.graph.remove_unused_functions(&[])?;
        if self.disarmed.is_empty() {
            return Ok(());
        }
        let calls = CallGraph::of(&self.graph, &[Scope::Main])?;
        // Callees first, so that a call is known to be stateless by the time that its caller is tidied.
        for scope in calls.order.iter().map(|&id| id.into()).chain([Scope::Main]) {
            let body = self.graph.body(scope)?;
            let effects: Vec<_> =
                body.nodes().filter(|&id| calls.has_effect(&self.graph, body, id)).collect();
            let ordered: NodeSet = body
                .descendants(&effects, Link::is_dependency)
                .into_iter()
                .chain(effects.iter().copied())
                .collect();
            let touches_state = |id| body.inputs(id).any(|input| body.dtype(input) == Some(DType::RESOURCE));
            let is_idle = |&id: &NodeId| {
                let is_pure_call = body.call_kind(id) != CallKind::Other && !touches_state(id);
                !ordered.contains(id)
                    && (self.disarmed.contains(&(scope, id)) || body.op(id) == "NoOp" || is_pure_call)
            };
            let idle: Vec<_> = body.nodes().filter(is_idle).collect();
            let body = self.graph.body_mut(scope)?;
            idle.iter().for_each(|&id| stop_waiting_for(body, id));
            idle.iter()
                .filter(|&&id| self.disarmed.contains(&(scope, id)))
                .for_each(|&id| skip_identity(body, id));
            prune_body(body, if scope == Scope::Main { Vec::new() } else { effects });
            if let Some(id) = scope.function() {
                let is_stateful = body.is_stateful_function() && body.has_stateful_nodes();
                body.put_statefulness(is_stateful);
                self.graph.publish_interface(id)?;
            }
        }
        self.graph.remove_unused_functions(&[]).map(drop)
    }

    /// Converters such as tf2onnx run Grappler, and cannot take the Switch and Merge nodes that it would make.
    pub(super) fn keep_control_flow_functional(&mut self) -> Result<()> {
        for scope in self.graph.scopes() {
            let body = self.graph.body_mut(scope)?;
            for id in body.nodes().filter(|&id| body.has_flag(id, LOWER)).collect::<Vec<_>>() {
                body.put_attr(id, LOWER, false)?;
            }
        }
        Ok(())
    }

    pub(super) fn clear_placement(&mut self) -> Result<()> {
        for scope in self.graph.scopes() {
            let body = self.graph.body_mut(scope)?;
            for id in body.nodes().collect::<Vec<_>>() {
                body.put_device(id, "");
                body.put_groups(id, &[]);
            }
        }
        Ok(())
    }
}

/// Keeps `roots`, and what they and the body's outputs and inputs need.
fn prune_body(body: &mut Body, mut roots: Vec<NodeId>) {
    roots.extend(
        body.entries().filter(|&id| matches!(body.role(id), Role::Return | Role::ControlReturn | Role::Pin)),
    );
    let needed: NodeSet = body.ancestors(&roots, Link::is_dependency).into_iter().chain(roots).collect();
    body.discard(&Vec::from_iter(body.nodes().filter(|&id| !needed.contains(id))));
}

/// What waited for the node now waits for what that waited for.
fn stop_waiting_for(body: &mut Body, id: NodeId) {
    let waits = body.uses_where(id, |link| matches!(link, Link::Control(_)));
    let awaited: Vec<_> = body.control_inputs(id).collect();
    // There the edges also say in which frame and branch their users run.
    if waits.is_empty() || awaited.len() > 1 && waits.len() > 1 || body.is_in_control_flow(id) {
        return;
    }
    for edge in waits {
        let user = body.user(edge);
        if body.role(user) == Role::Op {
            body.unlink(edge);
            awaited.iter().for_each(|&source| body.ensure_control(user, source));
        }
    }
    if awaited.is_empty() && body.interface().is_some() {
        body.remove_control_output(id);
    }
}

/// Connects the users of a former read straight to the value.
fn skip_identity(body: &mut Body, id: NodeId) {
    let is_plain =
        body.op(id) == "Identity" && body.control_inputs(id).next().is_none() && !body.is_exposed(id);
    if let Some(input) = body.input(id, 0).filter(|_| is_plain) {
        body.redirect(id.output(0), input);
    }
}
