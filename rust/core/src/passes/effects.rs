//! Which nodes and functions do something besides computing their outputs.

use hashbrown::{HashMap, HashSet};

use crate::{
    Result,
    graph::{Body, FunctionId, Graph, Link, NodeId, NodeSet, Scope},
    tensor::DType,
};

/// Whether the op takes a handle or a ref and leaves what is behind it as it was.
pub fn only_reads(op: &str) -> bool {
    matches!(
        op,
        "ReadVariableOp"
            | "_ReadVariablesOp"
            | "ResourceGather"
            | "ResourceGatherNd"
            | "VariableShape"
            | "VarIsInitializedOp"
            | "IsVariableInitialized"
            | "DisableCopyOnRead"
            | "LookupTableFind"
            | "LookupTableFindV2"
            | "LookupTableSize"
            | "LookupTableSizeV2"
            | "LookupTableExport"
            | "LookupTableExportV2"
            | "RefIdentity"
            | "RefSwitch"
            | "RefEnter"
            | "RefExit"
            | "RefMerge"
            | "RefNextIteration"
            | "RefSelect"
    )
}

/// Whether the op itself, apart from any function that it calls, changes state or the outside world.
pub fn has_own_effect(body: &Body, id: NodeId) -> bool {
    let Some(signature) = body.signature(id).filter(|_| !only_reads(body.op(id))) else { return false };
    let takes_state = signature.inputs.iter().any(|arg| arg.is_ref || arg.dtype == Some(DType::RESOURCE));
    let is_call = body.call_kind(id).first_argument_slot().is_some();
    takes_state && !is_call
        || signature.is_stateful && !is_call && signature.outputs.is_empty()
        || matches!(body.op(id), "CheckNumerics" | "CheckNumericsV2" | "Print" | "PyFunc" | "EagerPyFunc")
}

/// The functions that some bodies call, directly or not.
pub struct CallGraph {
    /// Callees before their callers, except within a recursion.
    pub order: Vec<FunctionId>,
    recursive: HashSet<FunctionId>,
    effectful: HashSet<FunctionId>,
}

type Edges = HashMap<FunctionId, Vec<FunctionId>>;

impl CallGraph {
    pub fn of(graph: &Graph, roots: &[Scope]) -> Result<Self> {
        let called_by = |scope| -> Result<Vec<_>> {
            let body = graph.body(scope)?;
            Ok(body.nodes().flat_map(|id| graph.callees(body, id)).collect())
        };
        let mut starts = Vec::new();
        for &root in roots {
            starts.extend(root.function().map_or_else(|| called_by(root), |id| Ok(vec![id]))?);
        }
        let (mut callees, mut callers, mut stack) = (Edges::new(), Edges::new(), starts.clone());
        let mut effectful = Vec::new();
        while let Some(id) = stack.pop() {
            if !callees.contains_key(&id) {
                let (body, called) = (graph.body(id)?, called_by(id.into())?);
                called.iter().for_each(|&callee| callers.entry(callee).or_default().push(id));
                stack.extend(&called);
                callees.insert(id, called);
                effectful.extend(body.nodes().any(|node| has_own_effect(body, node)).then_some(id));
            }
        }
        let order = post_order(&callees, starts, &mut HashSet::new());
        // Kosaraju: in this order, each walk against the calls stays within one recursion.
        let (mut recursive, mut seen) = (HashSet::new(), HashSet::new());
        for &id in order.iter().rev() {
            let component = post_order(&callers, [id], &mut seen);
            if component.len() > 1 || callees[&id].contains(&id) {
                recursive.extend(component);
            }
        }
        let effectful = post_order(&callers, effectful, &mut HashSet::new()).into_iter().collect();
        Ok(Self { order, recursive, effectful })
    }

    pub fn is_recursive(&self, id: FunctionId) -> bool {
        self.recursive.contains(&id)
    }

    /// Whether the node calls something that has an effect.
    pub fn calls_effect(&self, graph: &Graph, body: &Body, id: NodeId) -> bool {
        !self.effectful.is_empty()
            && graph.callees(body, id).iter().any(|callee| self.effectful.contains(callee))
    }

    pub fn has_effect(&self, graph: &Graph, body: &Body, id: NodeId) -> bool {
        has_own_effect(body, id) || self.calls_effect(graph, body, id)
    }

    /// The nodes that have an effect or depend on one.
    pub fn after_effects(&self, graph: &Graph, body: &Body) -> NodeSet {
        let effects: Vec<_> = body.nodes().filter(|&id| self.has_effect(graph, body, id)).collect();
        body.descendants(&effects, Link::is_dependency).into_iter().chain(effects).collect()
    }
}

fn post_order(
    edges: &Edges,
    starts: impl IntoIterator<Item = FunctionId>,
    seen: &mut HashSet<FunctionId>,
) -> Vec<FunctionId> {
    let (mut order, mut path) = (Vec::new(), Vec::new());
    for start in starts {
        path.extend(seen.insert(start).then_some((start, 0)));
        while let Some((id, next)) = path.pop() {
            match edges.get(&id).and_then(|neighbours| neighbours.get(next)) {
                Some(&neighbour) => {
                    path.push((id, next + 1));
                    path.extend(seen.insert(neighbour).then_some((neighbour, 0)));
                }
                None => order.push(id),
            }
        }
    }
    order
}
