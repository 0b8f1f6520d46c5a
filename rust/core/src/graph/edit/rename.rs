//! Renaming. Edges hold ids, so only names held in attributes need any work.

use hashbrown::HashMap;

use super::naming::check_legal;
use crate::{
    Result, bail,
    graph::{Attr, Body, Graph, NodeId, Role, Scope, names::NameIndex, strip_scope},
    io::prefetch,
    ops::Signature,
};

const SHARED_NAME: &str = "shared_name";
const VAR_NAME: &str = "var_name";

/// The nodes that hold each `shared_name` or `var_name`, or once did.
pub(in crate::graph) type ResourceNames = HashMap<String, Vec<NodeId>>;

impl Body {
    fn text_attr(&self, id: NodeId, key: &str) -> &str {
        self.attr(id, key).and_then(Attr::str).unwrap_or_default()
    }

    fn list_resource_names(&self, id: NodeId, names: &mut ResourceNames) {
        for name in
            [SHARED_NAME, VAR_NAME].map(|key| self.text_attr(id, key)).into_iter().filter(|n| !n.is_empty())
        {
            names.entry_ref(name).or_default().push(id);
        }
    }

    pub(in crate::graph) fn note_resource_names(&mut self, id: NodeId) {
        if let Some(mut names) = self.resource_names.take() {
            self.list_resource_names(id, &mut names);
            self.resource_names = names.into();
        }
    }

    /// The nodes whose attribute `key` is `name`.
    fn holders(&self, key: &str, name: &str) -> Vec<NodeId> {
        let names = self.resource_names.get_or_init(|| {
            let mut names = ResourceNames::new();
            let may_hold = |op: &Signature| [SHARED_NAME, VAR_NAME].iter().any(|key| op.attr(key).is_some());
            let mut by_op = vec![None; self.symbols.iter().len()];
            for id in self.nodes() {
                let op = self.head(id).op;
                let judge = || self.symbols.get(op).builtin().is_none_or(|op| may_hold(op));
                if *by_op[op.0 as usize].get_or_insert_with(judge) {
                    self.list_resource_names(id, &mut names);
                }
            }
            names
        });
        let listed = names.get(name).into_iter().flatten().copied();
        listed.filter(|&id| self.role(id) == Role::Op && self.text_attr(id, key) == name).collect()
    }

    /// The empty attribute for which TensorFlow uses the node's name to find its resource.
    pub fn attr_standing_for_name(&self, id: NodeId) -> Option<&'static str> {
        let key = match self.op(id) {
            "Variable" | "VariableV2" | "VarHandleOp" => SHARED_NAME,
            "TemporaryVariable" => VAR_NAME,
            op if op.contains("Table") && self.attr(id, "use_node_name_sharing").and_then(Attr::bool)? => {
                SHARED_NAME
            }
            _ => return None,
        };
        self.attr(id, key).and_then(Attr::bytes).is_none_or(<[u8]>::is_empty).then_some(key)
    }

    /// The renames that move a scope, and the node of its name, to `new`, which may be empty.
    pub fn scope_renames(&self, old: &str, new: &str) -> Result<Vec<(NodeId, String)>> {
        let (old, new) = (old.trim_end_matches('/'), new.trim_end_matches('/'));
        let renamed = |name: &str| match (old, new) {
            ("", "") => Some(name.to_owned()),
            ("", _) => Some(format!("{new}/{name}")),
            (_, "") => Some(strip_scope(name, old)?.strip_prefix('/').unwrap_or(name).to_owned()),
            _ => Some(format!("{new}{}", strip_scope(name, old)?)),
        };
        let renames: Vec<_> = self.nodes().filter_map(|id| Some((id, renamed(self.name(id))?))).collect();
        if renames.is_empty() && !old.is_empty() {
            let scopes = self.nodes().filter_map(|id| {
                self.name(id)
                    .match_indices('/')
                    .nth(old.matches('/').count())
                    .map(|(end, _)| &self.name(id)[..end])
            });
            let scopes: hashbrown::HashSet<_> = scopes.collect();
            return Err(self.locate(crate::Error::not_found("scope", old, scopes)));
        }
        Ok(renames)
    }

    fn rename_nodes(&mut self, renames: &[(NodeId, impl AsRef<str>)]) -> Result<()> {
        let mut adoptions = Vec::new();
        for batch in renames.chunks(NameIndex::WARM_BATCH) {
            batch.iter().for_each(|&(id, _)| prefetch(self.name(id).as_bytes()));
            self.by_name
                .warm(batch.iter().flat_map(|(id, name)| [self.name(*id), name.as_ref()]), &self.texts);
            for (id, name) in batch.iter().map(|(id, name)| (*id, name.as_ref())) {
                if self.name(id) != name {
                    check_legal(name)
                        .map_err(|error| error.within(format_args!("cannot rename {}", self.describe(id))))?;
                    self.put_name(id, name);
                }
            }
        }
        // Names may collide on the way, as in a swap; only the end result counts.
        for (id, name) in renames.iter().map(|(id, name)| (*id, name.as_ref())) {
            for other in self
                .by_name
                .namesakes(name, &self.texts, &self.nodes)
                .into_iter()
                .filter(|&other| other != id)
            {
                if self.role(other) != Role::Missing {
                    bail!(Invalid, "the name '{name}' is taken by {}", self.describe(other));
                }
                adoptions.push((other, id));
            }
        }
        adoptions.into_iter().try_for_each(|(missing, id)| self.adopt(missing, id))
    }
}

impl Graph {
    /// Renames nodes or arguments all at once, so names can be swapped. Costs O(1) for each.
    pub fn rename(&mut self, scope: Scope, renames: &[(NodeId, impl AsRef<str>)]) -> Result<()> {
        let body = self.body(scope)?;
        let (mut attr_edits, mut pinned, mut unpinned) = (Vec::new(), Vec::new(), HashMap::new());
        for (id, new) in renames.iter().map(|(id, name)| (*id, name.as_ref())) {
            let Some(key) = body.attr_standing_for_name(id) else { continue };
            let old = body.name(id);
            match key {
                _ if old == new => {}
                VAR_NAME => {
                    attr_edits.extend(
                        body.holders(VAR_NAME, old).into_iter().map(|user| (user, VAR_NAME, new.to_owned())),
                    );
                }
                // Keeping the old name both holds a sharing together and avoids a new one.
                _ if self.shares_resource(scope, id, old)? || self.shares_resource(scope, id, new)? => {
                    pinned.push(id);
                }
                _ => _ = unpinned.insert(new, id),
            }
        }
        // Whichever node takes the name that another keeps for its resource must keep its own too.
        while let Some(id) = pinned.pop() {
            attr_edits.push((id, SHARED_NAME, body.name(id).to_owned()));
            pinned.extend(unpinned.remove(body.name(id)));
        }
        let renames_argument =
            scope != Scope::Main && renames.iter().any(|&(id, _)| body.role(id) == Role::Argument);
        self.body_mut(scope)?.atomically(|body| {
            attr_edits.into_iter().try_for_each(|(id, key, name)| body.put_attr(id, key, name))?;
            body.rename_nodes(renames)
        })?;
        scope.function().filter(|_| renames_argument).map_or(Ok(()), |id| self.publish_interface(id))
    }

    /// Whether another node, in any body, reaches the resource called `name` in this node's container.
    fn shares_resource(&self, scope: Scope, id: NodeId, name: &str) -> Result<bool> {
        let container = self.body(scope)?.text_attr(id, "container");
        for other_scope in self.scopes() {
            let body = self.body(other_scope)?;
            let namesake = body
                .find(name)
                .filter(|&other| other_scope != scope && body.attr_standing_for_name(other).is_some());
            let mut sharers = body.holders(SHARED_NAME, name).into_iter().chain(namesake);
            if sharers.any(|other| body.text_attr(other, "container") == container) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
