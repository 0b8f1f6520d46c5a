//! Arguments that name nodes and tensors.

use pyo3::{
    exceptions::PyTypeError,
    prelude::*,
    pybacked::PyBackedStr,
    types::{PyBytes, PyString},
};
use tfedit_core::{
    Result, bail,
    graph::{self, Body, Control, Link, NodeId, Role},
};

use crate::{
    handle::Handle,
    node::{Node, Output},
};

/// A `Node`, an `Output`, or the name of either.
pub enum Ref {
    Name(PyBackedStr),
    Node(Handle, NodeId),
    Output(Handle, graph::Output),
}

impl Ref {
    pub fn of(value: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        Ok(if value.is_instance_of::<PyString>() {
            Some(Self::Name(value.extract()?))
        } else if let Ok(node) = value.cast::<Node>() {
            Some(Self::Node(node.get().handle.clone(), node.get().id))
        } else {
            value
                .cast::<Output>()
                .ok()
                .map(|output| Self::Output(output.get().handle.clone(), output.get().tensor))
        })
    }

    pub fn node(&self, handle: &Handle, body: &Body) -> Result<NodeId> {
        match self {
            Self::Name(name) => match (body.find(name), name.split_once(':')) {
                (Some(id), _) => Ok(id),
                (None, Some((node, _))) if body.find(node).is_some() => {
                    bail!(NotFound, "'{name}' names a tensor, where a node is needed; its node is '{node}'")
                }
                _ => body.get(name),
            },
            Self::Node(owner, id) | Self::Output(owner, graph::Output { node: id, .. }) => {
                if owner != handle {
                    bail!(Invalid, "the node belongs to another graph or function; pass its name instead");
                }
                if body.role(*id) == Role::Missing { body.get(body.name(*id)) } else { live(body, *id) }
            }
        }
    }

    pub fn tensor(&self, handle: &Handle, body: &mut Body) -> Result<graph::Output> {
        let tensor = match self {
            Self::Name(name) => return body.tensor(name),
            Self::Node(..) => self.node(handle, body)?.output(0),
            Self::Output(_, tensor) => self.node(handle, body)?.output(tensor.port),
        };
        body.check_port(tensor).map(|()| tensor)
    }

    /// Like [`Self::tensor`], but a name that a broken graph refers to without defining it will do.
    pub fn used_tensor(&self, handle: &Handle, body: &mut Body) -> Result<graph::Output> {
        let missing = match self {
            Self::Name(text) => {
                let (name, port) = graph::split_port(text).unwrap_or((text, 0));
                body.find_entry(name).map(|id| id.output(port))
            }
            Self::Node(owner, id) => (owner == handle).then(|| id.output(0)),
            Self::Output(owner, tensor) => (owner == handle).then_some(*tensor),
        };
        missing
            .filter(|tensor| body.role(tensor.node) == Role::Missing)
            .map_or_else(|| self.tensor(handle, body), Ok)
    }

    /// Like [`Self::node`], with the same allowance as [`Self::used_tensor`].
    pub fn used_node(&self, handle: &Handle, body: &Body) -> Result<NodeId> {
        match self {
            Self::Name(name) => {
                body.find_entry(name.trim_start_matches('^')).map_or_else(|| self.node(handle, body), Ok)
            }
            Self::Node(owner, id) if owner == handle => live(body, *id),
            _ => self.node(handle, body),
        }
    }

    /// A node as a whole, with or without `^`, or one of its outputs.
    pub fn control(&self, handle: &Handle, body: &mut Body) -> Result<Control> {
        match self {
            Self::Name(name) if !name.contains(':') => {
                body.get(name.trim_start_matches('^')).map(Control::Node)
            }
            Self::Node(..) => self.node(handle, body).map(Control::Node),
            _ => self.tensor(handle, body).map(Control::Output),
        }
    }

    /// As a target to run or fetch. A node with outputs stands for its first.
    pub fn target(&self, handle: &Handle, body: &mut Body) -> Result<Link> {
        Ok(match self.control(handle, body)? {
            Control::Node(id) if body.output_count(id) == Some(0) => Link::Control(id),
            Control::Node(id) => Link::Data(id.output(0)),
            Control::Output(tensor) => Link::Data(tensor),
        })
    }
}

/// Refuses a handle to a node that is gone.
#[inline]
pub fn live(body: &Body, id: NodeId) -> Result<NodeId> {
    if body.role(id) == Role::Removed {
        bail!(Invalid, "the node '{}' has been removed", body.name(id));
    }
    Ok(id)
}

impl<'py> FromPyObject<'_, 'py> for Ref {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let refuse = || {
            PyTypeError::new_err(format!("expected a Node, an Output or a name, not {}", value.get_type()))
        };
        Self::of(&value)?.ok_or_else(refuse)
    }
}

/// One value or any iterable of them.
pub struct Many<T>(pub Vec<T>);

impl<'py, T: FromPyObjectOwned<'py>> FromPyObject<'_, 'py> for Many<T> {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let is_text = value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>();
        let one = |item: &Bound<'py, PyAny>| item.extract::<T>().map_err(Into::into);
        match (!is_text && !value.is_instance_of::<Node>()).then(|| value.try_iter().ok()).flatten() {
            Some(items) => items.map(|item| one(&item?)).collect::<PyResult<_>>().map(Self),
            None => Ok(Self(vec![one(&value)?])),
        }
    }
}

impl Many<Ref> {
    pub fn nodes(&self, handle: &Handle, body: &Body) -> Result<Vec<NodeId>> {
        self.0.iter().map(|node| node.node(handle, body)).collect()
    }
}
