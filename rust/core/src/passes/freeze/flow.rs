//! Where handles go: through pass-through ops, v1 control flow, calls and captures.
//!
//! Tensors that may hold the same handle form one [`Resource`], and so do variables and tables that
//! share a name. Whatever takes such a tensor and does not just pass it on is an [`Access`].

use hashbrown::HashMap;
use smallvec::{SmallVec, smallvec};

use super::calls::{Binding, bindings};
use crate::{
    Result,
    graph::{Attr, Body, CallKind, EdgeId, Flow, FunctionId, Graph, NodeId, Output, Role, Scope},
    passes::effects::only_reads,
    tensor::DType,
};

/// The `shared_name` that makes a handle new on each run.
pub const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

pub type Site = (Scope, NodeId);
pub type Value = (Scope, Output);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Variable,
    Table,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub scope: Scope,
    pub node: NodeId,
    pub edge: EdgeId,
    pub writes: bool,
}

impl Access {
    pub fn site(&self) -> Site {
        (self.scope, self.node)
    }
}

#[derive(Debug, Default)]
pub struct Resource {
    /// The tensors that create it.
    pub sources: Vec<Value>,
    /// The tensors that pass it on.
    pub carriers: Vec<Value>,
    /// The edges along which it is passed on.
    pub passes: Vec<(Scope, EdgeId)>,
    pub accesses: Vec<Access>,
}

impl Resource {
    pub fn writes(&self) -> impl Iterator<Item = &Access> + Clone {
        self.accesses.iter().filter(|access| access.writes)
    }

    pub fn source_sites(&self) -> impl Iterator<Item = Site> + Clone {
        self.sources.iter().map(|&(scope, tensor)| (scope, tensor.node))
    }

    /// The top-level nodes among the sources.
    pub fn main_sources(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.source_sites().filter(|site| site.0 == Scope::Main).map(|site| site.1)
    }

    pub fn kind(&self, graph: &Graph) -> Kind {
        let mut kinds = self
            .source_sites()
            .map(|(scope, id)| graph.body(scope).map_or(Kind::Other, |body| kind_of(body, id)));
        let first = kinds.next().unwrap_or(Kind::Other);
        if kinds.all(|kind| kind == first) { first } else { Kind::Other }
    }
}

pub fn kind_of(body: &Body, id: NodeId) -> Kind {
    match body.op(id).trim_end_matches("V2") {
        _ if body.is_variable(id) && body.attr(id, "shared_name").and_then(Attr::str) != Some(ANONYMOUS) => {
            Kind::Variable
        }
        "HashTable" | "MutableHashTable" | "MutableHashTableOfTensors" | "MutableDenseHashTable" => {
            Kind::Table
        }
        _ => Kind::Other,
    }
}

/// The container and name under which TensorFlow looks a variable or table up, if there is one.
pub fn shared_identity(body: &Body, id: NodeId) -> Option<(Kind, &[u8], &[u8])> {
    let text = |key| body.attr(id, key).and_then(Attr::bytes).unwrap_or_default();
    let name = if body.attr_standing_for_name(id).is_some() {
        body.name(id).as_bytes()
    } else {
        text("shared_name")
    };
    Some((kind_of(body, id), text("container"), name))
        .filter(|&(kind, ..)| kind != Kind::Other && !name.is_empty())
}

/// The resources behind all handles and refs.
pub fn resources(graph: &Graph) -> Result<Vec<Resource>> {
    follow(graph, |dtype| dtype == DType::RESOURCE || dtype.is_ref())
}

/// Like [`resources`], for the tensors of any dtypes.
pub fn follow(graph: &Graph, is_followed: impl Fn(DType) -> bool) -> Result<Vec<Resource>> {
    let (calls, mut sets) = (Calls::of(graph)?, Sets::default());
    let (mut passes, mut accesses) = (Vec::new(), Vec::new());
    for scope in graph.scopes() {
        let body = graph.body(scope)?;
        let follows = |tensor: Output| body.dtype(tensor).is_some_and(&is_followed);
        for node in body.entries().filter(|&id| matches!(body.role(id), Role::Op | Role::Return)) {
            for (slot, (&edge, input)) in body
                .data_edges(node)
                .iter()
                .zip(body.inputs(node))
                .enumerate()
                .filter(|(_, (_, t))| follows(*t))
            {
                let mut next = calls.passed_on(graph, (scope, node), slot)?;
                next.retain(|&mut (other, tensor)| other != scope || follows(tensor));
                let set = sets.add((scope, input));
                next.iter().for_each(|&value| sets.pass(set, value));
                let needs_handle = body.dtype(input) == Some(DType::RESOURCE)
                    || body.input_dtype(node, slot).is_some_and(DType::is_ref);
                let writes = needs_handle && !only_reads(body.op(node));
                if next.is_empty() || writes && forwards_ref(body, node, slot) {
                    accesses.push((set, Access { scope, node, edge, writes }));
                } else {
                    passes.push((set, (scope, edge)));
                }
            }
        }
    }
    let mut by_identity = HashMap::new();
    for set in (0..sets.values.len()).filter(|&set| !sets.is_carrier[set]).collect::<Vec<_>>() {
        let (scope, tensor) = sets.values[set];
        if let Some(identity) = shared_identity(graph.body(scope)?, tensor.node) {
            sets.join(set, *by_identity.entry(identity).or_insert(set));
        }
    }
    let mut resources: Vec<_> = sets.values.iter().map(|_| Resource::default()).collect();
    for set in 0..sets.values.len() {
        let resource = &mut resources[sets.root(set)];
        if sets.is_carrier[set] { &mut resource.carriers } else { &mut resource.sources }
            .push(sets.values[set]);
    }
    passes.into_iter().for_each(|(set, pass)| resources[sets.root(set)].passes.push(pass));
    accesses.into_iter().for_each(|(set, access)| resources[sets.root(set)].accesses.push(access));
    resources.retain(|resource| !resource.sources.is_empty());
    Ok(resources)
}

/// Whether the op, as Assign does, both writes to the ref and gives it back.
fn forwards_ref(body: &Body, id: NodeId, slot: usize) -> bool {
    slot == 0 && !only_reads(body.op(id)) && body.dtype(id.output(0)).is_some_and(DType::is_ref)
}

/// The calls of a graph, from both ends.
pub struct Calls {
    pub bindings: HashMap<Site, Vec<Binding>>,
    pub sites: HashMap<FunctionId, Vec<Site>>,
}

impl Calls {
    pub fn of(graph: &Graph) -> Result<Self> {
        let (sites, mut by_site) = (graph.call_sites()?, HashMap::new());
        for &(scope, call) in sites.values().flatten() {
            by_site.insert((scope, call), bindings(graph, graph.body(scope)?, call)?);
        }
        Ok(Self { bindings: by_site, sites })
    }

    /// The calls of a function, each with how it binds the function.
    pub fn of_function(&self, scope: Scope) -> impl Iterator<Item = (Site, &Binding)> {
        let sites = scope.function().and_then(|id| self.sites.get(&id)).into_iter().flatten();
        sites.flat_map(move |site| {
            self.bindings[site].iter().filter(move |b| scope == b.callee.into()).map(|b| (*site, b))
        })
    }

    /// The tensors that are the input at `slot` over again.
    fn passed_on(&self, graph: &Graph, (scope, id): Site, slot: usize) -> Result<SmallVec<[Value; 2]>> {
        let body = graph.body(scope)?;
        let own = |port: usize| (scope, id.output(port as u32));
        if body.role(id) == Role::Return {
            let position = body
                .interface()
                .and_then(|interface| interface.returns.iter().position(|&other| other == id));
            let calls = self.of_function(scope).filter(|(_, binding)| binding.gives_outputs);
            return Ok(calls
                .filter_map(|((caller, call), _)| Some((caller, call.output(position? as u32))))
                .collect());
        }
        if let Some(bindings) = self.bindings.get(&(scope, id)) {
            let mut next = SmallVec::from_iter((body.call_kind(id) == CallKind::Loop).then(|| own(slot)));
            for binding in bindings.iter().filter(|binding| binding.slots.contains(&slot)) {
                let arguments = &graph.body(binding.callee)?.function_interface()?.arguments;
                next.push((
                    binding.callee.into(),
                    arguments[binding.first_argument + slot - binding.slots.start].output(0),
                ));
            }
            return Ok(next);
        }
        Ok(match (body.flow(id), body.op(id)) {
            (Some(Flow::Switch), _) if slot == 0 => {
                body.outputs(id).into_iter().map(|tensor| (scope, tensor)).collect()
            }
            (Some(Flow::Switch), _) => SmallVec::new(),
            (Some(_), _)
            | (_, "Identity" | "RefIdentity" | "Snapshot" | "StopGradient" | "PreventGradient") => {
                smallvec![own(0)]
            }
            (_, "IdentityN") => smallvec![own(slot)],
            _ if forwards_ref(body, id, slot) => smallvec![own(0)],
            _ => SmallVec::new(),
        })
    }
}

/// Union-find over tensors. A set's root is its first member, which keeps the order repeatable.
#[derive(Default)]
struct Sets {
    by_value: HashMap<Value, usize>,
    values: Vec<Value>,
    is_carrier: Vec<bool>,
    parents: Vec<usize>,
}

impl Sets {
    fn add(&mut self, value: Value) -> usize {
        *self.by_value.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.is_carrier.push(false);
            self.parents.push(self.parents.len());
            self.parents.len() - 1
        })
    }

    fn pass(&mut self, from: usize, to: Value) {
        let to = self.add(to);
        self.is_carrier[to] = true;
        self.join(from, to);
    }

    fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.root(a), self.root(b));
        self.parents[a.max(b)] = a.min(b);
    }

    fn root(&mut self, mut set: usize) -> usize {
        while self.parents[set] != set {
            self.parents[set] = self.parents[self.parents[set]];
            set = self.parents[set];
        }
        set
    }
}
