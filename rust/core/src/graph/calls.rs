//! Who calls which function, and with which inputs.

use hashbrown::HashMap;

use super::{AttrValue, Body, FunctionId, Graph, NodeId, Role, Scope};
use crate::Result;

/// How a node's inputs and outputs meet those of the functions that it calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// The op is the function's name.
    ByName,
    /// `PartitionedCall` and `StatefulPartitionedCall`.
    Partitioned,
    /// `If` and `Case`: the first input picks a function, which gets the others.
    Branch,
    /// `While`: the condition and the body both get all inputs.
    Loop,
    /// Dataset ops, gradients and anything else with a function attribute.
    Other,
}

impl CallKind {
    /// The input that becomes the first argument, where inputs and arguments correspond.
    pub fn first_argument_slot(self) -> Option<usize> {
        match self {
            Self::ByName | Self::Partitioned | Self::Loop => Some(0),
            Self::Branch => Some(1),
            Self::Other => None,
        }
    }
}

impl Body {
    /// The kind of call that the node is, if it calls anything.
    pub fn call_kind(&self, id: NodeId) -> CallKind {
        match self.op(id) {
            "PartitionedCall" | "StatefulPartitionedCall" => CallKind::Partitioned,
            "If" | "StatelessIf" | "Case" | "StatelessCase" => CallKind::Branch,
            "While" | "StatelessWhile" => CallKind::Loop,
            _ if self.calls_by_name(id) => CallKind::ByName,
            _ => CallKind::Other,
        }
    }

    fn calls_by_name(&self, id: NodeId) -> bool {
        let op = self.symbols.get(self.head(id).op);
        self.role(id) == Role::Op && op.builtin().is_none() && self.catalog.has_function(&op.text)
    }

    /// The functions that the node names as its op or in any attribute, at any depth.
    pub fn callee_names(&self, id: NodeId) -> Vec<String> {
        let mut names = Vec::from_iter(self.calls_by_name(id).then(|| self.op(id).to_owned()));
        let mut attrs: Vec<_> = self.attrs(id).filter(|(_, attr)| attr.holds_functions()).collect();
        // The stored order differs from one writer to the next.
        attrs.sort_by_key(|&(key, _)| key);
        for mut value in attrs.into_iter().filter_map(|(_, attr)| attr.value().ok()) {
            value.visit_mut(&mut |value| {
                if let AttrValue::Func(function) = value {
                    names.push(std::mem::take(&mut function.name));
                }
            });
        }
        names
    }
}

impl Graph {
    /// The functions of the library that the node calls.
    pub fn callees(&self, body: &Body, id: NodeId) -> Vec<FunctionId> {
        if !self.has_functions() {
            return Vec::new();
        }
        body.callee_names(id).iter().filter_map(|name| self.find_function(name)).collect()
    }

    /// Every call of every function, and every pin on one. This indexes the whole library.
    pub fn call_sites(&self) -> Result<HashMap<FunctionId, Vec<(Scope, NodeId)>>> {
        let mut sites: HashMap<_, Vec<_>> = HashMap::new();
        for scope in self.scopes() {
            let body = self.body(scope)?;
            for id in body.entries() {
                for callee in self.callees(body, id) {
                    let calls = sites.entry(callee).or_default();
                    if calls.last() != Some(&(scope, id)) {
                        calls.push((scope, id));
                    }
                }
            }
        }
        Ok(sites)
    }
}
