//! Adding, copying, renaming and removing whole functions.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use prost::Message;

use super::{
    Needs,
    gradients::{Gradient, Subject},
};
use crate::{
    Result, bail,
    graph::{AttrValue, Attrs, Body, FuncRef, Function, FunctionId, Graph, NodeId, Role, Scope},
    proto,
};

/// Attributes of a function that hold another's name as a string.
const COMPANIONS: [&str; 2] = ["forward_function_name", "backward_function_name"];
const KEPT: &str = "f";

impl Body {
    pub(super) fn header_text(&self, key: &str) -> Option<&str> {
        self.attr(self.interface()?.header, key)?.str()
    }

    /// Points every mention of the functions at their new names.
    pub(crate) fn rename_callees(&mut self, id: NodeId, renames: &BTreeMap<String, String>) -> Result<()> {
        if let Some(new) = renames.get(self.op(id)).filter(|_| self.role(id) == Role::Op) {
            self.put_op(id, new);
        }
        let is_companion = |key: &str| self.role(id) == Role::Header && COMPANIONS.contains(&key);
        let mentions = self.attrs(id).filter(|&(key, attr)| attr.holds_functions() || is_companion(key));
        for (key, mut value) in
            mentions.map(|(key, attr)| Ok((key.to_owned(), attr.value()?))).collect::<Result<Vec<_>>>()?
        {
            let mut is_changed = false;
            if let AttrValue::Bytes(name) = &value
                && let Some(new) = str::from_utf8(name).ok().and_then(|name| renames.get(name))
            {
                (value, is_changed) = (new.as_str().into(), true);
            }
            value.visit_mut(&mut |value| {
                if let AttrValue::Func(function) = value
                    && let Some(new) = renames.get(&function.name)
                {
                    (function.name, is_changed) = (new.clone(), true);
                }
            });
            if is_changed {
                self.put_attr(id, &key, value)?;
            }
        }
        Ok(())
    }

    /// The functions that this entry names in any way.
    pub(super) fn mentioned_functions(&self, id: NodeId) -> Vec<String> {
        let mut names = self.callee_names(id);
        if self.role(id) == Role::Header {
            names.extend(COMPANIONS.iter().filter_map(|key| self.header_text(key)).map(str::to_owned));
        }
        names
    }

    /// The name that a pin from [`Graph::pin_function`] now holds.
    pub fn pinned_function(&self, pin: NodeId) -> Option<String> {
        self.callee_names(pin).pop()
    }
}

impl Graph {
    /// Records that something outside the graph names the function, which therefore counts as used
    /// and keeps its interface. The pin follows renames; `label` is how messages describe it.
    pub fn pin_function(&mut self, label: &str, name: &str) -> Result<NodeId> {
        let attrs = Attrs::default().with(KEPT, FuncRef::from(name))?;
        Ok(self.main_mut().push_entry(Role::Pin, label, attrs))
    }

    pub(super) fn check_function_name(&self, name: &str) -> Result<()> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./><".contains(&byte);
        if name.is_empty() || !name.bytes().all(is_legal) {
            bail!(
                Invalid,
                "'{}' is not a legal function name: use letters, digits and _ - . /",
                name.escape_debug()
            );
        }
        if self.main.op_signature(name).is_some() {
            let holder = if self.find_function(name).is_some() { "another function" } else { "an op" };
            bail!(Invalid, "the name '{name}' is taken by {holder}");
        }
        Ok(())
    }

    /// `prefix` if it is free, or else `prefix_1`, `prefix_2`, ...
    pub fn unique_function_name(&self, prefix: &str) -> String {
        free_name(prefix, |name| self.main.op_signature(name).is_none())
    }

    /// Adds a function with no arguments, nodes or outputs.
    pub fn add_function(&mut self, name: &str) -> Result<FunctionId> {
        self.check_function_name(name)?;
        Ok(self.push_function(Function::from_body(self.new_function_body(name))))
    }

    pub(super) fn new_function_body(&self, name: &str) -> Body {
        Body::new_function(self.main.texts.source.clone(), self.main.catalog.clone(), name)
    }

    /// Adds a copy that nothing calls yet.
    pub fn clone_function(&mut self, id: FunctionId, name: &str) -> Result<FunctionId> {
        self.check_function_name(name)?;
        let subject = Subject::Function(self.function(id)?.name().to_owned());
        let mut body = self.body(id)?.copy_for(&self.main.catalog);
        body.put_name(body.function_interface()?.header, name);
        let mut gradients = self.gradients();
        let inherited = gradients.iter().find(|row| row.of == subject).map(|row| row.function.clone());
        gradients
            .extend(inherited.map(|function| Gradient { function, of: Subject::Function(name.to_owned()) }));
        self.put_gradients(gradients);
        Ok(self.push_function(Function::from_body(body)))
    }

    /// Renames functions, and every call and other mention of them. Costs one pass over all bodies.
    pub fn rename_functions(&mut self, renames: &[(FunctionId, impl AsRef<str>)]) -> Result<()> {
        let mut by_name = BTreeMap::new();
        for (id, new) in renames {
            by_name.insert(self.function(*id)?.name().to_owned(), new.as_ref().to_owned());
        }
        by_name.retain(|old, new| old != new);
        let mut taken = BTreeSet::new();
        for new in by_name.values() {
            if !taken.insert(new) {
                bail!(Invalid, "two functions cannot both be named '{new}'");
            }
            if !by_name.contains_key(new) {
                self.check_function_name(new)?;
            }
        }
        // Bodies must be indexed while the names that they call still resolve.
        let mut mentions = Vec::new();
        for scope in self.scopes().into_iter().filter(|_| !by_name.is_empty()) {
            let body = self.body(scope)?;
            let is_affected =
                |&id: &NodeId| body.mentioned_functions(id).iter().any(|name| by_name.contains_key(name));
            mentions.extend(body.entries().filter(is_affected).map(|id| (scope, id)));
        }
        let ids: Vec<_> = by_name.keys().map(|old| self.get_function(old)).collect::<Result<_>>()?;
        self.atomically(|graph| {
            mentions
                .into_iter()
                .try_for_each(|(scope, id)| graph.body_mut(scope)?.rename_callees(id, &by_name))?;
            for (&id, new) in ids.iter().zip(by_name.values()) {
                let body = graph.body_mut(id)?;
                body.put_name(body.function_interface()?.header, new);
            }
            // In a swap, the second round finds the names free that the first still found taken.
            for _ in 0..2 {
                ids.iter().zip(by_name.keys()).for_each(|(&id, old)| graph.publish_signature(id, old));
            }
            let mut gradients = graph.gradients();
            for Gradient { function, of } in &mut gradients {
                let subject = if let Subject::Function(name) = of { Some(name) } else { None };
                for name in subject.into_iter().chain([function]) {
                    by_name.get(name).into_iter().for_each(|new| name.clone_from(new));
                }
            }
            graph.put_gradients(gradients);
            Ok(())
        })
    }

    /// The functions that the top-level graph does not need.
    pub fn unused_functions(&self) -> Result<Vec<FunctionId>> {
        let used = self.reachable_functions(&[Scope::Main])?;
        Ok(self.functions().map(|(id, _)| id).filter(|id| !used.contains(id)).collect())
    }

    /// Drops the functions that neither the top-level graph nor any of `spared` needs, and returns their names.
    pub fn remove_unused_functions(&mut self, spared: &[FunctionId]) -> Result<Vec<String>> {
        let roots: Vec<_> = std::iter::once(Scope::Main).chain(spared.iter().map(|&id| id.into())).collect();
        let mut used = self.reachable_functions(&roots)?;
        used.extend(spared);
        let unused = self.functions().filter(|(id, _)| !used.contains(id));
        let (ids, names): (Vec<_>, _) = unused.map(|(id, function)| (id, function.name().to_owned())).unzip();
        self.discard_functions(&ids);
        Ok(names)
    }

    /// Removes functions that no other body names.
    pub fn remove_functions(&mut self, ids: &[FunctionId]) -> Result<()> {
        let (sites, doomed) =
            (self.call_sites()?, BTreeSet::from_iter(ids.iter().map(|&id| Scope::from(id))));
        for &id in ids {
            let name = self.function(id)?.name();
            if let Some(&(scope, call)) =
                sites.get(&id).into_iter().flatten().find(|site| !doomed.contains(&site.0))
            {
                bail!(
                    Invalid,
                    "cannot remove the function '{name}': {} needs it",
                    self.body(scope)?.describe(call)
                );
            }
        }
        self.discard_functions(ids);
        Ok(())
    }

    pub(crate) fn discard_functions(&mut self, ids: &[FunctionId]) {
        let names: BTreeSet<_> =
            ids.iter().filter_map(|&id| Some(self.function(id).ok()?.name().to_owned())).collect();
        ids.iter().for_each(|&id| self.put_function(id, None));
        let mut gradients = self.gradients();
        gradients.retain(|row| {
            !names.contains(&row.function) && !matches!(&row.of, Subject::Function(of) if names.contains(of))
        });
        self.put_gradients(gradients);
    }

    /// Adds the library of `other`. Equal functions are shared; those that only share a name are
    /// renamed first, in `other` and its calls. Returns those renames.
    pub fn import_functions(&mut self, other: &mut Graph) -> Result<BTreeMap<String, String>> {
        self.main.catalog.declare_like(&other.main.catalog);
        let (mut namesakes, mut clashing) = (BTreeSet::new(), Vec::new());
        for (id, function) in other.functions() {
            if let Some(own) = self.find_function(function.name()) {
                namesakes.insert(id);
                clashing.extend((!self.function(own)?.is_same(function)?).then_some(id));
            }
        }
        // A function whose callee is renamed no longer equals its namesake.
        let sites = if clashing.is_empty() { HashMap::new() } else { other.call_sites()? };
        let mut renames = BTreeMap::new();
        while let Some(id) = clashing.pop() {
            if namesakes.remove(&id) {
                let is_free = |name: &str| {
                    [&*self, &*other].iter().all(|graph| graph.main.op_signature(name).is_none())
                };
                renames.insert(id, free_name(other.function(id)?.name(), is_free));
                let callers = sites.get(&id).into_iter().flatten();
                clashing.extend(callers.filter_map(|&(scope, _)| scope.function()));
            }
        }
        let names = renames.iter().map(|(&id, new)| Ok((other.function(id)?.name().to_owned(), new.clone())));
        let names = names.collect::<Result<_>>()?;
        other.rename_functions(&Vec::from_iter(renames))?;
        Needs::of(other).copy(other.functions().map(|(id, _)| id).collect(), self)?;
        Ok(names)
    }
}

pub(crate) fn free_name(prefix: &str, is_free: impl Fn(&str) -> bool) -> String {
    let numbered = (1..).map(|count| format!("{prefix}_{count}"));
    std::iter::once(prefix.to_owned()).chain(numbered).find(|name| is_free(name)).unwrap_or_default()
}

impl Function {
    /// Whether the definitions are equal, whatever the order of their attributes.
    pub fn is_same(&self, other: &Function) -> Result<bool> {
        let (a, b) = (self.encode()?.to_vec()?, other.encode()?.to_vec()?);
        let sorted =
            |bytes: Vec<u8>| proto::FunctionDef::decode(bytes::Bytes::from(bytes)).map(|f| f.encode_to_vec());
        Ok(a == b || sorted(a)? == sorted(b)?)
    }
}
