//! Freezing, and pinning inputs.

use std::path::PathBuf;

use pyo3::prelude::*;
use tfedit_core::{
    Result, error, formats,
    graph::{Graph, Link, NodeSet, Output},
    passes::{
        freeze::{self, Options, State, Target},
        pin,
    },
    tensor::Tensor,
};

use crate::{
    args::{Many, Ref},
    body::Body,
    errors::Outcome,
    handle::{Handle, Store},
    tensors::{tensor_from_python, tensor_to_python},
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(freeze_graph, module)?)?;
    module.add_function(wrap_pyfunction!(attach_checkpoint, module)?)?;
    module.add_function(wrap_pyfunction!(bind_captures, module)?)?;
    module.add_function(wrap_pyfunction!(pin_inputs, module)?)
}

#[pyfunction]
fn attach_checkpoint(py: Python<'_>, graph: &Body, path: PathBuf) -> Outcome<()> {
    graph.handle.detached(py, |graph| Ok(formats::attach_checkpoint(graph, &path)?))
}

/// A copy in which the signature's call gets the variables that `tf.saved_model.load` would give it.
#[pyfunction]
fn bind_captures(py: Python<'_>, graph: &Body, signature: &str) -> Outcome<Store> {
    graph.handle.detached(py, |model| {
        model.finish_edits()?;
        let mut bound = model.clone();
        freeze::bind_captures(model, bound.main_mut(), signature)?;
        Ok(bound.into())
    })
}

type Pins<'py> = Vec<(Ref, Bound<'py, PyAny>)>;

/// Each value gets the dtype of the tensor that it is for.
fn pinned_values(py: Python<'_>, handle: &Handle, pins: Pins<'_>) -> Outcome<Vec<(Output, Tensor)>> {
    let convert = |(tensor, value): (Ref, Bound<'_, PyAny>)| {
        let (tensor, dtype) = handle
            .edit(py, |body| Ok(tensor.tensor(handle, body).map(|tensor| (tensor, body.dtype(tensor)))?))?;
        Ok((tensor, tensor_from_python(&value, &dtype.into())?))
    };
    pins.into_iter().map(convert).collect()
}

#[pyfunction]
fn pin_inputs(py: Python<'_>, graph: &Body, pins: Pins<'_>) -> Outcome<usize> {
    let values = pinned_values(py, &graph.handle, pins)?;
    graph.handle.detached(py, |graph| Ok(pin::pin(graph, &values)?))
}

/// A signature's name, or the outputs.
#[derive(FromPyObject)]
enum TargetArg {
    Signature(String),
    Outputs(Vec<Ref>),
}

/// The variables that stay: those named, or with `is_inverted` all others.
fn spared(graph: &mut Graph, handle: &Handle, named: &Many<Ref>, is_inverted: bool) -> Result<NodeSet> {
    let main = graph.main_mut();
    let ids =
        named.0.iter().map(|name| name.target(handle, main).map(Link::node)).collect::<Result<Vec<_>>>()?;
    if let Some(&id) = ids.iter().find(|&&id| !main.is_variable(id)) {
        return Err(error!(Invalid, "{} is not a variable", main.describe(id)));
    }
    let named: NodeSet = ids.into_iter().collect();
    Ok(if is_inverted {
        main.nodes().filter(|&id| main.is_variable(id) && !named.contains(id)).collect()
    } else {
        named
    })
}

type FrozenFields<'py> = (Store, Vec<(String, Bound<'py, PyAny>)>, Vec<String>);

#[pyfunction]
fn freeze_graph<'py>(
    py: Python<'py>,
    graph: &Body,
    target: TargetArg,
    pins: Pins<'py>,
    state: &str,
    variables: (Many<Ref>, bool),
    flags: (bool, bool),
) -> Outcome<FrozenFields<'py>> {
    let (keep_devices, aggressive) = flags;
    let state = match state {
        "refuse" => State::Refuse,
        "io" => State::Io,
        "keep" => State::Keep,
        other => return Err(error!(Invalid, "state must be 'refuse', 'io' or 'keep', not '{other}'").into()),
    };
    let (handle, pinned) = (&graph.handle, pinned_values(py, &graph.handle, pins)?);
    let frozen = handle.detached(py, |graph| {
        let target = match target {
            TargetArg::Signature(name) => Target::Signature(name),
            TargetArg::Outputs(outputs) => Target::Outputs(
                outputs
                    .iter()
                    .map(|output| output.target(handle, graph.main_mut()))
                    .collect::<Result<_>>()?,
            ),
        };
        let spared = spared(graph, handle, &variables.0, variables.1)?;
        Ok(freeze::freeze(graph, &Options { target, pinned, state, spared, keep_devices, aggressive })?)
    })?;
    let initial_state =
        frozen.initial_state.iter().map(|(key, value)| Ok((key.clone(), tensor_to_python(py, value)?)));
    let initial_state = initial_state.collect::<Outcome<_>>()?;
    Ok((frozen.graph.into(), initial_state, frozen.notes))
}
