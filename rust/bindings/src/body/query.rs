//! Looking nodes up.

use pyo3::{
    prelude::*,
    types::{PyList, PyString},
};
use tfedit_core::graph::{Link, Query, Scope};
use tfedit_core::io::{LOOK_AHEAD, prefetch};

use super::Body;
use crate::{
    args::{Many, Ref},
    errors::Outcome,
    node::{Node, NodeIterator, Output},
};

fn follower(control: bool) -> impl Fn(Link) -> bool {
    move |link| if control { link.is_dependency() } else { link.data().is_some() }
}

#[pymethods]
impl Body {
    fn __len__(&self, py: Python<'_>) -> Outcome<usize> {
        self.handle.read(py, |body| Ok(body.len()))
    }

    fn __contains__(&self, py: Python<'_>, node: &Bound<'_, PyAny>) -> Outcome<bool> {
        let node = Ref::of(node)?;
        self.handle.read(py, |body| {
            Ok(match node {
                Some(Ref::Name(name)) => body.find(&name).is_some(),
                node => {
                    node.is_some_and(|node| node.node(&self.handle, body).is_ok_and(|id| body.exists(id)))
                }
            })
        })
    }

    fn __getitem__(&self, py: Python<'_>, node: Ref) -> Outcome<Node> {
        self.handle.read(py, |body| Ok(self.handle.node(node.node(&self.handle, body)?)))
    }

    /// The nodes in order. Nodes that are removed meanwhile are skipped, and new ones are not visited.
    fn __iter__(&self, py: Python<'_>) -> Outcome<NodeIterator> {
        let ids: Vec<_> = self.handle.read(py, |body| Ok(body.nodes().collect()))?;
        Ok(NodeIterator { handle: self.handle.clone(), ids: ids.into_iter() })
    }

    /// The node with this name, or `None`.
    fn get(&self, py: Python<'_>, name: &str) -> Outcome<Option<Node>> {
        self.handle.read(py, |body| Ok(body.find(name).map(|id| self.handle.node(id))))
    }

    /// The output that a name such as `"a:1"` stands for.
    fn tensor(&self, py: Python<'_>, tensor: Ref) -> Outcome<Output> {
        self.handle.edit(py, |body| Ok(self.handle.output(tensor.tensor(&self.handle, body)?)))
    }

    /// The names of all nodes, in order.
    fn names<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyList>> {
        self.handle.read(py, |body| {
            let ids: Vec<_> = body.nodes().collect();
            let name = |index: usize| {
                ids.get(index + LOOK_AHEAD)
                    .into_iter()
                    .for_each(|&ahead| prefetch(body.name(ahead).as_bytes()));
                PyString::new(py, body.name(ids[index]))
            };
            Ok(PyList::new(py, (0..ids.len()).map(name))?)
        })
    }

    /// The nodes that match all that is given, in order.
    ///
    /// `op` is one op or several. `name` is a glob on the whole name, in which `*` also matches `/`.
    /// `regex` is searched for in the name. `scope` matches that node and all under `scope/`.
    /// With `functions`, the functions of the graph, or those that this function needs, are searched too.
    #[pyo3(signature = (op = None, name = None, *, regex = None, scope = None, device = None, functions = false))]
    #[expect(clippy::too_many_arguments, reason = "they are the keyword arguments")]
    fn find(
        &self,
        py: Python<'_>,
        op: Option<Many<String>>,
        name: Option<&str>,
        regex: Option<&str>,
        scope: Option<String>,
        device: Option<String>,
        functions: bool,
    ) -> Outcome<Vec<Node>> {
        let mut query = Query::default();
        (query.ops, query.scope, query.device) = (op.map(|ops| ops.0), scope, device);
        name.map(|glob| query.require_glob(glob)).transpose()?;
        regex.map(|pattern| query.require_regex(pattern)).transpose()?;
        self.handle.detached(py, |graph| {
            let scopes = match self.handle.scope {
                own if !functions => vec![own],
                Scope::Main => graph.scopes(),
                own => {
                    let needed = graph.reachable_functions(&[own])?.into_iter().map(Scope::from);
                    [own].into_iter().chain(needed.filter(|&scope| scope != own)).collect()
                }
            };
            let mut found = Vec::new();
            for scope in scopes {
                found.extend(self.handle.at(scope).nodes(graph.body(scope)?.select(&query)));
            }
            Ok(found)
        })
    }

    /// All that the nodes depend on, in order; without `control`, through data edges only.
    #[pyo3(signature = (nodes, *, control = true))]
    fn ancestors(&self, py: Python<'_>, nodes: Many<Ref>, control: bool) -> Outcome<Vec<Node>> {
        let found = self.handle.edit_detached(py, |body| {
            Ok(body.ancestors(&nodes.nodes(&self.handle, body)?, follower(control)))
        })?;
        Ok(self.handle.nodes(found))
    }

    /// All that depend on the nodes, in order; without `control`, through data edges only.
    #[pyo3(signature = (nodes, *, control = true))]
    fn descendants(&self, py: Python<'_>, nodes: Many<Ref>, control: bool) -> Outcome<Vec<Node>> {
        let found = self.handle.edit_detached(py, |body| {
            Ok(body.descendants(&nodes.nodes(&self.handle, body)?, follower(control)))
        })?;
        Ok(self.handle.nodes(found))
    }

    /// All nodes, each after its inputs. A v1 loop's Merge comes before its NextIteration.
    fn topological_order(&self, py: Python<'_>) -> Outcome<Vec<Node>> {
        Ok(self.handle.nodes(self.handle.edit_detached(py, |body| Ok(body.topological_order()?))?))
    }

    /// Recomputes the index and raises if it differs. For tests.
    fn _audit(&self, py: Python<'_>) -> Outcome<()> {
        self.handle.read(py, |body| Ok(body.audit().map_err(pyo3::exceptions::PyAssertionError::new_err)?))
    }
}
