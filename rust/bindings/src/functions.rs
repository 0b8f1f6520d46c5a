//! The function library, and what only a function has: arguments, outputs and callers.

use pyo3::{
    prelude::*,
    types::{PyDict, PyString},
};
use tfedit_core::{
    Result, bail, error,
    formats::text,
    graph::{self, Attrs, FunctionId, FunctionSpec, Graph, NodeId, Operand, Role, Scope, TensorNames},
    io::wire,
    ops,
};

use crate::{
    args::{Many, Ref},
    attrs::{attr_from_python, declared_kind, items_of},
    body::{Body, Input},
    errors::Outcome,
    graph::CutArg,
    handle::{Handle, Store},
    node::{Node, Output},
    tensors::{dtype_from_python, shape_from_python, shape_to_python},
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Library>()?;
    module.add_class::<Function>()?;
    module.add_function(wrap_pyfunction!(register_op, module)?)?;
    module.add_function(wrap_pyfunction!(registered_ops, module)?)?;
    module.add_function(wrap_pyfunction!(register_ops, module)?)
}

/// Takes a serialized or text `OpList`.
#[pyfunction]
fn register_ops(op_list: &[u8]) -> Outcome<Vec<String>> {
    let is_text = text::first_field(op_list) == Some("op");
    let parsed = is_text.then(|| text::parse("tensorflow.OpList", op_list)).transpose()?;
    Ok(ops::register(parsed.as_deref().unwrap_or(op_list))?)
}

/// All that have been registered, as a serialized `OpList`.
#[pyfunction]
fn registered_ops() -> Vec<u8> {
    ops::registered()
}

/// Takes a serialized `OpDef`.
#[pyfunction]
fn register_op(op_def: &[u8]) -> Outcome<Vec<String>> {
    let mut op_list = Vec::new();
    wire::put_bytes(&mut op_list, 1, op_def);
    Ok(ops::register(&op_list)?)
}

impl Handle {
    /// Another body of the same graph.
    pub fn at(&self, scope: impl Into<Scope>) -> Self {
        let mut handle = self.clone();
        handle.scope = scope.into();
        handle
    }
}

fn names(graph: &Graph, ids: impl IntoIterator<Item = FunctionId>) -> Result<Vec<String>> {
    ids.into_iter().map(|id| Ok(graph.function(id)?.name().to_owned())).collect()
}

fn names_to_python<'py>(py: Python<'py>, names: &TensorNames) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (nested, flat) in names.iter() {
        let nested = PyString::new(py, nested);
        dict.set_item(&nested, flat.map_or_else(|| nested.clone(), |flat| PyString::new(py, flat)))?;
    }
    Ok(dict)
}

#[pyclass(frozen, subclass, module = "tfedit._core")]
struct Library {
    handle: Handle,
}

#[pymethods]
impl Library {
    #[new]
    fn new(graph: &Body) -> Self {
        Self { handle: graph.handle.at(Scope::Main) }
    }

    fn __len__(&self, py: Python<'_>) -> Outcome<usize> {
        self.handle.graph(py, |graph| Ok(graph.function_count()))
    }

    fn __contains__(&self, py: Python<'_>, name: &Bound<'_, PyAny>) -> Outcome<bool> {
        let name = name.extract::<&str>().ok();
        self.handle.graph(py, |graph| Ok(name.and_then(|name| graph.find_function(name)).is_some()))
    }

    fn _names(&self, py: Python<'_>) -> Outcome<Vec<String>> {
        self.handle.graph(py, |graph| Ok(names(graph, graph.distinct_functions())?))
    }

    fn _get(&self, py: Python<'_>, name: &str) -> Outcome<Store> {
        self.handle.graph(py, |graph| Ok(Store(self.handle.at(graph.get_function(name)?))))
    }

    fn _add(&self, py: Python<'_>, name: &str) -> Outcome<Store> {
        self.handle.graph(py, |graph| Ok(Store(self.handle.at(graph.add_function(name)?))))
    }

    fn _add_from(
        &self,
        py: Python<'_>,
        name: &str,
        source: &Body,
        inputs: Vec<CutArg>,
        outputs: Vec<(Option<String>, Ref)>,
        control_outputs: Many<Ref>,
    ) -> Outcome<Store> {
        let source = &source.handle;
        let spec = source.edit(py, |body| {
            let inputs = inputs
                .into_iter()
                .map(|cut| Ok((None, cut.resolve(source, body)?)))
                .collect::<Result<_>>()?;
            let outputs = outputs.into_iter().map(|(name, tensor)| Ok((name, tensor.tensor(source, body)?)));
            let outputs = outputs.collect::<Result<_>>()?;
            Ok(FunctionSpec { inputs, outputs, control_outputs: control_outputs.nodes(source, body)? })
        })?;
        // A copy, so that two graphs are never locked at once.
        let other = (!self.handle.shares_graph(source))
            .then(|| source.detached(py, |graph| Ok(graph.clone())))
            .transpose()?;
        let id = self.handle.detached(py, |graph| match other {
            Some(other) => Ok(graph.import_function_from(name, other, source.scope, &spec)?),
            None => Ok(graph.add_function_from(name, source.scope, &spec)?),
        })?;
        Ok(Store(self.handle.at(id)))
    }

    fn _clone(&self, py: Python<'_>, name: &str, new_name: Option<String>) -> Outcome<Store> {
        self.handle.detached(py, |graph| {
            let new_name = new_name.unwrap_or_else(|| graph.unique_function_name(name));
            Ok(Store(self.handle.at(graph.clone_function(graph.get_function(name)?, &new_name)?)))
        })
    }

    fn _rename(&self, py: Python<'_>, renames: Vec<(String, String)>) -> Outcome<()> {
        self.handle.detached(py, |graph| {
            let renames = renames.into_iter().map(|(old, new)| Ok((graph.get_function(&old)?, new)));
            Ok(graph.rename_functions(&renames.collect::<Result<Vec<_>>>()?)?)
        })
    }

    fn _to_graphs<'py>(&self, py: Python<'py>) -> Outcome<Vec<(Store, Bound<'py, PyDict>)>> {
        let converted = self
            .handle
            .detached(py, |graph| Ok(graph.finish_edits().and_then(|()| graph.functions_to_graphs())?))?;
        converted.into_iter().map(|(graph, names)| Ok((graph.into(), names_to_python(py, &names)?))).collect()
    }

    /// Removes functions that nothing else calls.
    fn remove(&self, py: Python<'_>, names: Many<String>) -> Outcome<()> {
        self.handle.detached(py, |graph| {
            let ids = names.0.iter().map(|name| graph.get_function(name)).collect::<Result<Vec<_>>>()?;
            Ok(graph.remove_functions(&ids)?)
        })
    }

    /// Drops the functions that the graph cannot reach, and returns their names.
    fn remove_unused(&self, py: Python<'_>) -> Outcome<Vec<String>> {
        self.handle.detached(py, |graph| Ok(graph.remove_unused_functions(&[])?))
    }
}

/// An argument or an output, by position or by name.
#[derive(FromPyObject)]
enum Which {
    Position(isize),
    Named(Ref),
}

impl Which {
    fn among(
        &self,
        body: &graph::Body,
        ids: &[NodeId],
        by_name: impl FnOnce(&Ref) -> Result<usize>,
    ) -> Result<usize> {
        match self {
            Self::Named(name) => by_name(name),
            Self::Position(index) => {
                let position = usize::try_from(*index).ok().or(ids.len().checked_add_signed(*index));
                position
                    .filter(|&position| position < ids.len())
                    .ok_or_else(|| body.locate(error!(Invalid, "there is no position {index}")))
            }
        }
    }
}

/// The part of a Python `Function` that a graph lacks.
#[pyclass(frozen, module = "tfedit._core")]
struct Function {
    handle: Handle,
    id: FunctionId,
}

impl Function {
    fn argument(&self, graph: &Graph, which: &Which) -> Result<usize> {
        let body = graph.body(self.id)?;
        which.among(body, &body.function_interface()?.arguments, |name| {
            body.argument_position(name.node(&self.handle, body)?)
        })
    }

    fn output(&self, graph: &Graph, which: &Which) -> Result<usize> {
        let body = graph.body(self.id)?;
        which.among(body, &body.function_interface()?.returns, |name| match name {
            Ref::Name(name) => body.output_position(name),
            _ => bail!(Invalid, "an output is given by its name or its position"),
        })
    }

    fn interface<T>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&graph::Body, &graph::Interface) -> T,
    ) -> Outcome<T> {
        self.handle.read(py, |body| Ok(call(body, body.function_interface()?)))
    }
}

#[pymethods]
impl Function {
    #[new]
    fn new(function: &Body) -> Outcome<Self> {
        let id = function.handle.scope.function().ok_or_else(|| error!(Invalid, "this is not a function"))?;
        Ok(Self { handle: function.handle.clone(), id })
    }

    fn name(&self, py: Python<'_>) -> Outcome<String> {
        self.handle.graph(py, |graph| Ok(graph.function(self.id)?.name().to_owned()))
    }

    fn header(&self, py: Python<'_>) -> Outcome<Node> {
        self.interface(py, |_, interface| self.handle.node(interface.header))
    }

    fn arguments(&self, py: Python<'_>) -> Outcome<Vec<Node>> {
        self.interface(py, |_, interface| self.handle.nodes(interface.arguments.iter().copied()))
    }

    fn outputs(&self, py: Python<'_>) -> Outcome<Vec<(String, Option<Output>)>> {
        self.interface(py, |body, interface| {
            let output =
                |&id| (body.name(id).to_owned(), body.input(id, 0).map(|tensor| self.handle.output(tensor)));
            interface.returns.iter().map(output).collect()
        })
    }

    fn control_outputs(&self, py: Python<'_>) -> Outcome<Vec<Node>> {
        self.interface(py, |body, interface| {
            self.handle.nodes(interface.control_returns.iter().flat_map(|&id| body.control_inputs(id)))
        })
    }

    fn devices(&self, py: Python<'_>) -> Outcome<Vec<String>> {
        self.interface(py, |body, _| body.devices().into_iter().map(String::from).collect())
    }

    fn input_shapes<'py>(&self, py: Python<'py>) -> Outcome<Vec<Bound<'py, PyAny>>> {
        let shapes = self.handle.read_settled(py, |body| Ok(body.input_shapes()?))?;
        Ok(shapes.iter().map(|shape| shape_to_python(py, shape.as_ref())).collect::<PyResult<_>>()?)
    }

    fn callers(&self, py: Python<'_>) -> Outcome<Vec<Node>> {
        self.handle.detached(py, |graph| {
            let mut sites = graph.call_sites()?.remove(&self.id).unwrap_or_default();
            sites.retain(|&(scope, id)| graph.body(scope).is_ok_and(|body| body.role(id) == Role::Op));
            Ok(sites.into_iter().map(|(scope, id)| self.handle.at(scope).node(id)).collect())
        })
    }

    fn callees(&self, py: Python<'_>) -> Outcome<Vec<String>> {
        self.handle.detached(py, |graph| Ok(names(graph, graph.direct_needs(self.id.into())?)?))
    }

    fn add_argument(
        &self,
        py: Python<'_>,
        name: &str,
        dtype: &Bound<'_, PyAny>,
        shape: &Bound<'_, PyAny>,
        default: Option<&Bound<'_, PyAny>>,
        by_call: Vec<(PyRef<'_, Node>, Bound<'_, PyAny>)>,
    ) -> Outcome<Node> {
        let (dtype, shape) = (
            dtype_from_python(dtype)?,
            Some(shape_from_python(shape)?).filter(|shape| shape.dims().is_some()),
        );
        let convert = |value| Input::convert(value, || Ok(Some(dtype)));
        let default = default.map(convert).transpose()?;
        let by_call =
            by_call.iter().map(|(call, value)| Ok((call, convert(value)?))).collect::<Outcome<Vec<_>>>()?;
        let mut feed = |scope, body: &mut graph::Body, id| {
            let caller = self.handle.at(scope);
            let given = by_call
                .iter()
                .find(|(call, _)| call.handle == caller && call.id == id)
                .map(|(_, input)| input);
            given.or(default.as_ref()).map(|input| input.operand(&caller, body)).transpose()
        };
        self.handle.graph(py, |graph| {
            Ok(self.handle.node(graph.add_argument(self.id, name, dtype, shape, &mut feed)?))
        })
    }

    fn remove_argument(&self, py: Python<'_>, which: Which) -> Outcome<()> {
        self.handle.detached(py, |graph| Ok(graph.remove_argument(self.id, self.argument(graph, &which)?)?))
    }

    fn retype_argument(
        &self,
        py: Python<'_>,
        which: Which,
        dtype: &Bound<'_, PyAny>,
        cast: bool,
    ) -> Outcome<()> {
        let dtype = dtype_from_python(dtype)?;
        self.handle.detached(py, |graph| {
            Ok(graph.retype_argument(self.id, self.argument(graph, &which)?, dtype, cast)?)
        })
    }

    fn add_output(&self, py: Python<'_>, tensor: Ref, name: Option<&str>) -> Outcome<String> {
        self.handle.detached(py, |graph| {
            let tensor = tensor.tensor(&self.handle, graph.body_mut(self.id)?)?;
            Ok(graph.add_output(self.id, tensor, name)?)
        })
    }

    fn set_output(&self, py: Python<'_>, which: Which, new: &Bound<'_, PyAny>) -> Outcome<()> {
        let position = self.handle.graph(py, |graph| Ok(self.output(graph, &which)?))?;
        let new = Input::convert(new, || {
            self.interface(py, |body, interface| body.declared_dtype(*interface.returns.get(position)?))
        })?;
        self.handle.detached(py, |graph| {
            let new: Operand = new.operand(&self.handle, graph.body_mut(self.id)?)?;
            Ok(graph.set_output(self.id, self.output(graph, &which)?, new)?)
        })
    }

    fn rename_output(&self, py: Python<'_>, which: Which, name: &str) -> Outcome<()> {
        self.handle
            .detached(py, |graph| Ok(graph.rename_output(self.id, self.output(graph, &which)?, name)?))
    }

    fn retype_output(
        &self,
        py: Python<'_>,
        which: Which,
        dtype: &Bound<'_, PyAny>,
        cast: bool,
    ) -> Outcome<()> {
        let dtype = dtype_from_python(dtype)?;
        self.handle.detached(py, |graph| {
            Ok(graph.retype_output(self.id, self.output(graph, &which)?, dtype, cast)?)
        })
    }

    fn remove_output(&self, py: Python<'_>, which: Which) -> Outcome<()> {
        self.handle.detached(py, |graph| Ok(graph.remove_output(self.id, self.output(graph, &which)?)?))
    }

    fn set_control_output(&self, py: Python<'_>, node: Ref, is_wanted: bool) -> Outcome<()> {
        self.handle.edit(py, |body| {
            let id = node.node(&self.handle, body)?;
            if is_wanted {
                return Ok(body.add_control_output(id)?);
            }
            body.remove_control_output(id);
            Ok(())
        })
    }

    fn to_graph<'py>(
        &self,
        py: Python<'py>,
        shapes: Vec<Option<Bound<'py, PyAny>>>,
        attrs: Option<&Bound<'py, PyAny>>,
    ) -> Outcome<(Store, Bound<'py, PyDict>)> {
        let shapes = shapes
            .iter()
            .map(|shape| shape.as_ref().map(shape_from_python).transpose())
            .collect::<Outcome<Vec<_>>>()?;
        let mut bindings = Attrs::default();
        for (key, value) in attrs.map(items_of).transpose()?.unwrap_or_default() {
            let signature =
                self.interface(py, |body, interface| body.op_signature(body.name(interface.header)))?;
            bindings.set(
                &key,
                attr_from_python(&key, &value, declared_kind(signature.as_deref(), &key).as_deref())?,
            )?;
        }
        let (graph, names) = self.handle.detached(py, |graph| {
            graph.finish_edits()?;
            Ok(graph.function_to_graph(self.id, &shapes, &bindings)?)
        })?;
        Ok((graph.into(), names_to_python(py, &names)?))
    }
}
