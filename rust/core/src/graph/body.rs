//! The indexed nodes of the top-level graph or of one function, and how to read them.

use std::sync::{Arc, OnceLock};

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::{
    Attr, AttrValue, Attrs, EdgeId, Flow, Link, NodeId, Output, Role,
    edit::{Regions, ResourceNames},
    journal::Journal,
    names::{Name, NameIndex, Symbol, Symbols, Texts},
    record::{Record, View},
};
use crate::{
    Error, Result,
    io::{Source, prefetch, wire},
    ops::{Catalog, Signature},
    tensor::Tensor,
};

/// The attribute whose `loc:@` entries are held as [`Link::Colocation`] edges.
pub const CLASS: &str = "_class";
pub(super) const LOCATION: &str = "loc:@";

#[derive(Clone, Debug, Default)]
pub struct Body {
    pub(super) nodes: Vec<Node>,
    pub(super) edges: Vec<Edge>,
    pub(super) texts: Texts,
    pub(super) by_name: NameIndex,
    pub(super) symbols: Symbols,
    pub(super) catalog: Arc<Catalog>,
    pub(super) op_count: usize,
    /// The order of the first nodes, where it is not that of their ids.
    pub(super) order: Arc<[NodeId]>,
    /// The inverse of `order`.
    pub(super) positions: Vec<u32>,
    /// Present in functions.
    pub(super) interface: Option<Interface>,
    /// Before version 22 of the format, a Placeholder's empty shape meant "unknown".
    pub(super) has_legacy_shapes: bool,

    pub(super) is_edited: bool,
    pub(super) journal: Journal,
    pub(super) pending: Pending,
    pub(super) name_scope: String,
    /// The last suffix that was tried for each prefix of a generated name.
    pub(super) name_counters: HashMap<String, u32>,

    // Derived data, built on first use. The op lists may hold nodes that have since changed.
    pub(super) by_op: OnceLock<Vec<Vec<NodeId>>>,
    pub(super) resource_names: OnceLock<ResourceNames>,
    pub(super) regions: Regions,
    /// Whether the nodes' ranks never fall along a dependency, which bounds the search for cycles.
    pub(super) ranks_are_broken: bool,
    pub(super) unranked_steps: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub head: Head,
    /// Data inputs in order, then the other edges.
    pub inputs: SmallVec<[EdgeId; 4]>,
    pub data_count: u32,
    pub first_use: EdgeId,
    pub rank: u32,
    /// Neither this node nor any downstream has recorded shapes.
    pub is_shapeless: bool,
}

/// What a node is, apart from its edges.
#[derive(Clone, Debug, Default)]
pub(super) struct Head {
    pub name: Name,
    pub record: Record,
    pub op: Symbol,
    pub device: Symbol,
    pub role: Role,
    /// The stored bytes no longer describe the node.
    pub is_dirty: bool,
    /// The stored bytes of its users no longer spell its outputs right.
    pub is_respelled: bool,
    /// The stored bytes have a data input after a control input.
    pub is_misordered: bool,
}

impl From<Head> for Node {
    #[inline]
    fn from(head: Head) -> Self {
        Self {
            head,
            inputs: SmallVec::new(),
            data_count: 0,
            first_use: EdgeId::NONE,
            rank: 0,
            is_shapeless: false,
        }
    }
}

/// An edge is also an entry in its source's doubly linked list of uses.
#[derive(Clone, Debug)]
pub(super) struct Edge {
    pub link: Link,
    pub user: NodeId,
    pub previous_use: EdgeId,
    pub next_use: EdgeId,
    /// Spelled `a:0` rather than `a`.
    pub has_explicit_port: bool,
    pub is_linked: bool,
}

/// The entries through which a function meets its callers, in order.
#[derive(Clone, Debug)]
pub struct Interface {
    pub header: NodeId,
    pub arguments: Vec<NodeId>,
    pub returns: Vec<NodeId>,
    pub control_returns: Vec<NodeId>,
}

/// Work that edits have put off, as it would cost more than they touch.
#[derive(Clone, Debug, Default)]
pub(super) struct Pending {
    pub stale: Vec<Stale>,
    /// The edges that may have closed a cycle.
    pub unverified: Vec<EdgeId>,
    /// The nodes whose dtypes changed inside a transaction, and must fit their neighbours' by the end.
    pub retyped: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Stale {
    /// The edge may now carry another shape.
    Input(EdgeId),
    /// The node's outputs may now have other shapes.
    Outputs(NodeId),
}

impl Body {
    pub(super) fn new(source: Arc<Source>, catalog: Arc<Catalog>) -> Self {
        Self { texts: Texts::new(source), catalog, ..Self::default() }
    }

    /// The number of ordinary nodes.
    pub fn len(&self) -> usize {
        self.op_count
    }

    pub fn is_empty(&self) -> bool {
        self.op_count == 0
    }

    /// The length that a side table indexed by [`NodeId::index`] needs.
    pub fn id_limit(&self) -> usize {
        self.nodes.len()
    }

    /// The entries that were made since [`Self::id_limit`] was `limit`.
    pub fn ids_from(&self, limit: usize) -> impl Iterator<Item = NodeId> {
        (limit as u32..self.nodes.len() as u32).map(NodeId)
    }

    /// Every entry of the arena, whatever its role, in the order in which they are written.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = NodeId> + Clone {
        self.order.iter().copied().chain((self.order.len() as u32..self.nodes.len() as u32).map(NodeId))
    }

    /// The ordinary nodes, in the order in which they are written.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = NodeId> + Clone {
        self.entries().filter(|&id| self.role(id) == Role::Op)
    }

    pub fn interface(&self) -> Option<&Interface> {
        self.interface.as_ref()
    }

    pub fn function_name(&self) -> Option<&str> {
        self.interface().map(|interface| self.name(interface.header))
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Whether the body would be written differently from how it was read.
    pub fn is_edited(&self) -> bool {
        self.is_edited
    }

    /// The node or function argument with this name.
    #[inline]
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.find_entry(name).filter(|&id| self.role(id) != Role::Missing)
    }

    /// Like [`Self::find`], but a name that is only referred to is found too.
    #[inline]
    pub fn find_entry(&self, name: &str) -> Option<NodeId> {
        self.by_name.find(name, &self.texts, &self.nodes)
    }

    /// Like [`Self::find`], with an error that suggests near names.
    pub fn get(&self, name: &str) -> Result<NodeId> {
        self.find(name).ok_or_else(|| {
            let known = self.entries().filter(|&id| self.exists(id)).map(|id| self.name(id));
            self.locate(Error::not_found("node", name, known))
        })
    }

    /// Names the function, if this body is one, in an error about it.
    pub fn locate(&self, error: Error) -> Error {
        match self.function_name() {
            Some(name) => error.within(format_args!("in function '{name}'")),
            None => error,
        }
    }

    /// The entry as messages name it: `node 'a' (Add) in function 'f'`.
    pub fn describe(&self, id: NodeId) -> String {
        let name = self.name(id);
        let what = match (self.role(id), self.interface()) {
            (Role::Header, _) => return format!("function '{name}'"),
            (Role::Op, _) => format!("node '{name}' ({})", self.op(id)),
            (Role::Argument, _) => format!("argument '{name}'"),
            (Role::Return, Some(_)) => format!("output '{name}'"),
            (Role::ControlReturn, Some(_)) => format!("control output '{name}'"),
            (Role::Return | Role::ControlReturn | Role::Pin, _) => name.to_owned(),
            (Role::Missing, _) => format!("missing node '{name}'"),
            (Role::Removed, _) => format!("removed node '{name}'"),
        };
        self.function_name().map_or(what.clone(), |function| format!("{what} in function '{function}'"))
    }

    #[inline]
    pub fn role(&self, id: NodeId) -> Role {
        self.head(id).role
    }

    /// Whether the entry is a node or an argument.
    #[inline]
    pub fn exists(&self, id: NodeId) -> bool {
        matches!(self.role(id), Role::Op | Role::Argument)
    }

    #[inline]
    pub fn name(&self, id: NodeId) -> &str {
        self.texts.get(self.head(id).name)
    }

    #[inline]
    pub fn op(&self, id: NodeId) -> &str {
        &self.symbols.get(self.head(id).op).text
    }

    #[inline]
    pub fn device(&self, id: NodeId) -> &str {
        &self.symbols.get(self.head(id).device).text
    }

    #[inline]
    pub fn flow(&self, id: NodeId) -> Option<Flow> {
        self.symbols.get(self.head(id).op).flow
    }

    /// Whether v1 loops or branches may be present.
    pub fn has_control_flow(&self) -> bool {
        self.symbols.has_control_flow
    }

    /// The signature of the node's op, or of the function that it calls by name.
    pub fn signature(&self, id: NodeId) -> Option<Arc<Signature>> {
        let op = self.symbols.get(self.head(id).op);
        (self.role(id) == Role::Op).then(|| op.builtin().cloned().or_else(|| self.catalog.get(&op.text)))?
    }

    /// The signature of the node's op, if that is one of TensorFlow's own.
    #[inline]
    pub fn builtin(&self, id: NodeId) -> Option<&'static Signature> {
        self.symbols.get(self.head(id).op).builtin().filter(|_| self.role(id) == Role::Op).map(|op| &**op)
    }

    pub fn op_signature(&self, op: &str) -> Option<Arc<Signature>> {
        crate::ops::builtin(op).cloned().or_else(|| self.catalog.get(op))
    }

    /// A stored attribute other than [`CLASS`].
    #[inline]
    pub fn attr(&self, id: NodeId, key: &str) -> Option<Attr<'_>> {
        debug_assert!(key != CLASS);
        self.record(id).attr(key)
    }

    /// The attribute, or the op's default where it was stripped.
    pub fn attr_or_default(&self, id: NodeId, key: &str) -> Option<Attr<'_>> {
        let default = || self.symbols.get(self.head(id).op).builtin()?.attr(key)?.default.as_deref();
        self.attr(id, key).or_else(|| default().map(Attr::local))
    }

    /// The stored attributes other than [`CLASS`].
    pub fn attrs(&self, id: NodeId) -> impl Iterator<Item = (&str, Attr<'_>)> {
        self.record(id).attrs().filter(|(key, _)| *key != CLASS)
    }

    /// An editable copy of the attributes, which shares any large ones.
    pub fn copy_attrs(&self, id: NodeId) -> Attrs {
        self.head(id).record.to_attrs(&self.texts.source)
    }

    /// Any attribute, [`CLASS`] included.
    pub fn attr_value(&self, id: NodeId, key: &str) -> Result<Option<AttrValue>> {
        if key == CLASS {
            return Ok(self
                .class_entries(id)
                .map(|entries| AttrValue::list(entries.into_iter().map(|e| e.concat()))));
        }
        let value = self.attr(id, key).map(Attr::value).transpose();
        value.map_err(|error| error.within(format_args!("attribute '{key}' of {}", self.describe(id))))
    }

    /// Like [`Self::attr_value`], with the op's default where the attribute was stripped.
    pub fn attr_value_or_default(&self, id: NodeId, key: &str) -> Result<Option<AttrValue>> {
        match self.attr_value(id, key)? {
            None if key != CLASS => self.attr_or_default(id, key).map(Attr::value).transpose(),
            value => Ok(value),
        }
    }

    pub fn has_attr(&self, id: NodeId, key: &str) -> bool {
        if key == CLASS { self.class_entries(id).is_some() } else { self.attr(id, key).is_some() }
    }

    /// The sorted names of all attributes, [`CLASS`] included.
    pub fn attr_keys(&self, id: NodeId) -> Vec<&str> {
        let class = self.class_entries(id).map(|_| CLASS);
        let mut keys: Vec<_> = self.attrs(id).map(|(key, _)| key).chain(class).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// The entries of [`CLASS`], each in two parts: the colocation edges take the places of the
    /// stored `loc:@` entries. `None` when there is no such attribute, or no longer a need for it.
    pub(super) fn class_entries(&self, id: NodeId) -> Option<SmallVec<[[&[u8]; 2]; 2]>> {
        let stored = self.record(id).attr(CLASS);
        let mut groups =
            self.colocation_targets(id).map(|group| [LOCATION.as_bytes(), self.name(group).as_bytes()]);
        let (mut entries, mut was_empty) = (SmallVec::new(), stored.is_some());
        for entry in stored.into_iter().flat_map(Attr::strings) {
            was_empty = false;
            entries.extend(if location(entry).is_some() { groups.next() } else { Some([entry, &[]]) });
        }
        entries.extend(groups);
        (was_empty || !entries.is_empty()).then_some(entries)
    }

    pub fn is_constant(&self, id: NodeId) -> bool {
        self.role(id) == Role::Op && matches!(self.op(id), "Const" | "HostConst")
    }

    /// The value of a `Const`.
    pub fn constant(&self, id: NodeId) -> Result<Option<Tensor>> {
        let value = self.is_constant(id).then(|| self.attr(id, "value")).flatten();
        value.map_or(Ok(None), Attr::tensor).map_err(|error| error.within(self.describe(id)))
    }

    /// All edges into the node: data inputs in order, then control and colocation edges.
    #[inline]
    pub fn edges(&self, id: NodeId) -> &[EdgeId] {
        &self.nodes[id.index()].inputs
    }

    #[inline]
    pub fn data_edges(&self, id: NodeId) -> &[EdgeId] {
        let node = &self.nodes[id.index()];
        &node.inputs[..node.data_count as usize]
    }

    /// The control and colocation edges into the node.
    #[inline]
    pub fn other_edges(&self, id: NodeId) -> &[EdgeId] {
        &self.edges(id)[self.data_edges(id).len()..]
    }

    #[inline]
    pub fn link(&self, edge: EdgeId) -> Link {
        self.edges[edge.index()].link
    }

    /// The node whose input the edge is.
    #[inline]
    pub fn user(&self, edge: EdgeId) -> NodeId {
        self.edges[edge.index()].user
    }

    /// Whether the edge is still part of the graph.
    #[inline]
    pub fn is_linked(&self, edge: EdgeId) -> bool {
        self.edges[edge.index()].is_linked
    }

    /// The edge's position among its user's.
    pub fn slot(&self, edge: EdgeId) -> usize {
        let edges = self.edges(self.user(edge));
        // Edges made together have consecutive ids, which spares a node with very many the search.
        let guess = edge.index().wrapping_sub(edges[0].index());
        if edges.get(guess) == Some(&edge) {
            return guess;
        }
        edges.iter().rposition(|&other| other == edge).expect("the edge is linked")
    }

    #[inline]
    pub fn links(&self, id: NodeId) -> impl DoubleEndedIterator<Item = Link> + Clone {
        self.edges(id).iter().map(|&edge| self.link(edge))
    }

    #[inline]
    pub fn inputs(&self, id: NodeId) -> impl DoubleEndedIterator<Item = Output> + Clone {
        self.data_edges(id).iter().filter_map(|&edge| self.link(edge).data())
    }

    #[inline]
    pub fn input(&self, id: NodeId, slot: usize) -> Option<Output> {
        self.link(*self.data_edges(id).get(slot)?).data()
    }

    #[inline]
    pub fn control_inputs(&self, id: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        let links = self.other_edges(id).iter().map(|&edge| self.link(edge));
        links.filter(|link| link.is_dependency()).map(Link::node)
    }

    /// The nodes that `_class` names.
    #[inline]
    pub fn colocation_targets(&self, id: NodeId) -> impl Iterator<Item = NodeId> + Clone {
        let links = self.other_edges(id).iter().map(|&edge| self.link(edge));
        links.filter(|link| !link.is_dependency()).map(Link::node)
    }

    /// The edges that point at the node, in no particular order.
    #[inline]
    pub fn uses(&self, id: NodeId) -> impl Iterator<Item = EdgeId> + Clone {
        let real = |edge: EdgeId| (edge != EdgeId::NONE).then_some(edge);
        std::iter::successors(real(self.nodes[id.index()].first_use), move |edge| {
            real(self.edges[edge.index()].next_use)
        })
    }

    /// The edges with a link that `wanted` accepts, in a repeatable order, ready for editing.
    pub fn uses_where(&self, id: NodeId, wanted: impl Fn(Link) -> bool) -> Vec<EdgeId> {
        let mut uses: Vec<_> = self.uses(id).filter(|&edge| wanted(self.link(edge))).collect();
        uses.sort_unstable_by_key(|&edge| (self.user(edge), edge));
        uses
    }

    pub fn tensor_uses(&self, tensor: Output) -> Vec<EdgeId> {
        self.uses_where(tensor.node, |link| link == Link::Data(tensor))
    }

    /// The edge from `link` into `user`, found from whichever end has fewer.
    pub fn find_edge(&self, user: NodeId, link: Link) -> Option<EdgeId> {
        let pairs = self.edges(user).iter().copied().zip(self.uses(link.node()));
        pairs.flat_map(<[EdgeId; 2]>::from).find(|&edge| self.user(edge) == user && self.link(edge) == link)
    }

    /// Starts bringing the stored bytes of the entry at this index, if there is one, into the cache.
    #[inline]
    pub(super) fn prefetch_record(&self, index: usize) {
        if let Some(Record::Stored(span)) = self.nodes.get(index).map(|node| &node.head.record) {
            prefetch(self.texts.source.get(*span));
        }
    }

    #[inline]
    pub(super) fn head(&self, id: NodeId) -> &Head {
        &self.nodes[id.index()].head
    }

    #[inline]
    pub(super) fn record(&self, id: NodeId) -> View<'_> {
        self.head(id).record.view(&self.texts.source)
    }
}

/// The node name in a `loc:@name` entry.
#[inline]
pub(super) fn location(entry: &[u8]) -> Option<&str> {
    wire::text(entry.strip_prefix(LOCATION.as_bytes())?).ok()
}
