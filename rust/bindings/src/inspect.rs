//! Comparing graphs, and choosing what to draw of them.

use pyo3::{prelude::*, types::PyDict};
use tfedit_core::{
    Result,
    graph::Graph,
    passes::{
        diff::{self as comparing, Comparison},
        picture::{self, Picture},
    },
};

use crate::{
    args::{Many, Ref},
    body::Body,
    errors::Outcome,
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Changes>()?;
    module.add_function(wrap_pyfunction!(diff, module)?)?;
    module.add_function(wrap_pyfunction!(picture_of_diff, module)?)?;
    module.add_function(wrap_pyfunction!(picture_around, module)?)?;
    module.add_function(wrap_pyfunction!(picture_of_scope, module)?)
}

/// The changes, by kind. They become Python objects only as they are read.
#[pyclass(frozen, module = "tfedit._core")]
struct Changes(comparing::Changes);

type Text<'a> = Option<&'a str>;
type ChangeFields<'a> = (&'a str, Text<'a>, Text<'a>, Text<'a>, Text<'a>, Text<'a>, Option<f64>, Option<u64>);

#[pymethods]
impl Changes {
    fn counts(&self) -> Vec<(&str, usize)> {
        self.0.chunk_by(|a, b| a.kind == b.kind).map(|run| (run[0].kind.name(), run.len())).collect()
    }

    fn fields(&self, start: usize, stop: usize) -> Vec<ChangeFields<'_>> {
        let changes = self.0.iter().take(stop).skip(start);
        let fields = changes.map(|change| {
            let [node, function, key, before, after] =
                [&change.node, &change.function, &change.key, &change.before, &change.after]
                    .map(Option::as_deref);
            let (largest, elements) = change.distance.map(|d| (d.largest, d.elements)).unzip();
            (change.kind.name(), node, function, key, before, after, largest.flatten(), elements)
        });
        fields.collect()
    }
}

fn compare<T: Send>(
    py: Python<'_>,
    [a, b]: [&Body; 2],
    ignored: &[String],
    read: impl FnOnce(Comparison<'_>) -> T + Send,
) -> Outcome<T> {
    let run = |a: &Graph, b: &Graph| Ok(read(Comparison::new(a, b, ignored)?));
    a.handle.detached_with(py, &b.handle, |a, b| {
        a.settle()?;
        match b {
            Some(b) => b.settle().map_err(Into::into).and_then(|()| run(a, b)),
            None => run(a, a),
        }
    })
}

#[pyfunction]
fn diff(py: Python<'_>, a: &Body, b: &Body, ignored: Vec<String>) -> Outcome<Changes> {
    compare(py, [a, b], &ignored, |comparison| Changes(comparison.into_changes()))
}

#[pyfunction]
fn picture_of_diff<'py>(
    py: Python<'py>,
    a: &Body,
    b: &Body,
    ignored: Vec<String>,
    depth: usize,
    most: usize,
) -> Outcome<Bound<'py, PyDict>> {
    Ok(to_python(
        py,
        compare(py, [a, b], &ignored, |comparison| picture::changes(&comparison, depth, most))?,
    )?)
}

#[pyfunction]
fn picture_around<'py>(
    py: Python<'py>,
    body: &Body,
    nodes: Many<Ref>,
    depth: usize,
    most: usize,
) -> Outcome<Bound<'py, PyDict>> {
    let handle = &body.handle;
    let picture = handle.detached(py, |graph| {
        graph.settle()?;
        let body = graph.body_mut(handle.scope)?;
        let focus = nodes.0.iter().map(|node| Ok(node.target(handle, body)?.node()));
        let focus = focus.collect::<Result<Vec<_>>>()?;
        Ok(picture::around(body, &focus, depth, most))
    })?;
    Ok(to_python(py, picture)?)
}

#[pyfunction]
fn picture_of_scope<'py>(
    py: Python<'py>,
    body: &Body,
    scope: &str,
    most: usize,
) -> Outcome<Bound<'py, PyDict>> {
    let picture = body.handle.detached(py, |graph| {
        graph.settle()?;
        Ok(picture::overview(graph.body(body.handle.scope)?, scope, most)?)
    })?;
    Ok(to_python(py, picture)?)
}

fn to_python(py: Python<'_>, picture: Picture) -> PyResult<Bound<'_, PyDict>> {
    let word = |variant: &dyn std::fmt::Debug| format!("{variant:?}").to_lowercase();
    let items = picture.items.iter().map(|i| (&i.title, &i.details, word(&i.figure), word(&i.mark), i.frame));
    let frames = picture.frames.iter().map(|frame| (&frame.title, frame.parent));
    let arrows = picture.arrows.iter().map(|a| (a.from, a.to, word(&a.line), word(&a.mark), a.count, a.port));
    let result = PyDict::new(py);
    result.set_item("items", items.collect::<Vec<_>>())?;
    result.set_item("frames", frames.collect::<Vec<_>>())?;
    result.set_item("arrows", arrows.collect::<Vec<_>>())?;
    result.set_item("notes", &picture.notes)?;
    Ok(result)
}
