//! The structural faults that stop TensorFlow from importing a graph.

use std::fmt;

use hashbrown::HashSet;

use super::{
    Body, CallKind, EdgeId, Graph, Link, NodeId, Role, Scope, accepts, is_legal_name, types::Layout,
};
use crate::{Result, io::parallel, tensor::DType};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// A short fixed label, such as `missing-input`.
    pub kind: &'static str,
    pub node: String,
    pub function: Option<String>,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Graph {
    /// The faults that stop TensorFlow's import, which looks into plain calls but not into branches,
    /// loops or unused functions. `strict` adds those, and calls that do not fit their callee.
    pub fn check(&self, strict: bool) -> Result<Vec<Problem>> {
        let mut scopes = if strict { self.scopes() } else { vec![Scope::Main] };
        let (mut seen, mut problems, mut next) = (HashSet::<_>::from_iter(scopes.clone()), Vec::new(), 0);
        while let Some(&scope) = scopes.get(next) {
            next += 1;
            let body = self.body(scope)?;
            problems.extend(body.problems(strict));
            let is_plain =
                |&id: &NodeId| matches!(body.call_kind(id), CallKind::ByName | CallKind::Partitioned);
            let is_opaque = |body: &Body, id| body.has_flag(id, "_disable_call_shape_inference");
            for id in body
                .nodes()
                .take_while(|_| self.has_functions())
                .filter(is_plain)
                .filter(|&id| !is_opaque(body, id))
            {
                for callee in
                    self.callees(body, id).into_iter().take(1).filter(|&callee| seen.insert(callee.into()))
                {
                    let function = self.body(callee)?;
                    scopes.extend(
                        (!is_opaque(function, function.function_interface()?.header))
                            .then_some(Scope::from(callee)),
                    );
                }
            }
        }
        Ok(problems)
    }
}

impl Body {
    /// Every fault of this body, in the order of its nodes; with `calls`, misfit calls too.
    pub fn problems(&self, calls: bool) -> Vec<Problem> {
        let size = parallel::share_size(self.nodes.len(), 8192);
        let shares = (0..self.nodes.len()).step_by(size).map(|start| self.entries().skip(start).take(size));
        let found = parallel::map(shares, |ids| {
            let mut problems = Vec::new();
            for id in ids {
                self.reference_problems(id, &mut problems);
                self.type_problems(id, &mut problems);
                if calls {
                    self.call_problems(id, &mut problems);
                }
            }
            problems
        });
        let mut problems = found.concat();
        let duplicates = self.by_name.shadowed().into_iter();
        problems.extend(
            duplicates.map(|id| self.problem("duplicate-name", id, "has the name of an earlier node")),
        );
        if self.ranks_are_broken
            || self.edges.iter().any(|edge| edge.is_linked && self.is_level(edge.user, edge.link))
        {
            let cycles = self.sort().1.into_iter();
            problems.extend(
                cycles
                    .map(|c| Problem { message: self.describe_cycle(&c), ..self.problem("cycle", c[0], "") }),
            );
        }
        problems
    }

    /// With ranks intact, a cycle can only run along such edges.
    fn is_level(&self, user: NodeId, link: Link) -> bool {
        link.is_dependency() && self.nodes[user.index()].rank == self.nodes[link.node().index()].rank
    }

    pub(crate) fn problem(&self, kind: &'static str, id: NodeId, text: impl fmt::Display) -> Problem {
        let (node, function) = (self.name(id).to_owned(), self.function_name().map(str::to_owned));
        Problem { kind, node, function, message: format!("{} {text}", self.describe(id)) }
    }

    fn reference_problems(&self, id: NodeId, problems: &mut Vec<Problem>) {
        let (head, is_top_level) = (self.head(id), self.interface.is_none());
        if head.role == Role::Op && is_top_level && !is_legal_name(self.name(id)) {
            problems.push(self.problem("illegal-name", id, "has a name that TensorFlow does not allow"));
        }
        if head.role == Role::Op && self.op(id).is_empty() {
            problems.push(self.problem("missing-op", id, "has no op"));
        }
        if head.is_misordered && self.verbatim(id).is_some() {
            problems.push(self.problem("input-order", id, "has a data input after a control input"));
        }
        if matches!(head.role, Role::Return | Role::ControlReturn) && self.edges(id).is_empty() {
            problems.push(self.problem("missing-return", id, "is given no value"));
        }
        for link in self.links(id).filter(|link| self.role(link.node()) == Role::Missing) {
            let name = self.name(link.node());
            if link.is_dependency() {
                problems.push(self.problem(
                    "missing-input",
                    id,
                    format_args!("takes '{name}', which does not exist"),
                ));
            } else if is_top_level {
                // In a function, TensorFlow ignores a group that names no node.
                let text = format_args!("is colocated with '{name}', which does not exist");
                problems.push(self.problem("dangling-colocation", id, text));
            }
        }
    }

    /// Missing attributes, and inputs of the wrong number, port or dtype.
    pub(crate) fn type_problems(&self, id: NodeId, problems: &mut Vec<Problem>) {
        let (signature, record, edges) = (self.signature(id), self.record(id), self.data_edges(id));
        let required =
            signature.iter().flat_map(|signature| &signature.attrs).filter(|attr| attr.default.is_none());
        for attr in required.filter(|attr| record.attr(&attr.name).is_none()) {
            problems.push(self.problem(
                "missing-attribute",
                id,
                format_args!("lacks the attribute '{}'", attr.name),
            ));
        }
        // One entry can stand for a whole list in a function, and then positions tell nothing.
        let is_list = |tensor| self.whole_list(tensor).is_some() || self.is_list_argument(tensor.node);
        let has_lists = self.interface.is_some() && self.inputs(id).any(is_list);
        let layout =
            signature.as_deref().filter(|_| !has_lists).and_then(|s| Layout::of(&s.inputs, s, record));
        let layout = layout.filter(|layout| {
            if layout.len() != edges.len() {
                let text = format_args!("has {} data input(s), but takes {}", edges.len(), layout.len());
                problems.push(self.problem("input-count", id, text));
            }
            layout.len() == edges.len()
        });
        for (slot, &edge) in edges.iter().enumerate() {
            let expected = match &layout {
                None if self.role(id) == Role::Return => self.declared_dtype(id),
                layout => layout.as_ref().and_then(|layout| layout.dtype(slot)),
            };
            problems.extend(self.edge_problem(edge, slot, expected));
        }
    }

    pub(super) fn edge_problem(&self, edge: EdgeId, slot: usize, expected: Option<DType>) -> Option<Problem> {
        let (user, tensor) = (self.user(edge), self.link(edge).data()?);
        let Some(actual) = self.dtype(tensor) else {
            let cause = self.check_port(tensor).err()?;
            return Some(self.problem("bad-port", user, format_args!("has a bad input {slot}: {cause}")));
        };
        let expected = expected.filter(|&expected| !accepts(expected, actual))?;
        let text =
            format_args!("needs {expected} as input {slot}, but '{}' is {actual}", self.tensor_name(tensor));
        Some(self.problem("dtype-mismatch", user, text))
    }

    /// Recomputes what the index derives, and describes the first difference. For tests.
    pub fn audit(&self) -> Result<(), String> {
        let require = |holds: bool, what: &str, id: NodeId| {
            holds.then_some(()).ok_or(format!("{what}: {}", self.describe(id)))
        };
        let mut uses = vec![Vec::new(); self.nodes.len()];
        for id in self.entries() {
            let node = &self.nodes[id.index()];
            require(
                self.role(id) != Role::Removed || node.inputs.is_empty(),
                "edges into a removed node",
                id,
            )?;
            let data_first =
                self.links(id).enumerate().all(|(i, l)| l.data().is_some() == (i < node.data_count as usize));
            require(data_first, "data inputs out of place", id)?;
            for &edge in self.edges(id) {
                let (link, source) = (self.link(edge), &self.nodes[self.link(edge).node().index()]);
                require(self.user(edge) == id && self.is_linked(edge), "an edge of another node", id)?;
                require(source.head.role.is_named(), "an edge from what cannot be named", id)?;
                let rises = source.rank <= node.rank || !link.is_dependency() || self.is_back_edge(id, link);
                require(rises || self.ranks_are_broken, "a falling rank", id)?;
                require(
                    !source.is_shapeless || node.is_shapeless || link.data().is_none(),
                    "shapes downstream",
                    id,
                )?;
                uses[link.node().index()].push(edge);
            }
            let found = || self.find_entry(self.name(id)).is_some_and(|first| first <= id);
            require(!self.role(id).is_named() || found(), "a name that is not found", id)?;
            let listed = || self.by_op.get().is_none_or(|by_op| by_op[node.head.op.0 as usize].contains(&id));
            require(self.role(id) != Role::Op || listed(), "missing from the op index", id)?;
        }
        for id in self.entries() {
            uses[id.index()].sort_unstable_by_key(|&edge| (self.user(edge), edge));
            require(uses[id.index()] == self.uses_where(id, |_| true), "a wrong list of uses", id)?;
        }
        let named = self.entries().filter(|&id| self.role(id).is_named()).count();
        let counts_agree = self.op_count == self.nodes().count() && named == self.by_name.entry_count();
        counts_agree.then_some(()).ok_or("a wrong count of nodes or names".to_owned())
    }
}
