//! Renaming, rewiring, removing and placing nodes.

use pyo3::{exceptions::PyTypeError, prelude::*, pybacked::PyBackedStr, types::PyDict};
use tfedit_core::{
    Result, error,
    graph::{self, Control, Matching, NodeId, NodeSet, Output},
    io::parallel,
    tensor::DType,
};

use super::{Body, add::Input};
use crate::{
    args::{Many, Ref},
    errors::Outcome,
    node::Node,
};

/// Calls with fewer items than this keep the GIL, as releasing it can cost more than they do.
const SHORT_CALL: usize = 256;

impl Body {
    /// Runs an edit on some nodes, without the GIL if they are many.
    fn edit_nodes<T: Send>(
        &self,
        py: Python<'_>,
        nodes: Many<Ref>,
        edit: impl FnOnce(&mut graph::Body, &[NodeId]) -> Result<T> + Send,
    ) -> Outcome<T> {
        let call = |body: &mut graph::Body| Ok(edit(body, &nodes.nodes(&self.handle, body)?)?);
        if nodes.0.len() < SHORT_CALL {
            self.handle.edit(py, call)
        } else {
            self.handle.edit_detached(py, call)
        }
    }

    /// Runs an edit on one input of a node. A negative position counts from the end, as in a list.
    fn edit_input(
        &self,
        py: Python<'_>,
        (node, index): (Ref, isize),
        new: &Bound<'_, PyAny>,
        wanted: impl FnOnce(&graph::Body, NodeId, usize) -> Option<DType>,
        edit: impl FnOnce(&mut graph::Body, NodeId, usize, Output) -> Result<()>,
    ) -> Outcome<()> {
        let (id, slot) = self.handle.read(py, |body| Ok(self.slot(body, &node, index)?))?;
        let new = Input::convert(new, || self.handle.read(py, |body| Ok(wanted(body, id, slot))))?;
        self.handle.edit(py, |body| {
            Ok(body.atomically(|body| {
                let new = new.resolve(&self.handle, body)?;
                edit(body, node.node(&self.handle, body)?, slot, new)
            })?)
        })
    }

    fn slot(&self, body: &graph::Body, node: &Ref, index: isize) -> Result<(NodeId, usize)> {
        let id = node.node(&self.handle, body)?;
        let slot = usize::try_from(index).ok().or(body.data_edges(id).len().checked_add_signed(index));
        Ok((id, slot.ok_or_else(|| error!(Invalid, "{} has no input {index}", body.describe(id)))?))
    }
}

#[pymethods]
impl Body {
    /// Renames a node, or all in a mapping of old to new at once, so that names can be swapped.
    #[pyo3(signature = (old, new = None))]
    fn rename(&self, py: Python<'_>, old: &Bound<'_, PyAny>, new: Option<PyBackedStr>) -> Outcome<()> {
        let pairs: Vec<(Ref, PyBackedStr)> = match (new, old.cast::<PyDict>()) {
            (Some(new), _) => vec![(old.extract()?, new)],
            (None, Ok(dict)) => {
                dict.iter().map(|(old, new)| Ok((old.extract()?, new.extract()?))).collect::<PyResult<_>>()?
            }
            _ if old.hasattr("items")? => {
                old.call_method0("items")?.try_iter()?.map(|pair| pair?.extract()).collect::<PyResult<_>>()?
            }
            _ => {
                return Err(PyTypeError::new_err(
                    "rename takes a node and its new name, or a mapping of them",
                )
                .into());
            }
        };
        let rename = |graph: &mut graph::Graph| {
            let body = graph.body(self.handle.scope)?;
            let renames = parallel::map(pairs.chunks(parallel::share_size(pairs.len(), 4096)), |pairs| {
                pairs
                    .iter()
                    .map(|(old, new)| Ok((old.node(&self.handle, body)?, &**new)))
                    .collect::<Result<Vec<_>>>()
            });
            Ok(graph.rename(self.handle.scope, &renames.into_iter().collect::<Result<Vec<_>>>()?.concat())?)
        };
        if pairs.len() < SHORT_CALL {
            self.handle.graph(py, rename)
        } else {
            self.handle.detached(py, rename)
        }
    }

    /// Moves the node `old` and all under `old/` to `new`, and returns how many there were.
    ///
    /// An empty `new` strips the scope; an empty `old` puts every node under `new`.
    fn rename_scope(&self, py: Python<'_>, old: &str, new: &str) -> Outcome<usize> {
        self.handle.detached(py, |graph| {
            let renames = graph.body(self.handle.scope)?.scope_renames(old, new)?;
            Ok(graph.rename(self.handle.scope, &renames).map(|()| renames.len())?)
        })
    }

    /// Has the users of the tensor `old` take `new`, and returns how many inputs changed.
    ///
    /// `new`'s own node is skipped, so this also inserts a node after `old`. A value becomes a
    /// constant. `consumers` limits the edit to those nodes, and `exclude` spares some. With
    /// `whole_node`, every output and control edge of `old` moves to the node `new`.
    #[pyo3(signature = (old, new, consumers = None, *, exclude = None, whole_node = false))]
    fn replace_uses(
        &self,
        py: Python<'_>,
        old: Ref,
        new: &Bound<'_, PyAny>,
        consumers: Option<Many<Ref>>,
        exclude: Option<Many<Ref>>,
        whole_node: bool,
    ) -> Outcome<usize> {
        let handle = &self.handle;
        let dtype = |body: &mut graph::Body| Ok(old.used_tensor(handle, body).map(|old| body.dtype(old))?);
        let new = Input::convert(new, || handle.edit(py, dtype))?;
        let replace = |body: &mut graph::Body| {
            let set = |nodes: Option<Many<Ref>>| {
                nodes.map(|nodes| nodes.nodes(handle, body).map(NodeSet::from_iter)).transpose()
            };
            let (only, spared) = (set(consumers)?, set(exclude)?.unwrap_or_default());
            let wanted = |id| !spared.contains(id) && only.as_ref().is_none_or(|only| only.contains(id));
            if whole_node {
                let new = match new {
                    Input::Ref(new) => new.node(handle, body)?,
                    value => value.resolve(handle, body)?.node,
                };
                return body.replace_node_uses(old.used_node(handle, body)?, new, wanted);
            }
            let (old, new) = (old.used_tensor(handle, body)?, new.resolve(handle, body)?);
            body.replace_uses(old, new, wanted)
        };
        handle.edit(py, |body| Ok(body.atomically(replace)?))
    }

    /// Replaces one data input of a node. A value becomes a constant.
    fn set_input(&self, py: Python<'_>, node: Ref, index: isize, new: &Bound<'_, PyAny>) -> Outcome<()> {
        self.edit_input(py, (node, index), new, graph::Body::input_dtype, graph::Body::set_input)
    }

    /// Inserts a data input into one of a node's lists, and updates its count or list of types.
    fn insert_input(&self, py: Python<'_>, node: Ref, index: isize, new: &Bound<'_, PyAny>) -> Outcome<()> {
        self.edit_input(py, (node, index), new, graph::Body::inserted_dtype, graph::Body::insert_input)
    }

    /// Removes a data input from one of a node's lists, and updates its count or list of types.
    fn remove_input(&self, py: Python<'_>, node: Ref, index: isize) -> Outcome<()> {
        self.handle.edit(py, |body| {
            Ok(self.slot(body, &node, index).and_then(|(id, slot)| body.remove_input(id, slot))?)
        })
    }

    /// Has `node` wait for `source`. For a Switch, name the output of the branch, as in `"switch:1"`.
    fn add_control_input(&self, py: Python<'_>, node: Ref, source: Many<Ref>) -> Outcome<()> {
        let add = |body: &mut graph::Body| {
            let id = node.node(&self.handle, body)?;
            source.0.iter().try_for_each(|source| {
                source.control(&self.handle, body).and_then(|s| body.add_control_input(id, s))
            })
        };
        self.handle.edit(py, |body| Ok(body.atomically(add)?))
    }

    /// Stops `node` waiting for `source`, if it does.
    fn remove_control_input(&self, py: Python<'_>, node: Ref, source: Many<Ref>) -> Outcome<()> {
        self.handle.edit(py, |body| {
            let id = node.node(&self.handle, body)?;
            let mut resolve = |source: &Ref| {
                source
                    .control(&self.handle, body)
                    .or_else(|_| source.used_node(&self.handle, body).map(Control::Node))
            };
            let sources = source.0.iter().map(&mut resolve).collect::<Result<Vec<_>>>()?;
            Ok(body.atomically(|body| {
                sources.into_iter().try_for_each(|source| body.remove_control_input(id, source))
            })?)
        })
    }

    /// Removes nodes that no other node takes as an input. Colocation with them is dropped, and
    /// with `drop_control` so is waiting for them.
    #[pyo3(signature = (nodes, *, drop_control = false))]
    fn remove(&self, py: Python<'_>, nodes: Many<Ref>, drop_control: bool) -> Outcome<()> {
        self.edit_nodes(py, nodes, |body, ids| body.remove(ids, drop_control))
    }

    /// Removes nodes and gives their consumers their input at `index`. The order of execution is kept.
    #[pyo3(signature = (nodes, index = 0))]
    fn bypass(&self, py: Python<'_>, nodes: Many<Ref>, index: usize) -> Outcome<()> {
        self.edit_nodes(py, nodes, |body, ids| {
            body.atomically(|body| {
                body.in_order(ids.to_vec()).into_iter().try_for_each(|id| body.bypass(id, index))
            })
        })
    }

    /// Puts the nodes, or all, on a device.
    #[pyo3(signature = (device, nodes = None))]
    fn set_device(&self, py: Python<'_>, device: &str, nodes: Option<Many<Ref>>) -> Outcome<()> {
        match nodes {
            Some(nodes) => self.edit_nodes(py, nodes, |body, ids| body.set_device(ids, device)),
            None => self
                .handle
                .edit_detached(py, |body| Ok(body.set_device(&Vec::from_iter(body.nodes()), device)?)),
        }
    }

    /// Clears the device of the nodes, or of all.
    #[pyo3(signature = (nodes = None))]
    fn clear_devices(&self, py: Python<'_>, nodes: Option<Many<Ref>>) -> Outcome<()> {
        self.set_device(py, "", nodes)
    }

    /// Puts the nodes in `target`'s colocation groups instead of their own, and on their device if they have one.
    fn colocate(&self, py: Python<'_>, nodes: Many<Ref>, target: Ref) -> Outcome<()> {
        self.edit_nodes(py, nodes, |body, ids| body.colocate(ids, target.node(&self.handle, body)?))
    }

    /// Repoints colocation from `old` to `new`, and returns the nodes that changed.
    ///
    /// Without `nodes`, `old` and the nodes that take its ref or resource output are left alone.
    /// With `match="group"`, nodes whose groups are exactly `old`'s get `new`'s groups.
    #[pyo3(signature = (old, new, nodes = None, *, r#match = "entry"))]
    fn move_colocation(
        &self,
        py: Python<'_>,
        old: Ref,
        new: Ref,
        nodes: Option<Many<Ref>>,
        r#match: &str,
    ) -> Outcome<Vec<Node>> {
        let matching = match r#match {
            "entry" => Matching::Entry,
            "group" => Matching::Group,
            other => return Err(error!(Invalid, "match must be 'entry' or 'group', not '{other}'").into()),
        };
        self.handle.edit(py, |body| {
            let ids = nodes.map(|nodes| nodes.nodes(&self.handle, body)).transpose()?;
            let (old, new) = (old.used_node(&self.handle, body)?, new.node(&self.handle, body)?);
            Ok(self.handle.nodes(body.move_colocation(old, new, ids.as_deref(), matching)))
        })
    }

    /// Makes colocation and devices agree, and returns how many nodes changed.
    ///
    /// Self references go, a node takes the device of its last group, and only groups on that device stay.
    fn prune_colocation(&self, py: Python<'_>) -> Outcome<usize> {
        self.handle.edit_detached(py, |body| Ok(body.prune_colocation()))
    }

    /// Drops colocation with nodes that do not exist, and returns how many entries went.
    fn drop_dangling_colocation(&self, py: Python<'_>) -> Outcome<usize> {
        self.handle.edit_detached(py, |body| Ok(body.drop_dangling_colocation()))
    }

    fn _begin(&self, py: Python<'_>) -> Outcome<()> {
        self.handle.graph(py, |graph| {
            graph.begin();
            Ok(())
        })
    }

    fn _end(&self, py: Python<'_>, commit: bool) -> Outcome<()> {
        self.handle.graph(py, |graph| {
            if commit {
                return Ok(graph.commit()?);
            }
            graph.roll_back();
            Ok(())
        })
    }
}
