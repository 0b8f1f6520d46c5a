//! Following a saver's restore ops, through any calls, from checkpoint keys to top-level nodes.

use std::rc::Rc;

use hashbrown::HashMap;

use super::{Slot, Stored};
use crate::{
    Result,
    graph::{Body, CallKind, Graph, NodeId, Output, Role, Scope},
};

pub(super) const RESTORE_OPS: [&str; 3] = ["RestoreV2", "RestoreSlice", "Restore"];
/// Savers nest their calls two or three deep. The limit ends recursion.
const MAX_DEPTH: usize = 8;

/// A node that restoring writes to, and what from; or the op that does it in some other way.
pub(super) type Restoration = (NodeId, Result<Stored<Slot>, String>);

/// One run of a body.
struct Frame<'a> {
    scope: Scope,
    body: &'a Body,
    caller: Option<(&'a Frame<'a>, NodeId)>,
    depth: usize,
}

/// Where a tensor's value comes from.
enum Origin {
    Node(Scope, NodeId),
    Restored(Slot),
}

struct Tracer<'g> {
    graph: &'g Graph,
    slots: HashMap<(Scope, NodeId), Rc<[Slot]>>,
    found: Vec<Restoration>,
    /// Cycles and calls that multiply must come to an end.
    steps_left: usize,
}

impl Graph {
    /// What running these top-level nodes restores.
    pub(super) fn restorations(&self, nodes: &[NodeId]) -> Result<Vec<Restoration>> {
        let mut tracer =
            Tracer { graph: self, slots: HashMap::new(), found: Vec::new(), steps_left: 1 << 26 };
        tracer.run(&Frame { scope: Scope::Main, body: &self.main, caller: None, depth: 0 }, nodes)?;
        Ok(tracer.found)
    }

    /// What the saver's restore op restores.
    pub(super) fn saver_restorations(&self) -> Result<Vec<Restoration>> {
        let Some((_, op)) = self.saver() else { return Ok(Vec::new()) };
        self.restorations(&self.main.with_ancestors(&[op]))
    }
}

impl<'g> Tracer<'g> {
    fn run(&mut self, frame: &Frame, nodes: &[NodeId]) -> Result<()> {
        for &id in nodes {
            let op = frame.body.op(id);
            let stored = match op {
                "Assign" | "AssignVariableOp" => self.slot(frame, id, 1)?.map(Stored::Variable),
                "LookupTableImport" | "LookupTableImportV2" => {
                    let pair = self.slot(frame, id, 1)?.zip(self.slot(frame, id, 2)?);
                    pair.map(|(keys, values)| Stored::Table { keys, values })
                }
                _ if op.contains("Deserialize") => None,
                _ => {
                    if let Some(inner) = self.enter(frame, id)? {
                        self.run(&inner, &inner.body.nodes().collect::<Vec<_>>())?;
                    }
                    continue;
                }
            };
            if let Some(Origin::Node(Scope::Main, target)) = self.origin(frame, frame.body.input(id, 0))? {
                self.found.push((target, stored.ok_or_else(|| frame.body.describe(id))));
            }
        }
        Ok(())
    }

    /// The run of the function that the node calls, if it is a plain call.
    fn enter<'f>(&mut self, frame: &'f Frame, id: NodeId) -> Result<Option<Frame<'f>>>
    where
        'g: 'f,
    {
        let is_call = matches!(frame.body.call_kind(id), CallKind::ByName | CallKind::Partitioned);
        let callees = if is_call { self.graph.callees(frame.body, id) } else { Vec::new() };
        let Some(&callee) = callees.first().filter(|_| frame.depth < MAX_DEPTH) else { return Ok(None) };
        let body = self.graph.body(callee)?;
        self.steps_left = self.steps_left.saturating_sub(1024);
        let inner = Frame { scope: callee.into(), body, caller: Some((frame, id)), depth: frame.depth + 1 };
        Ok((self.steps_left > 0).then_some(inner))
    }

    fn slot(&mut self, frame: &Frame, id: NodeId, input: usize) -> Result<Option<Slot>> {
        Ok(match self.origin(frame, frame.body.input(id, input))? {
            Some(Origin::Restored(slot)) => Some(slot),
            _ => None,
        })
    }

    fn origin(&mut self, frame: &Frame, mut next: Option<Output>) -> Result<Option<Origin>> {
        let body = frame.body;
        while let (Some(Output { node, port }), 1..) = (next, self.steps_left) {
            self.steps_left -= 1;
            if let (Role::Argument, Some((caller, call))) = (body.role(node), frame.caller) {
                // Arguments have consecutive ids until they are edited.
                let arguments = body.interface().map_or(&[][..], |interface| &interface.arguments);
                let position = arguments.binary_search(&node).ok();
                let position = position.or_else(|| arguments.iter().position(|&other| other == node));
                return self.origin(caller, position.and_then(|position| caller.body.input(call, position)));
            }
            next = match body.op(node) {
                "Identity" | "RefIdentity" | "Reshape" => body.input(node, 0),
                "IdentityN" => body.input(node, port as usize),
                op if RESTORE_OPS.contains(&op) => {
                    return Ok(self.slots(frame, node)?.get(port as usize).cloned().map(Origin::Restored));
                }
                _ => {
                    let Some(inner) = self.enter(frame, node)? else {
                        return Ok(Some(Origin::Node(frame.scope, node)));
                    };
                    let result = inner.body.interface().and_then(|i| i.returns.get(port as usize));
                    return self.origin(&inner, result.and_then(|&result| inner.body.input(result, 0)));
                }
            };
        }
        Ok(None)
    }

    /// What each output of a restore op reads.
    fn slots(&mut self, frame: &Frame, id: NodeId) -> Result<Rc<[Slot]>> {
        if let Some(slots) = self.slots.get(&(frame.scope, id)) {
            return Ok(slots.clone());
        }
        // Holds the place, in case the op feeds itself.
        self.slots.insert((frame.scope, id), Rc::default());
        let (keys, slices) = (self.strings(frame, id, 1)?, self.strings(frame, id, 2)?);
        let slices = slices.into_iter().chain(std::iter::repeat(String::new()));
        let slots: Rc<[_]> = keys.into_iter().zip(slices).map(|(key, slice)| Slot { key, slice }).collect();
        self.slots.insert((frame.scope, id), slots.clone());
        Ok(slots)
    }

    /// The value of a constant input; empty for any other.
    fn strings(&mut self, frame: &Frame, id: NodeId, input: usize) -> Result<Vec<String>> {
        let Some(Origin::Node(scope, node)) = self.origin(frame, frame.body.input(id, input))? else {
            return Ok(Vec::new());
        };
        let strings =
            self.graph.body(scope)?.constant(node)?.map_or(Ok(Vec::new()), |value| value.strings())?;
        Ok(strings.iter().map(|text| String::from_utf8_lossy(text).into_owned()).collect())
    }
}
