//! Handles to one node and to one of its outputs.

use pyo3::{
    prelude::*,
    sync::PyOnceLock,
    types::{PyList, PyString, PyType},
};
use tfedit_core::{
    error,
    graph::{self, Body, Link, NodeId, Role, Wanted},
};

use crate::{
    args::live,
    errors::Outcome,
    handle::{Handle, Store},
    tensors::{dtype_to_python, shape_to_python, tensor_from_python, tensor_to_python},
};

/// A node of a graph or function. It follows its node through renames, and raises once that is removed.
#[pyclass(frozen, eq, module = "tfedit")]
#[derive(PartialEq)]
pub struct Node {
    pub handle: Handle,
    pub id: NodeId,
}

/// One output tensor of a node.
#[pyclass(frozen, eq, module = "tfedit")]
#[derive(PartialEq)]
pub struct Output {
    pub handle: Handle,
    pub tensor: graph::Output,
}

impl Handle {
    pub fn node(&self, id: NodeId) -> Node {
        Node { handle: self.clone(), id }
    }

    pub fn nodes(&self, ids: impl IntoIterator<Item = NodeId>) -> Vec<Node> {
        ids.into_iter().map(|id| self.node(id)).collect()
    }

    pub fn output(&self, tensor: graph::Output) -> Output {
        Output { handle: self.clone(), tensor }
    }

    pub fn outputs(&self, tensors: impl IntoIterator<Item = graph::Output>) -> Vec<Output> {
        tensors.into_iter().map(|tensor| self.output(tensor)).collect()
    }
}

/// A list that refuses changes, which would otherwise be lost without a word.
fn snapshot<'py, T: IntoPyObject<'py>>(py: Python<'py>, items: Vec<T>) -> Outcome<Bound<'py, PyAny>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let list =
        CLASS.import(py, "tfedit.values", "Snapshot")?.call0()?.cast_into::<PyList>().map_err(PyErr::from)?;
    // This is the list's own append, not the method that refuses.
    items.into_iter().try_for_each(|item| list.append(item))?;
    Ok(list.into_any())
}

impl Node {
    fn read<T>(&self, py: Python<'_>, call: impl FnOnce(&Body, NodeId) -> T) -> Outcome<T> {
        self.handle.read(py, |body| Ok(call(body, live(body, self.id)?)))
    }
}

#[pymethods]
impl Node {
    #[getter]
    fn name<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyString>> {
        self.read(py, |body, id| PyString::new(py, body.name(id)))
    }

    #[setter]
    fn set_name(&self, py: Python<'_>, name: &str) -> Outcome<()> {
        let scope = self.handle.scope;
        self.handle.graph(py, |graph| Ok(graph.rename(scope, &[(live(graph.body(scope)?, self.id)?, name)])?))
    }

    #[getter]
    fn op<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyString>> {
        self.read(py, |body, id| PyString::new(py, body.op(id)))
    }

    #[setter]
    fn set_op(&self, py: Python<'_>, op: &str) -> Outcome<()> {
        self.handle.edit(py, |body| Ok(body.set_op(live(body, self.id)?, op)?))
    }

    #[getter]
    fn device<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyString>> {
        self.read(py, |body, id| PyString::new(py, body.device(id)))
    }

    #[setter]
    fn set_device(&self, py: Python<'_>, device: &str) -> Outcome<()> {
        self.handle.edit(py, |body| Ok(body.set_device(&[live(body, self.id)?], device)?))
    }

    /// The function that it is in, or `None` at the top level.
    #[getter]
    fn function<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let wrap = |_| py.import("tfedit.functions")?.call_method1("Function", (Store(self.handle.clone()),));
        self.handle.scope.function().map(wrap).transpose()
    }

    /// The attributes, as a mutable mapping of plain Python values.
    #[getter]
    fn attrs<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        CLASS.import(this.py(), "tfedit.body", "Attrs")?.call1((this,))
    }

    /// The data inputs, in order.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        snapshot(py, self.read(py, |body, id| self.handle.outputs(body.inputs(id)))?)
    }

    /// The nodes that must run first.
    #[getter]
    fn control_inputs<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        snapshot(py, self.read(py, |body, id| self.handle.nodes(body.control_inputs(id)))?)
    }

    /// All outputs; for an op without a signature, those that are known to exist.
    #[getter]
    fn outputs(&self, py: Python<'_>) -> Outcome<Vec<Output>> {
        self.read(py, |body, id| self.handle.outputs(body.outputs(id)))
    }

    /// The nodes that take one of its outputs or wait for it, in graph order.
    #[getter]
    fn consumers(&self, py: Python<'_>) -> Outcome<Vec<Node>> {
        self.read(py, |body, id| self.handle.nodes(body.consumers(id, Link::is_dependency)))
    }

    /// The nodes that wait for it, in graph order.
    #[getter]
    fn control_consumers(&self, py: Python<'_>) -> Outcome<Vec<Node>> {
        self.read(py, |body, id| {
            self.handle.nodes(body.consumers(id, |link| matches!(link, Link::Control(_))))
        })
    }

    /// The names of its colocation groups: its own name when none is set.
    #[getter]
    fn colocation<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        let names =
            |body: &Body, id| body.colocation(id).iter().map(|&group| body.name(group).to_owned()).collect();
        snapshot::<String>(py, self.read(py, names)?)
    }

    /// A constant's value, as a read-only array. Literals that are assigned keep its dtype.
    #[getter]
    fn value<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        let value = self.read(py, |body, id| {
            body.constant(id)?
                .ok_or_else(|| error!(Invalid, "{} is not a constant, so it has no value", body.describe(id)))
        })??;
        tensor_to_python(py, &value)
    }

    #[setter]
    pub fn set_value(&self, py: Python<'_>, value: &Bound<'_, PyAny>) -> Outcome<()> {
        let dtype = self.read(py, |body, id| body.dtype(id.output(0)))?;
        let has_own_dtype = value.hasattr("dtype")?;
        let wanted = Wanted::from(dtype.filter(|_| !has_own_dtype));
        let value = tensor_from_python(value, &wanted)?;
        self.handle.edit(py, |body| Ok(body.set_value(live(body, self.id)?, value)?))
    }

    fn __hash__(&self) -> usize {
        self.id.index()
    }

    fn __repr__(&self, py: Python<'_>) -> Outcome<String> {
        const MOST_INPUTS: usize = 6;
        self.handle.read(py, |body| {
            if body.role(self.id) != Role::Op {
                return Ok(format!("<Node: {}>", body.describe(self.id)));
            }
            let spell = |link: Link| {
                link.data().map_or_else(|| format!("^{}", body.name(link.node())), |t| body.tensor_name(t))
            };
            let links = body.links(self.id).filter(|link| link.is_dependency());
            let mut inputs: Vec<_> = links.take(MOST_INPUTS + 1).map(spell).collect();
            inputs.get_mut(MOST_INPUTS).into_iter().for_each(|extra| *extra = "...".to_owned());
            let device = Some(body.device(self.id)).filter(|device| !device.is_empty());
            let device = device.map(|device| format!(" on {device}")).unwrap_or_default();
            Ok(format!(
                "<Node '{}' = {}({}){device}>",
                body.name(self.id),
                body.op(self.id),
                inputs.join(", ")
            ))
        })
    }
}

impl Output {
    fn read<T>(&self, py: Python<'_>, call: impl FnOnce(&Body) -> T) -> Outcome<T> {
        self.handle.node(self.tensor.node).read(py, |body, _| call(body))
    }
}

#[pymethods]
impl Output {
    /// `node:0`, or `node:output:0` inside a function.
    #[getter]
    fn name(&self, py: Python<'_>) -> Outcome<String> {
        self.read(py, |body| body.tensor_name(self.tensor))
    }

    #[getter]
    fn node(&self) -> Node {
        self.handle.node(self.tensor.node)
    }

    /// Its position among the node's outputs.
    #[getter]
    fn index(&self, py: Python<'_>) -> Outcome<usize> {
        Ok(self.read(py, |body| self.tensor.index().ok_or_else(|| body.unknown_outputs(self.tensor.node)))??)
    }

    /// `None` when the op has no signature or lacks the attribute that tells it.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> Outcome<Option<Bound<'py, PyAny>>> {
        Ok(self
            .read(py, |body| body.dtype(self.tensor))?
            .map(|dtype| dtype_to_python(py, dtype))
            .transpose()?)
    }

    /// The shape that the graph records, with `None` for unknown sizes; `None` if it records none.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyAny>> {
        let shape = self.handle.read_settled(py, |body| {
            Ok(body.shape(live(body, self.tensor.node)?.output(self.tensor.port)))
        })?;
        Ok(shape_to_python(py, shape.as_ref())?)
    }

    /// The nodes that take it, in graph order.
    #[getter]
    fn consumers(&self, py: Python<'_>) -> Outcome<Vec<Node>> {
        self.read(py, |body| {
            self.handle.nodes(body.consumers(self.tensor.node, |link| link == Link::Data(self.tensor)))
        })
    }

    fn __hash__(&self) -> usize {
        self.tensor.node.index().rotate_left(8) ^ self.tensor.port as usize
    }

    fn __repr__(&self, py: Python<'_>) -> Outcome<String> {
        self.handle.read_settled(py, |body| {
            if body.role(self.tensor.node) == Role::Removed {
                return Ok(format!("<Output of {}>", body.describe(self.tensor.node)));
            }
            let info = body.tensor_info(self.tensor);
            let dtype = info.dtype.map(|dtype| format!(" {dtype}")).unwrap_or_default();
            let shape = info.shape.map(|shape| format!(" {shape}")).unwrap_or_default();
            Ok(format!("<Output '{}'{dtype}{shape}>", info.name))
        })
    }
}

#[pyclass(module = "tfedit._core")]
pub struct NodeIterator {
    pub handle: Handle,
    pub ids: std::vec::IntoIter<NodeId>,
}

#[pymethods]
impl NodeIterator {
    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> Outcome<Option<Node>> {
        self.handle.read(py, |body| {
            Ok(self.ids.find(|&id| body.role(id) == Role::Op).map(|id| self.handle.node(id)))
        })
    }
}
