//! Compiled patterns, and substituting for their matches.

use pyo3::prelude::*;
use tfedit_core::{
    Result,
    graph::Link,
    ops,
    passes::pattern::{self, OpTerm, Substitution, Term},
};

use crate::{
    args::{Many, Ref, live},
    attrs::{attr_from_python, attr_to_python, declared_kind},
    body::Body,
    errors::Outcome,
    node::{Node, Output},
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Matcher>()?;
    module.add_function(wrap_pyfunction!(attr_or_default, module)?)?;
    module.add_function(wrap_pyfunction!(id_limit, module)?)?;
    module.add_function(wrap_pyfunction!(substitute, module)?)
}

/// The fields of a `tfedit.patterns.Op` that are tested natively.
#[derive(FromPyObject)]
struct OpFields<'py> {
    ops: Vec<String>,
    is_open: bool,
    commutative: Option<bool>,
    attr_values: Vec<(String, Vec<Bound<'py, PyAny>>)>,
    port: Option<u32>,
    single_use: bool,
}

impl OpFields<'_> {
    fn into_term(self, inputs: Vec<usize>) -> Outcome<Term> {
        let mut attrs = Vec::new();
        for (key, values) in self.attr_values {
            let kind = self.ops.iter().find_map(|op| declared_kind(ops::builtin(op).map(|op| &**op), &key));
            let values = values.iter().map(|value| attr_from_python(&key, value, kind.as_deref()));
            let values = values.collect::<Outcome<_>>()?;
            attrs.push((key, values));
        }
        let Self { ops, is_open, commutative: is_commutative, port, single_use: is_single_use, .. } = self;
        Ok(Term::Op(OpTerm { ops, inputs, is_open, is_commutative, attrs, port, is_single_use }))
    }
}

#[pyclass(frozen, module = "tfedit._core")]
struct Matcher(pattern::Pattern);

#[pymethods]
impl Matcher {
    /// Each term is its name, the positions of its parts and, unless it is a choice or a wildcard, its op.
    #[new]
    fn new(terms: Vec<(Option<String>, Vec<usize>, Option<OpFields<'_>>)>) -> Outcome<Self> {
        let convert = |(name, parts, op): (_, Vec<usize>, Option<OpFields>)| match op {
            Some(op) => Ok((op.into_term(parts)?, name)),
            None => Ok((if parts.is_empty() { Term::Any } else { Term::OneOf(parts) }, name)),
        };
        Ok(Self(pattern::Pattern::new(terms.into_iter().map(convert).collect::<Outcome<_>>()?)?))
    }

    /// With `root`, which may have been removed, only the matches there.
    fn find(
        &self,
        py: Python<'_>,
        body: &Body,
        root: Option<&Node>,
        every_way: bool,
    ) -> Outcome<Vec<Vec<Option<Output>>>> {
        let handle = &body.handle;
        let found = match root {
            Some(root) => handle.read(py, |body| {
                Ok(if root.handle == *handle {
                    self.0.find(body, Some(root.id), every_way)
                } else {
                    Vec::new()
                })
            }),
            None => handle.detached(py, |graph| Ok(self.0.find(graph.body(handle.scope)?, None, every_way))),
        }?;
        let outputs = |bindings: pattern::Bindings| {
            bindings.into_iter().map(|tensor| Some(handle.output(tensor?))).collect()
        };
        Ok(found.into_iter().map(outputs).collect())
    }

    fn explain(&self, py: Python<'_>, body: &Body, root: Ref) -> Outcome<Option<String>> {
        let handle = &body.handle;
        handle.read(py, |body| Ok(self.0.explain(body, root.node(handle, body)?)))
    }
}

/// The attribute or its default, alone in a list, which is empty if there is neither.
#[pyfunction]
fn attr_or_default<'py>(py: Python<'py>, node: &Node, key: &str) -> Outcome<Vec<Bound<'py, PyAny>>> {
    let value =
        node.handle.read_settled(py, |body| Ok(body.attr_value_or_default(live(body, node.id)?, key)?))?;
    value.iter().map(|value| attr_to_python(py, value)).collect()
}

#[pyfunction]
fn id_limit(py: Python<'_>, body: &Body) -> Outcome<usize> {
    body.handle.read(py, |body| Ok(body.id_limit()))
}

#[pyfunction]
fn substitute(
    py: Python<'_>,
    body: &Body,
    root: Ref,
    matched: Many<Ref>,
    results: Vec<Option<Ref>>,
    first_new: usize,
    kept: Many<Ref>,
) -> Outcome<()> {
    let handle = &body.handle;
    handle.edit(py, |body| {
        let as_tensor = |link: Link| link.data().unwrap_or(link.node().output(0));
        let results = results
            .iter()
            .map(|result| result.as_ref().map(|r| r.target(handle, body).map(as_tensor)).transpose());
        let results = results.collect::<Result<_>>()?;
        // The replacement may have removed some of these itself.
        let living = |nodes: &Many<Ref>| {
            nodes.0.iter().filter_map(|node| node.node(handle, body).ok()).collect::<Vec<_>>()
        };
        let (matched, kept) = (living(&matched), living(&kept).into_iter().collect());
        let substitution = Substitution { root: root.node(handle, body)?, matched, results, first_new, kept };
        Ok(pattern::substitute(body, &substitution)?)
    })
}
