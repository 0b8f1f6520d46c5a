//! Calls on a whole graph.

use pyo3::{
    prelude::*,
    types::{IntoPyDict, PyDict},
};
use tfedit_core::{
    Result,
    graph::{Cut, Problem, TensorInfo},
    tensor::{DType, Shape},
};

use crate::{
    args::{Many, Ref},
    body::Body,
    errors::Outcome,
    handle::{Handle, Store},
    tensors::{dtype_from_python, dtype_to_python, shape_from_python, shape_to_python},
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(copy, module)?)?;
    module.add_function(wrap_pyfunction!(check, module)?)?;
    module.add_function(wrap_pyfunction!(extract, module)?)?;
    module.add_function(wrap_pyfunction!(summary, module)?)
}

#[pyfunction]
fn copy(py: Python<'_>, graph: &Body) -> Outcome<Store> {
    graph.handle.detached(py, |graph| Ok(graph.clone().into()))
}

type ProblemFields = (&'static str, String, Option<String>, String);

#[pyfunction]
fn check(py: Python<'_>, graph: &Body, strict: bool) -> Outcome<Vec<ProblemFields>> {
    let problems = graph.handle.detached(py, |graph| Ok(graph.check(strict)?))?;
    Ok(problems
        .into_iter()
        .map(|Problem { kind, node, function, message }| (kind, node, function, message))
        .collect())
}

/// A tensor to cut at, with the dtype and the shape that the caller gave for it.
pub struct CutArg(Ref, Option<DType>, Option<Shape>);

impl<'py> FromPyObject<'_, 'py> for CutArg {
    type Error = PyErr;

    fn extract(value: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let (tensor, dtype, shape): (_, Option<Bound<'_, PyAny>>, Option<Bound<'_, PyAny>>) =
            value.extract()?;
        Ok(Self(
            tensor,
            dtype.as_ref().map(dtype_from_python).transpose()?,
            shape.as_ref().map(shape_from_python).transpose()?,
        ))
    }
}

impl CutArg {
    pub fn resolve(self, handle: &Handle, body: &mut tfedit_core::graph::Body) -> Result<Cut> {
        Ok(Cut { tensor: self.0.used_tensor(handle, body)?, dtype: self.1, shape: self.2 })
    }
}

#[pyfunction]
fn extract(py: Python<'_>, graph: &Body, outputs: Many<Ref>, inputs: Vec<CutArg>) -> Outcome<Store> {
    let handle = &graph.handle;
    handle.detached(py, |graph| {
        let body = graph.main_mut();
        let outputs =
            outputs.0.iter().map(|output| output.target(handle, body)).collect::<Result<Vec<_>>>()?;
        let cuts = inputs.into_iter().map(|cut| cut.resolve(handle, body)).collect::<Result<Vec<_>>>()?;
        Ok(graph.extract(&outputs, &cuts)?.into())
    })
}

pub fn tensor_info<'py>(py: Python<'py>, tensor: &TensorInfo) -> PyResult<Bound<'py, PyDict>> {
    let info = PyDict::new(py);
    info.set_item("name", &tensor.name)?;
    info.set_item("op", &tensor.op)?;
    info.set_item("dtype", tensor.dtype.map(|dtype| dtype_to_python(py, dtype)).transpose()?)?;
    info.set_item("shape", shape_to_python(py, tensor.shape.as_ref())?)?;
    Ok(info)
}

#[pyfunction]
fn summary<'py>(py: Python<'py>, graph: &Body, constants: usize) -> Outcome<Bound<'py, PyDict>> {
    let summary =
        graph.handle.detached(py, |graph| Ok(graph.settle().and_then(|()| graph.summary(constants))?))?;
    let infos = |tensors: &[TensorInfo]| {
        tensors.iter().map(|tensor| tensor_info(py, tensor)).collect::<PyResult<Vec<_>>>()
    };
    let mut largest = Vec::new();
    for constant in summary.constants {
        let info = tensor_info(py, &constant.tensor)?;
        info.set_item("function", constant.function)?;
        info.set_item("elements", constant.elements)?;
        info.set_item("bytes", constant.bytes)?;
        largest.push(info);
    }
    let result = PyDict::new(py);
    result.set_item("nodes", summary.nodes)?;
    result.set_item("functions", summary.functions.len())?;
    result
        .set_item("function_nodes", summary.functions.iter().map(|function| function.nodes).sum::<usize>())?;
    let library = summary.functions.into_iter().map(|function| {
        let counts =
            [("arguments", function.arguments), ("outputs", function.outputs), ("nodes", function.nodes)];
        counts.into_py_dict(py).and_then(|info| info.set_item("name", function.name).map(|()| info))
    });
    result.set_item("library", library.collect::<PyResult<Vec<_>>>()?)?;
    result.set_item("producer", summary.producer)?;
    result.set_item("inputs", infos(&summary.inputs)?)?;
    result.set_item("outputs", infos(&summary.outputs)?)?;
    result.set_item("ops", summary.ops.into_py_dict(py)?)?;
    result.set_item("devices", summary.devices.into_py_dict(py)?)?;
    result.set_item("constant_parameters", summary.constant_parameters)?;
    result.set_item("variable_parameters", summary.variable_parameters)?;
    result.set_item("largest_constants", largest)?;
    Ok(result)
}
