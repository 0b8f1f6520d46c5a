//! The edits that all others are built from. They keep the index and the journal right and check
//! nothing else: whoever calls them answers for dtypes, cycles, frames and recorded shapes.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    AttrValue, Attrs, Body, EdgeId, Interface, Link, NodeId, Output, Role,
    body::{Edge, Head, Stale},
    journal::Undo,
    names::Symbol,
    record::{Record, field},
};
use crate::{Result, io::wire};

impl Body {
    /// Appends a node without edges. The name must be free.
    pub(crate) fn push_node(&mut self, name: &str, op: &str, device: &str, attrs: Attrs) -> NodeId {
        let (op, device) = (self.symbols.intern(op), self.symbols.intern(device));
        let name = self.texts.add(name);
        self.push_head(Head { name, op, device, record: attrs.into(), ..Head::default() })
    }

    /// Appends an entry of another role. In the top-level graph, the name of a return or a pin is
    /// how messages describe it.
    pub(crate) fn push_entry(&mut self, role: Role, name: &str, attrs: Attrs) -> NodeId {
        let op = if role == Role::Argument { self.symbols.intern("_Arg") } else { Symbol::default() };
        let name = self.texts.add(name);
        self.push_head(Head { name, op, role, record: attrs.into(), ..Head::default() })
    }

    /// Appends a copy of a node of `other`, without its edges. No weights are copied.
    pub(crate) fn push_copy(&mut self, other: &Body, id: NodeId, name: &str) -> NodeId {
        let original = other.head(id);
        let shares_source = Arc::ptr_eq(&self.texts.source, &other.texts.source);
        let shares_name = shares_source && original.name.is_in_source() && other.name(id) == name;
        let head = Head {
            name: if shares_name { original.name } else { self.texts.add(name) },
            record: match &original.record {
                Record::Stored(_) if !shares_source => other.copy_attrs(id).into(),
                record => record.clone(),
            },
            op: self.symbols.intern(other.op(id)),
            device: self.symbols.intern(other.device(id)),
            role: original.role,
            ..Head::default()
        };
        self.push_head(head)
    }

    /// Appends a copy of one of this body's nodes, without its edges.
    pub(crate) fn push_twin(&mut self, id: NodeId, name: &str) -> NodeId {
        let name = self.texts.add(name);
        self.push_head(Head { name, ..self.head(id).clone() })
    }

    fn push_head(&mut self, head: Head) -> NodeId {
        let id = NodeId(u32::try_from(self.nodes.len()).expect("a body has under 2^32 nodes"));
        self.nodes.push(Head { role: Role::Removed, ..Head::default() }.into());
        self.update(id, |slot| *slot = head);
        id
    }

    /// Makes room for this many more nodes.
    pub(crate) fn reserve(&mut self, nodes: usize) {
        self.nodes.reserve(nodes);
        self.by_name.reserve(nodes);
    }

    /// `tensor` of `other`, as an output of `node` here. A port known only by its spelling needs this.
    pub(crate) fn import_port(&mut self, other: &Body, tensor: Output, node: NodeId) -> Output {
        other.spelled_port(tensor).map_or(node.output(tensor.port), |port| self.output_spelled(node, port))
    }

    pub(crate) fn put_name(&mut self, id: NodeId, name: &str) {
        let name = self.texts.add(name);
        self.update(id, |head| (head.name, head.is_respelled) = (name, true));
    }

    pub(crate) fn put_op(&mut self, id: NodeId, op: &str) {
        let (op, names_outputs) = (self.symbols.intern(op), self.interface.is_some());
        let was_back_edge_end = self.flow(id).is_some();
        self.update(id, |head| (head.op, head.is_respelled) = (op, head.is_respelled || names_outputs));
        if was_back_edge_end || self.flow(id).is_some() {
            self.ranks_are_broken = true;
            self.regions.forget();
        }
    }

    pub(crate) fn put_device(&mut self, id: NodeId, device: &str) {
        let device = self.symbols.intern(device);
        if self.head(id).device != device {
            self.update(id, |head| head.device = device);
        }
    }

    /// Sets an attribute. The `loc:@` entries of `_class` come from the colocation edges all the same.
    pub(crate) fn put_attr(&mut self, id: NodeId, key: &str, value: impl Into<AttrValue>) -> Result<()> {
        let attrs = self.copy_attrs(id).with(key, value)?;
        self.put_attrs(id, attrs);
        Ok(())
    }

    /// Removes an attribute, and tells whether there was one.
    pub(crate) fn drop_attr(&mut self, id: NodeId, key: &str) -> bool {
        let is_present = self.record(id).attr(key).is_some();
        if is_present {
            let mut attrs = self.copy_attrs(id);
            attrs.remove(key);
            self.put_attrs(id, attrs);
        }
        is_present
    }

    /// Sets the attributes that the op has defaults for and the node lacks; tells whether there were any.
    pub(crate) fn fill_default_attrs(&mut self, id: NodeId) -> bool {
        let (signature, mut filled) = (self.signature(id), None);
        for attr in signature.iter().flat_map(|signature| &signature.attrs) {
            if let Some(default) = attr.default.as_ref().filter(|_| self.attr(id, &attr.name).is_none()) {
                filled.get_or_insert_with(|| self.copy_attrs(id)).set_encoded(&attr.name, default);
            }
        }
        filled.map(|attrs| self.put_attrs(id, attrs)).is_some()
    }

    /// Forgets the node's `experimental_type`, which describes all its outputs at once.
    pub(crate) fn drop_full_type(&mut self, id: NodeId) {
        let is_full_type = |field: &wire::Field| field.number == field::EXPERIMENTAL_TYPE;
        if self.record(id).unindexed_fields().any(|field| is_full_type(&field)) {
            let mut attrs = self.copy_attrs(id);
            attrs.remove_fields(is_full_type);
            self.put_attrs(id, attrs);
        }
    }

    /// Replaces all attributes. Colocation edges stay.
    pub(crate) fn put_attrs(&mut self, id: NodeId, attrs: Attrs) {
        // In a function, the lengths of list outputs decide how later outputs are spelled.
        let names_outputs = self.interface.is_some();
        self.update(id, |head| {
            (head.record, head.is_respelled) = (attrs.into(), head.is_respelled || names_outputs)
        });
        if self.flow(id).is_some() {
            self.regions.forget();
        }
    }

    /// Tells the node's users to spell its outputs anew, after its callee's outputs were renamed.
    pub(crate) fn respell(&mut self, id: NodeId) {
        self.update(id, |head| head.is_respelled = true);
    }

    pub(crate) fn edit_interface(&mut self, change: impl FnOnce(&mut Interface)) {
        let interface = self.interface.as_mut().expect("the body is a function");
        self.journal.note(|| Undo::Interface(Box::new(interface.clone())));
        self.is_edited = true;
        change(interface);
    }

    /// Writes the nodes in this order from now on. Any that are left out follow, as they stood.
    pub(crate) fn put_order(&mut self, first: &[NodeId]) {
        let mut is_placed = vec![false; self.nodes.len()];
        let all = first.iter().copied().chain(self.entries());
        let order = all.filter(|id| !std::mem::replace(&mut is_placed[id.index()], true)).collect();
        let old = self.replace_order(order);
        self.journal.note(|| Undo::Order(old));
        self.is_edited = true;
    }

    /// Removes entries together with all edges into and out of them.
    pub(crate) fn discard(&mut self, ids: &[NodeId]) {
        for &id in ids {
            self.unlink_where(id, |_| true);
            self.update(id, |head| (head.role, head.record) = (Role::Removed, Record::Empty));
        }
        let mut uses: Vec<_> =
            ids.iter().flat_map(|&id| self.uses(id)).map(|edge| (self.user(edge), edge)).collect();
        uses.sort_unstable();
        for of_one_user in uses.chunk_by(|a, b| a.0 == b.0) {
            match *of_one_user {
                [(_, edge)] => self.unlink(edge),
                _ => self.unlink_edges(of_one_user[0].0, |_, edge| {
                    of_one_user.binary_search_by_key(&edge, |u| u.1).is_ok()
                }),
            }
        }
    }

    /// Adds an edge after the others of its kind.
    pub(crate) fn push_link(&mut self, user: NodeId, link: Link) -> EdgeId {
        let slot = if link.data().is_some() { self.data_edges(user).len() } else { self.edges(user).len() };
        self.insert_link(user, slot, link)
    }

    /// Adds a control edge unless it is there already.
    pub(crate) fn ensure_control(&mut self, user: NodeId, source: NodeId) {
        if self.find_edge(user, Link::Control(source)).is_none() {
            self.push_link(user, Link::Control(source));
        }
    }

    pub(crate) fn insert_link(&mut self, user: NodeId, slot: usize, link: Link) -> EdgeId {
        self.touch(user);
        let edge = EdgeId(u32::try_from(self.edges.len()).expect("a body has under 2^32 edges"));
        let none = EdgeId::NONE;
        self.edges.push(Edge {
            link,
            user,
            previous_use: none,
            next_use: none,
            has_explicit_port: false,
            is_linked: false,
        });
        // A node that nothing uses yet can rise to any rank.
        if link.is_dependency() && self.nodes[user.index()].first_use == none {
            let least = self.nodes[link.node().index()].rank;
            let rank = &mut self.nodes[user.index()].rank;
            *rank = least.max(*rank);
        }
        self.place_edge(edge, slot);
        self.journal.note(|| Undo::Linked(edge));
        edge
    }

    /// Points an edge elsewhere. A data edge stays a data edge, and no other becomes one.
    pub(crate) fn relink(&mut self, edge: EdgeId, to: Link) {
        let Edge { link, user, has_explicit_port, .. } = self.edges[edge.index()];
        assert_eq!(link.data().is_some(), to.data().is_some());
        self.touch(user);
        self.journal.note(|| Undo::Relinked { edge, link, has_explicit_port });
        self.move_edge(edge, to, false);
    }

    /// Points every use of `old`, pins and returns included, at `new`.
    pub(crate) fn redirect(&mut self, old: Output, new: Output) {
        for edge in self.tensor_uses(old) {
            self.relink(edge, Link::Data(new));
        }
    }

    pub(crate) fn unlink(&mut self, edge: EdgeId) {
        self.touch(self.user(edge));
        let slot = self.take_edge(edge);
        self.journal.note(|| Undo::Unlinked { edge, slot });
    }

    /// Removes the edges into `user` whose links `unwanted` accepts, in one pass.
    pub(crate) fn unlink_where(&mut self, user: NodeId, mut unwanted: impl FnMut(Link) -> bool) {
        self.unlink_edges(user, |body, edge| unwanted(body.link(edge)));
    }

    fn unlink_edges(&mut self, user: NodeId, mut unwanted: impl FnMut(&Self, EdgeId) -> bool) {
        let doomed: SmallVec<[EdgeId; 8]> =
            self.edges(user).iter().copied().filter(|&e| unwanted(self, e)).collect();
        if doomed.is_empty() {
            return;
        }
        self.touch(user);
        doomed.iter().for_each(|&edge| self.leave_uses(edge));
        let node = &mut self.nodes[user.index()];
        self.journal.note(|| Undo::UnlinkedMany { user, edges: node.inputs.clone() });
        node.inputs.retain(|edge| self.edges[edge.index()].is_linked);
        self.recount(user);
    }

    /// Has the recorded shapes downstream of this input dropped before they are next seen.
    pub(crate) fn mark_stale_input(&mut self, edge: EdgeId) {
        self.pending.stale.push(Stale::Input(edge));
    }

    /// Has the recorded shapes of this node and all downstream dropped before they are next seen.
    pub(crate) fn mark_stale_outputs(&mut self, id: NodeId) {
        self.pending.stale.push(Stale::Outputs(id));
    }

    #[inline]
    fn touch(&mut self, id: NodeId) {
        self.is_edited = true;
        let head = &mut self.nodes[id.index()].head;
        if !head.is_dirty {
            self.journal.note(|| Undo::Head(id, head.clone()));
            head.is_dirty = true;
        }
    }

    fn update(&mut self, id: NodeId, change: impl FnOnce(&mut Head)) {
        let mut head = self.head(id).clone();
        change(&mut head);
        head.is_dirty = true;
        let old = self.replace_head(id, head);
        self.journal.note(|| Undo::Head(id, old));
        self.is_edited = true;
    }

    // What follows changes the index without a note in the journal, which also uses it to undo.

    pub(super) fn replace_head(&mut self, id: NodeId, head: Head) -> Head {
        let old = std::mem::replace(&mut self.nodes[id.index()].head, head);
        let new = &self.nodes[id.index()].head;
        let (is_op, was_op) = (new.role == Role::Op, old.role == Role::Op);
        let keeps_name = old.name == new.name && old.role.is_named() == new.role.is_named();
        if !keeps_name && old.role.is_named() {
            self.by_name.remove(id, self.texts.get(old.name), &self.texts);
        }
        if !keeps_name && new.role.is_named() {
            self.by_name.insert(
                id,
                self.texts.hash(self.texts.get(new.name)) as u32,
                &self.texts,
                &self.nodes,
            );
        }
        self.op_count = self.op_count + usize::from(is_op) - usize::from(was_op);
        if let Some(by_op) = self.by_op.get_mut().filter(|_| is_op && !(was_op && old.op == new.op)) {
            by_op.resize(self.symbols.iter().len(), Vec::new());
            by_op[new.op.0 as usize].push(id);
        }
        if !old.record.is(&new.record) {
            self.note_resource_names(id);
            if self.nodes[id.index()].is_shapeless && self.records_shapes(id) {
                self.reopen_shapes(id);
            }
        }
        old
    }

    pub(super) fn replace_order(&mut self, order: Arc<[NodeId]>) -> Arc<[NodeId]> {
        self.positions = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(id, position)| self.positions[id.index()] = position);
        std::mem::replace(&mut self.order, order)
    }

    pub(super) fn place_edge(&mut self, edge: EdgeId, slot: usize) {
        let Edge { link, user, .. } = self.edges[edge.index()];
        let node = &mut self.nodes[user.index()];
        node.inputs.insert(slot, edge);
        node.data_count += u32::from(link.data().is_some());
        self.join_uses(edge);
    }

    /// Like [`Self::place_edge`], after all the user's other edges.
    #[inline]
    pub(super) fn place_last(&mut self, edge: EdgeId) {
        let Edge { link, user, .. } = self.edges[edge.index()];
        let node = &mut self.nodes[user.index()];
        node.inputs.push(edge);
        node.data_count += u32::from(link.data().is_some());
        self.join_uses(edge);
    }

    /// Returns the slot that the edge had.
    pub(super) fn take_edge(&mut self, edge: EdgeId) -> usize {
        let (slot, Edge { link, user, .. }) = (self.slot(edge), self.edges[edge.index()].clone());
        self.leave_uses(edge);
        let node = &mut self.nodes[user.index()];
        node.inputs.remove(slot);
        node.data_count -= u32::from(link.data().is_some());
        slot
    }

    pub(super) fn move_edge(&mut self, edge: EdgeId, link: Link, has_explicit_port: bool) {
        self.leave_uses(edge);
        let moved = &mut self.edges[edge.index()];
        (moved.link, moved.has_explicit_port) = (link, has_explicit_port);
        self.join_uses(edge);
    }

    pub(super) fn restore_edges(&mut self, user: NodeId, edges: SmallVec<[EdgeId; 4]>) {
        for &edge in &edges {
            if !self.is_linked(edge) {
                self.join_uses(edge);
            }
        }
        self.nodes[user.index()].inputs = edges;
        self.recount(user);
    }

    fn recount(&mut self, user: NodeId) {
        self.nodes[user.index()].data_count =
            self.edges(user).partition_point(|&e| self.link(e).data().is_some()) as u32;
    }

    #[inline(always)]
    pub(super) fn join_uses(&mut self, edge: EdgeId) {
        let Edge { link, user, .. } = self.edges[edge.index()];
        let source = &mut self.nodes[link.node().index()];
        let (next, rank, is_shapeless) =
            (std::mem::replace(&mut source.first_use, edge), source.rank, source.is_shapeless);
        let joined = &mut self.edges[edge.index()];
        (joined.previous_use, joined.next_use, joined.is_linked) = (EdgeId::NONE, next, true);
        if next != EdgeId::NONE {
            self.edges[next.index()].previous_use = edge;
        }
        if link.is_dependency() {
            if rank > self.nodes[user.index()].rank && !self.is_back_edge(user, link) {
                self.ranks_are_broken = true;
            }
            if is_shapeless && link.data().is_some() && !self.nodes[user.index()].is_shapeless {
                self.reopen_shapes(link.node());
            }
            self.regions.note_rewired(user);
        }
    }

    pub(super) fn leave_uses(&mut self, edge: EdgeId) {
        let Edge { link, user, previous_use, next_use, .. } = self.edges[edge.index()];
        self.edges[edge.index()].is_linked = false;
        match previous_use {
            EdgeId::NONE => self.nodes[link.node().index()].first_use = next_use,
            previous => self.edges[previous.index()].next_use = next_use,
        }
        if next_use != EdgeId::NONE {
            self.edges[next_use.index()].previous_use = previous_use;
        }
        self.regions.note_rewired(user);
    }
}
