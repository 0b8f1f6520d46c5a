//! Signatures to and from the tuples that `tfedit.signatures` works with.

use std::collections::BTreeMap;

use bytes::Bytes;
use pyo3::{
    prelude::*,
    types::{PyBytes, PyDict},
};
use tfedit_core::{
    Error, Result, bail,
    graph::{Graph, SignatureDef, SignatureTensor, SignatureValue, ValueKind},
    tensor::{DType, Shape},
};

use crate::{
    args::Ref,
    body::Body,
    errors::Outcome,
    handle::Handle,
    tensors::{dtype_from_python, dtype_to_python, shape_from_python, shape_to_python},
};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(signature_names, module)?)?;
    module.add_function(wrap_pyfunction!(signature, module)?)?;
    module.add_function(wrap_pyfunction!(set_signature, module)?)?;
    module.add_function(wrap_pyfunction!(set_signature_value, module)?)?;
    module.add_function(wrap_pyfunction!(set_signature_method, module)?)?;
    module.add_function(wrap_pyfunction!(remove_signature, module)?)
}

type Any<'py> = Bound<'py, PyAny>;
/// A kind; a sparse tensor's shape or a composite's type; and each tensor with its dtype and shape.
type Value<'py, Tensor> = (String, Any<'py>, Vec<(Tensor, Option<Any<'py>>, Any<'py>)>);

/// A value whose tensors have yet to be looked up.
struct Given(ValueKind, Vec<(Ref, Option<DType>, Shape)>);

impl Given {
    fn new((kind, detail, tensors): Value<'_, Ref>) -> Outcome<Self> {
        let kind = match &*kind {
            "sparse" => ValueKind::Sparse(shape_from_python(&detail)?),
            "composite" => ValueKind::Composite(crate::tensors::share(&detail)?),
            _ => ValueKind::Dense,
        };
        let convert = |(tensor, dtype, shape): (Ref, Option<Any<'_>>, Any<'_>)| {
            Ok((tensor, dtype.as_ref().map(dtype_from_python).transpose()?, shape_from_python(&shape)?))
        };
        Ok(Self(kind, tensors.into_iter().map(convert).collect::<Outcome<_>>()?))
    }

    fn resolve(self, handle: &Handle, graph: &mut Graph) -> Result<SignatureValue> {
        graph.settle()?;
        let body = graph.main_mut();
        let resolve = |(tensor, dtype, shape): (Ref, Option<DType>, Shape)| {
            let tensor = tensor.tensor(handle, body)?;
            let own = body.signature_tensor(tensor);
            if !own.shape.is_compatible_with(&shape) {
                bail!(Invalid, "'{}' has the shape {}, not {shape}", own.name, own.shape);
            }
            let shape = if shape.dims().is_some() { shape } else { own.shape.clone() };
            Ok(SignatureTensor { dtype: own.dtype.or(dtype), shape, ..own })
        };
        let tensors = self.1.into_iter().map(resolve).collect::<Result<_>>()?;
        Ok(SignatureValue { kind: self.0, tensors, other_fields: Bytes::new() })
    }
}

fn value_to_python<'py>(py: Python<'py>, value: &SignatureValue) -> PyResult<Value<'py, String>> {
    let (kind, detail) = match &value.kind {
        ValueKind::Dense => ("dense", py.None().into_bound(py)),
        ValueKind::Sparse(shape) => ("sparse", shape_to_python(py, Some(shape))?),
        ValueKind::Composite(type_spec) => ("composite", PyBytes::new(py, type_spec).into_any()),
    };
    let convert = |tensor: &SignatureTensor| {
        let dtype = tensor.dtype.map(|dtype| dtype_to_python(py, dtype)).transpose()?;
        Ok((tensor.name.clone(), dtype, shape_to_python(py, Some(&tensor.shape))?))
    };
    Ok((kind.into(), detail, value.tensors.iter().map(convert).collect::<PyResult<_>>()?))
}

#[pyfunction]
fn signature_names(py: Python<'_>, graph: &Body) -> Outcome<Vec<String>> {
    graph.handle.graph(py, |graph| Ok(graph.signature_names().map(str::to_owned).collect()))
}

fn settled(graph: &mut Graph, name: &str) -> Result<SignatureDef> {
    graph.settle()?;
    graph.signature_def(name)
}

type Fields<'py> = (Bound<'py, PyDict>, Bound<'py, PyDict>, String, Bound<'py, PyBytes>);

#[pyfunction]
fn signature<'py>(py: Python<'py>, graph: &Body, name: &str) -> Outcome<Fields<'py>> {
    let def = graph.handle.graph(py, |graph| Ok(settled(graph, name)?))?;
    let side = |values: &BTreeMap<String, SignatureValue>| {
        let side = PyDict::new(py);
        values
            .iter()
            .try_for_each(|(key, value)| side.set_item(key, value_to_python(py, value)?))
            .map(|()| side)
    };
    Ok((side(&def.inputs)?, side(&def.outputs)?, def.method_name, PyBytes::new(py, &def.other_fields)))
}

#[pyfunction]
fn set_signature(
    py: Python<'_>,
    graph: &Body,
    name: &str,
    inputs: BTreeMap<String, Value<'_, Ref>>,
    outputs: BTreeMap<String, Value<'_, Ref>>,
    method_name: String,
    other_fields: Vec<u8>,
) -> Outcome<()> {
    let convert = |side: BTreeMap<String, _>| -> Outcome<Vec<_>> {
        side.into_iter().map(|(key, value)| Ok((key, Given::new(value)?))).collect()
    };
    let (inputs, outputs, handle) = (convert(inputs)?, convert(outputs)?, &graph.handle);
    handle.graph(py, |graph| {
        let mut resolve = |side: Vec<(String, Given)>| -> Result<_> {
            side.into_iter().map(|(key, value)| Ok((key, value.resolve(handle, graph)?))).collect()
        };
        let (inputs, outputs) = (resolve(inputs)?, resolve(outputs)?);
        let def = SignatureDef { inputs, outputs, method_name, other_fields: other_fields.into() };
        Ok(graph.set_signature(name, def)?)
    })
}

/// Without a value, removes the key.
#[pyfunction]
fn set_signature_value(
    py: Python<'_>,
    graph: &Body,
    name: &str,
    is_output: bool,
    key: String,
    value: Option<Value<'_, Ref>>,
) -> Outcome<()> {
    let (value, handle) = (value.map(Given::new).transpose()?, &graph.handle);
    handle.graph(py, |graph| {
        let mut def = settled(graph, name)?;
        let (what, side) = if is_output { ("output", &mut def.outputs) } else { ("input", &mut def.inputs) };
        if let Some(value) = value {
            side.insert(key, value.resolve(handle, graph)?);
        } else if side.remove(&key).is_none() {
            return Err(Error::not_found(what, &key, side.keys().map(String::as_str)).into());
        }
        Ok(graph.set_signature(name, def)?)
    })
}

#[pyfunction]
fn set_signature_method(py: Python<'_>, graph: &Body, name: &str, method_name: String) -> Outcome<()> {
    graph.handle.graph(py, |graph| {
        let def = SignatureDef { method_name, ..settled(graph, name)? };
        Ok(graph.set_signature(name, def)?)
    })
}

#[pyfunction]
fn remove_signature(py: Python<'_>, graph: &Body, name: &str) -> Outcome<()> {
    graph.handle.graph(py, |graph| Ok(graph.remove_signature(name)?))
}
