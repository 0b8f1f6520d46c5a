//! Names for new nodes.

use crate::{
    Result, bail,
    graph::{Body, NodeId, Role, is_legal_name, journal::Undo},
};

pub(super) fn check_legal(name: &str) -> Result<()> {
    if !is_legal_name(name) {
        bail!(
            Invalid,
            "'{}' is not a legal node name: it must start with a letter, digit or dot, and go on with those or _ - /",
            name.escape_debug()
        );
    }
    Ok(())
}

impl Body {
    /// The scope that new nodes are named under; empty for none.
    pub fn name_scope(&self) -> &str {
        &self.name_scope
    }

    pub fn set_name_scope(&mut self, scope: &str) -> Result<()> {
        if !scope.is_empty() {
            check_legal(scope)?;
        }
        scope.clone_into(&mut self.name_scope);
        Ok(())
    }

    /// `prefix` if it is free. Otherwise `prefix_1`, `prefix_2`, ... as TensorFlow counts in a graph,
    /// or `prefix/_<count of nodes>` as Grappler does in a function.
    pub fn unique_name(&mut self, prefix: &str) -> String {
        let is_free = |name: &String| self.find_entry(name).is_none();
        if self.find_entry(prefix).is_none() {
            return prefix.to_owned();
        }
        if self.interface.is_some() {
            return (self.len() + 1..)
                .map(|count| format!("{prefix}/_{count}"))
                .find(is_free)
                .unwrap_or_default();
        }
        let last = self.name_counters.get(prefix).copied().unwrap_or(0);
        let candidates = (last + 1..).map(|count| (count, format!("{prefix}_{count}")));
        let (count, name) = candidates.into_iter().find(|(_, name)| is_free(name)).unwrap_or_default();
        self.name_counters.insert(prefix.to_owned(), count);
        self.journal.note(|| Undo::NameCounter(prefix.to_owned(), last));
        name
    }

    /// The name for a new node under the current scope: `wanted` exactly, or else one made from `op`.
    pub(super) fn name_for(&mut self, wanted: Option<&str>, op: &str) -> Result<String> {
        let own = wanted.unwrap_or(op.trim_start_matches('_'));
        let name =
            if self.name_scope.is_empty() { own.to_owned() } else { format!("{}/{own}", self.name_scope) };
        check_legal(if own.is_empty() { own } else { &name })?;
        match (wanted, self.find(&name)) {
            (None, _) => Ok(self.unique_name(&name)),
            (Some(_), None) => Ok(name),
            (Some(_), Some(holder)) => {
                bail!(Invalid, "the name '{name}' is taken by {}", self.describe(holder))
            }
        }
    }

    /// The stand-in for `name`, if a broken graph refers to it without defining it.
    pub(super) fn find_missing(&self, name: &str) -> Option<NodeId> {
        self.find_entry(name).filter(|&id| self.role(id) == Role::Missing)
    }

    /// Gives `node` the references to the name that it has just taken from `missing`.
    pub(super) fn adopt(&mut self, missing: NodeId, node: NodeId) -> Result<()> {
        for edge in self.uses_where(missing, |_| true) {
            self.move_to_node(edge, node)?;
        }
        self.discard(&[missing]);
        Ok(())
    }
}
