//! The values of variables, tables and checkpoint keys.

use pyo3::prelude::*;
use tfedit_core::{
    Error, Result, bail,
    graph::{Graph, NodeId, Slot, Stored, Wanted},
};

use crate::{
    args::Ref,
    body::Body,
    errors::Outcome,
    handle::Handle,
    tensors::{dtype_to_python, shape_to_python, tensor_from_python, tensor_to_python},
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(describe_variables, module)?)?;
    module.add_function(wrap_pyfunction!(describe_checkpoint, module)?)?;
    module.add_function(wrap_pyfunction!(require_checkpoint, module)?)?;
    module.add_function(wrap_pyfunction!(has_value, module)?)?;
    module.add_function(wrap_pyfunction!(read_value, module)?)?;
    module.add_function(wrap_pyfunction!(set_value, module)?)?;
    module.add_function(wrap_pyfunction!(describe_tables, module)?)?;
    module.add_function(wrap_pyfunction!(set_table, module)?)?;
    module.add_function(wrap_pyfunction!(read_table, module)?)
}

type Any<'py> = Bound<'py, PyAny>;
/// A name, a dtype, a shape, and either the checkpoint's key or why there is no value.
type Description<'py> = (String, Option<Any<'py>>, Any<'py>, Option<String>, Option<String>);

enum Holder {
    Variable(NodeId),
    Key(String),
}

impl Holder {
    /// A name that is not a variable's may be a key of the checkpoint; with `by_key`, it is one.
    fn find(name: &Ref, by_key: bool, handle: &Handle, graph: &Graph) -> Result<Self> {
        let main = graph.main();
        let Ref::Name(name) = name else { return name.node(handle, main).map(Self::Variable) };
        let node = main.find(name.strip_suffix(":0").unwrap_or(name));
        match node.filter(|&id| !by_key && main.is_variable(id)) {
            Some(id) => Ok(Self::Variable(id)),
            None if graph.describe_key(name).is_some() => Ok(Self::Key(name.to_string())),
            None if by_key => Err(Error::not_found("checkpoint key", name, graph.checkpoint_keys()?)),
            None => {
                let variables = graph.variables().into_iter().map(|id| main.name(id));
                Err(Error::not_found("variable", name, variables.chain(graph.checkpoint_keys()?)))
            }
        }
    }
}

#[pyfunction]
fn describe_variables<'py>(py: Python<'py>, graph: &Body) -> Outcome<Vec<Description<'py>>> {
    let variables: Vec<_> = graph.handle.detached(py, |graph| {
        let describe = |id| {
            let key = graph.stored_slots(id).map(|slots| slots.parts()[0].key.clone());
            (graph.main().name(id).to_owned(), graph.main().variable_type(id), key)
        };
        Ok(graph.variables().into_iter().map(describe).collect())
    })?;
    let mut described = Vec::new();
    for (name, (dtype, shape), key) in variables {
        let (dtype, fault) = (dtype.map(|dtype| dtype_to_python(py, dtype)), key.as_ref().err());
        let fault = fault.map(Error::to_string);
        described.push((name, dtype.transpose()?, shape_to_python(py, Some(&shape))?, key.ok(), fault));
    }
    Ok(described)
}

#[pyfunction]
fn describe_checkpoint<'py>(py: Python<'py>, graph: &Body) -> Outcome<Vec<Description<'py>>> {
    let entries: Vec<_> = graph.handle.detached(py, |graph| {
        let describe = |key: &str| Some((key.to_owned(), graph.describe_key(key)?));
        Ok(graph.checkpoint_keys()?.into_iter().filter_map(describe).collect())
    })?;
    let mut described = Vec::new();
    for (key, (dtype, shape)) in entries {
        let (dtype, shape) = (dtype_to_python(py, dtype)?, shape_to_python(py, Some(&shape))?);
        described.push((key.clone(), Some(dtype), shape, Some(key), None));
    }
    Ok(described)
}

#[pyfunction]
fn require_checkpoint(py: Python<'_>, graph: &Body) -> Outcome<()> {
    graph.handle.graph(py, |graph| Ok(graph.checkpoint().map(drop)?))
}

#[pyfunction]
fn has_value(py: Python<'_>, graph: &Body, name: Ref, by_key: bool) -> Outcome<bool> {
    let handle = &graph.handle;
    handle.detached(py, |graph| {
        Ok(match Holder::find(&name, by_key, handle, graph) {
            Ok(Holder::Variable(id)) => matches!(graph.stored_slots(id), Ok(Stored::Variable(_))),
            holder => holder.is_ok(),
        })
    })
}

#[pyfunction]
fn read_value<'py>(py: Python<'py>, graph: &Body, name: Ref, by_key: bool) -> Outcome<Any<'py>> {
    let handle = &graph.handle;
    let value = handle.detached(py, |graph| match Holder::find(&name, by_key, handle, graph)? {
        Holder::Variable(id) => Ok(graph.variable_value(id)?),
        Holder::Key(key) => Ok(graph.read_slot(&Slot::whole(&key))?),
    })?;
    tensor_to_python(py, &value)
}

#[pyfunction]
fn set_value(py: Python<'_>, graph: &Body, name: Ref, by_key: bool, value: &Any<'_>) -> Outcome<()> {
    let handle = &graph.handle;
    let dtype = handle.graph(py, |graph| match Holder::find(&name, by_key, handle, graph)? {
        Holder::Variable(id) => Ok(graph.main().variable_type(id).0),
        Holder::Key(key) => Ok(graph.describe_key(&key).map(|(dtype, _)| dtype)),
    })?;
    let value = tensor_from_python(value, &dtype.map_or(Wanted::OneOf(Vec::new()), Wanted::Exactly))?;
    handle.detached(py, |graph| match Holder::find(&name, by_key, handle, graph)? {
        Holder::Variable(id) => Ok(graph.set_variable_value(id, value)?),
        Holder::Key(key) => Ok(graph.replace_key(&key, value)?),
    })
}

type Table<'py> = (String, String, Option<Any<'py>>, Option<Any<'py>>, bool);

/// Each table's name, op, key and value dtypes, and whether the checkpoint holds its contents.
#[pyfunction]
fn describe_tables<'py>(py: Python<'py>, graph: &Body) -> Outcome<Vec<Table<'py>>> {
    let tables: Vec<_> = graph.handle.detached(py, |graph| {
        let main = graph.main();
        let describe = |id| {
            let dtypes = ["key_dtype", "value_dtype"].map(|key| main.attr(id, key).and_then(|a| a.dtype()));
            (main.name(id).to_owned(), main.op(id).to_owned(), dtypes, graph.stored_slots(id).is_ok())
        };
        Ok(graph.tables().into_iter().map(describe).collect())
    })?;
    let mut described = Vec::new();
    for (name, op, dtypes, is_stored) in tables {
        let [keys, values] = dtypes.map(|dtype| dtype.map(|dtype| dtype_to_python(py, dtype)).transpose());
        described.push((name, op, keys?, values?, is_stored));
    }
    Ok(described)
}

#[pyfunction]
fn read_table<'py>(py: Python<'py>, graph: &Body, node: Ref) -> Outcome<(Any<'py>, Any<'py>)> {
    let handle = &graph.handle;
    let read = |graph: &Graph| {
        let id = node.node(handle, graph.main())?;
        let Stored::Table { keys, values } = graph.stored_value(id)? else {
            bail!(Invalid, "{} is not a table", graph.main().describe(id));
        };
        Ok((keys, values))
    };
    let (keys, values) = handle.detached(py, |graph| Ok(read(graph)?))?;
    Ok((tensor_to_python(py, &keys)?, tensor_to_python(py, &values)?))
}

#[pyfunction]
fn set_table(py: Python<'_>, graph: &Body, node: Ref, keys: &Any<'_>, values: &Any<'_>) -> Outcome<()> {
    let (handle, any) = (&graph.handle, Wanted::OneOf(Vec::new()));
    let (keys, values) = (tensor_from_python(keys, &any)?, tensor_from_python(values, &any)?);
    handle
        .detached(py, |graph| Ok(graph.set_table_contents(node.node(handle, graph.main())?, keys, values)?))
}
