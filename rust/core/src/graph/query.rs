//! Finding nodes: by op, by name pattern, and by what they are connected to.

use hashbrown::HashSet;
use regex::Regex;

use super::{Body, Link, NodeId, Role};
use crate::{Result, error};

/// What a node must match. Parts that are left out match anything.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Any of these.
    pub ops: Option<Vec<String>>,
    /// All of these must be found in the name.
    patterns: Vec<Regex>,
    /// The node with this name and all under `scope/`.
    pub scope: Option<String>,
    pub device: Option<String>,
}

impl Query {
    /// The name must contain a match of the regular expression.
    pub fn require_regex(&mut self, pattern: &str) -> Result<()> {
        let regex = Regex::new(pattern).map_err(|cause| error!(Invalid, "bad pattern: {cause}"))?;
        self.patterns.push(regex);
        Ok(())
    }

    /// The whole name must match, as for Python's `fnmatch`: `*` also matches slashes.
    pub fn require_glob(&mut self, glob: &str) -> Result<()> {
        let (mut pattern, mut rest) = (String::from("(?s)^"), glob);
        while let Some(first) = rest.chars().next() {
            rest = &rest[first.len_utf8()..];
            match (first, rest.split_once(']')) {
                ('*', _) => pattern.push_str(".*"),
                ('?', _) => pattern.push('.'),
                ('[', Some((set, after))) => {
                    let (negation, set) = set.strip_prefix('!').map_or(("", set), |set| ("^", set));
                    pattern += &format!("[{negation}{}]", regex::escape(set).replace("\\-", "-"));
                    rest = after;
                }
                _ => pattern += &regex::escape(first.encode_utf8(&mut [0; 4])),
            }
        }
        self.require_regex(&(pattern + "$"))
    }
}

/// What follows `scope` in a name that is the scope itself or lies under it.
pub fn strip_scope<'a>(name: &'a str, scope: &str) -> Option<&'a str> {
    name.strip_prefix(scope).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl Body {
    /// The matching nodes, in order.
    pub fn select(&self, query: &Query) -> Vec<NodeId> {
        let scope = query.scope.as_deref().map(|scope| scope.trim_end_matches('/')).filter(|s| !s.is_empty());
        let matches = |&id: &NodeId| {
            scope.is_none_or(|scope| strip_scope(self.name(id), scope).is_some())
                && query.device.as_deref().is_none_or(|device| self.device(id) == device)
                && query.patterns.iter().all(|pattern| pattern.is_match(self.name(id)))
        };
        match &query.ops {
            Some(ops) => self.with_ops(ops).into_iter().filter(matches).collect(),
            None => self.nodes().filter(matches).collect(),
        }
    }

    /// The nodes with any of these ops, in order, from the op index.
    pub fn with_ops(&self, ops: &[impl AsRef<str>]) -> Vec<NodeId> {
        let mut found = Vec::new();
        for symbol in ops.iter().filter_map(|op| self.symbols.find(op.as_ref())) {
            let by_op = self.by_op.get_or_init(|| {
                let mut by_op = vec![Vec::new(); self.symbols.iter().len()];
                self.nodes().for_each(|id| by_op[self.head(id).op.0 as usize].push(id));
                by_op
            });
            let listed = by_op.get(symbol.0 as usize).into_iter().flatten();
            found.extend(listed.filter(|&&id| self.role(id) == Role::Op && self.head(id).op == symbol));
        }
        self.in_order(found)
    }

    /// The distinct `ids`, in the order in which they are written.
    pub fn in_order(&self, mut ids: Vec<NodeId>) -> Vec<NodeId> {
        ids.sort_unstable();
        ids.dedup();
        if !self.order.is_empty() {
            ids.sort_by_key(|&id| self.positions.get(id.index()).map_or(id.0, |&position| position));
        }
        ids
    }

    /// The ordinary nodes that use `id` through a link that `wanted` accepts, in order.
    pub fn consumers(&self, id: NodeId, wanted: impl Fn(Link) -> bool) -> Vec<NodeId> {
        let users = self.uses(id).filter(|&edge| wanted(self.link(edge))).map(|edge| self.user(edge));
        self.in_order(users.filter(|&user| self.role(user) == Role::Op).collect())
    }

    /// The nodes and arguments that `starts` depend on, in order.
    pub fn ancestors(&self, starts: &[NodeId], follow: impl Fn(Link) -> bool) -> Vec<NodeId> {
        self.reach(starts, |id| self.links(id).filter(|&link| follow(link)).map(Link::node))
    }

    /// The nodes that depend on `starts`, in order.
    pub fn descendants(&self, starts: &[NodeId], follow: impl Fn(Link) -> bool) -> Vec<NodeId> {
        self.reach(starts, |id| {
            self.uses(id).filter(|&edge| follow(self.link(edge))).map(|edge| self.user(edge))
        })
    }

    fn reach<I: Iterator<Item = NodeId>>(
        &self,
        starts: &[NodeId],
        neighbours: impl Fn(NodeId) -> I,
    ) -> Vec<NodeId> {
        let (mut seen, mut found, mut stack) = (NodeSet::default(), Vec::new(), starts.to_vec());
        while let Some(id) = stack.pop() {
            for neighbour in
                neighbours(id).filter(|&neighbour| self.exists(neighbour) && seen.insert(neighbour))
            {
                stack.push(neighbour);
                found.push(neighbour);
            }
        }
        self.in_order(found)
    }

    /// Whether something other than a node, such as a signature or a function's output, names it.
    pub fn is_exposed(&self, id: NodeId) -> bool {
        self.uses(id).any(|edge| self.role(self.user(edge)) != Role::Op)
    }

    /// Whether any data or control edge leaves the node.
    pub fn is_used(&self, id: NodeId) -> bool {
        self.uses(id).any(|edge| self.link(edge).is_dependency())
    }
}

/// A set of nodes whose cost follows its size: a hash set while it is small, then a bitmap.
#[derive(Clone, Debug, Default)]
pub struct NodeSet {
    few: HashSet<NodeId>,
    many: Vec<u64>,
}

impl NodeSet {
    const MOST_HASHED: usize = 512;

    /// Tells whether the node is new to the set.
    #[inline]
    pub fn insert(&mut self, id: NodeId) -> bool {
        if self.many.is_empty() {
            if self.few.len() < Self::MOST_HASHED {
                return self.few.insert(id);
            }
            std::mem::take(&mut self.few).into_iter().for_each(|id| self.set_bit(id));
        }
        let is_new = !self.contains(id);
        self.set_bit(id);
        is_new
    }

    #[inline]
    pub fn contains(&self, id: NodeId) -> bool {
        match self.many.get(id.index() / 64) {
            Some(word) => word >> (id.index() % 64) & 1 == 1,
            None => self.few.contains(&id),
        }
    }

    #[inline]
    fn set_bit(&mut self, id: NodeId) {
        if self.many.len() <= id.index() / 64 {
            self.many.resize(id.index() / 64 + 1, 0);
        }
        self.many[id.index() / 64] |= 1 << (id.index() % 64);
    }
}

impl FromIterator<NodeId> for NodeSet {
    fn from_iter<I: IntoIterator<Item = NodeId>>(ids: I) -> Self {
        let mut set = Self::default();
        ids.into_iter().for_each(|id| _ = set.insert(id));
        set
    }
}
