//! Tensors, dtypes and shapes to and from Python. NumPy is only used from `tfedit._arrays`.

use std::ffi::c_int;

use bytes::Bytes;
use pyo3::{
    ffi,
    prelude::*,
    pybacked::PyBackedBytes,
    sync::PyOnceLock,
    types::{PyBytes, PyDict, PyInt, PyList, PyTuple},
};
use tfedit_core::{
    error,
    graph::Wanted,
    io::Payload,
    tensor::{DType, Shape, Tensor},
};

use crate::errors::Outcome;

/// An attribute of `tfedit.values`, which imports nothing heavy.
pub fn value_class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    MODULE.get_or_try_init(py, || py.import("tfedit.values").map(Bound::unbind))?.bind(py).getattr(name)
}

fn arrays(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("tfedit._arrays").map(Bound::unbind))?.bind(py))
}

pub fn dtype_to_python(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyAny>> {
    static BY_NUMBER: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let by_number = BY_NUMBER.get_or_init(py, || PyDict::new(py).unbind()).bind(py);
    if let Some(known) = by_number.get_item(dtype.0)? {
        return Ok(known);
    }
    let made = value_class(py, "DType")?.call1((dtype.to_string(),))?;
    by_number.set_item(dtype.0, &made).map(|()| made)
}

/// From a name, a NumPy or TensorFlow dtype, or a `DataType` number.
pub fn dtype_from_python(value: &Bound<'_, PyAny>) -> Outcome<DType> {
    if value.is_exact_instance_of::<PyInt>() {
        let dtype = value.extract().ok().map(DType).filter(|dtype| DType::all().any(|d| d == dtype.base()));
        return Ok(dtype.ok_or_else(|| error!(Invalid, "TensorFlow has no dtype of the number {value}"))?);
    }
    if let Some(dtype) = value.extract::<&str>().ok().and_then(DType::from_name) {
        return Ok(dtype);
    }
    let name: String = arrays(value.py())?.call_method1("dtype_name", (value,))?.extract()?;
    Ok(DType::from_name(&name).ok_or_else(|| error!(Invalid, "TensorFlow has no dtype '{name}'"))?)
}

/// A tuple with `None` for unknown sizes, or `None` for an unknown rank.
pub fn shape_to_python<'py>(py: Python<'py>, shape: Option<&Shape>) -> PyResult<Bound<'py, PyAny>> {
    let Some(dims) = shape.and_then(Shape::dims) else { return Ok(py.None().into_bound(py)) };
    value_class(py, "Shape")?
        .call1((PyTuple::new(py, dims.iter().map(|&size| (size >= 0).then_some(size)))?,))
}

pub fn shape_from_python(value: &Bound<'_, PyAny>) -> Outcome<Shape> {
    let dims: Option<Vec<Option<i64>>> = value_class(value.py(), "shape_dims")?.call1((value,))?.extract()?;
    let size = |size: Option<i64>| match size.unwrap_or(-1) {
        size @ -1.. => Ok(size),
        size => Err(error!(Invalid, "a shape cannot have the size {size}")),
    };
    Ok(Shape(dims.map(|dims| dims.into_iter().map(size).collect()).transpose()?))
}

/// A read-only array, which is a view of the graph's bytes where they allow it.
pub fn tensor_to_python<'py>(py: Python<'py>, tensor: &Tensor) -> Outcome<Bound<'py, PyAny>> {
    let data = if tensor.dtype() == DType::STRING {
        PyList::new(py, tensor.strings()?.iter().map(|item| PyBytes::new(py, item)))?.into_any()
    } else {
        let is_cheap = tensor.byte_size() < 1 << 16;
        let load = || tensor.raw()?.load();
        Bound::new(py, Buffer(if is_cheap { load() } else { py.detach(load) }?))?.into_any()
    };
    Ok(arrays(py)?.call_method1("to_array", (dtype_to_python(py, tensor.dtype())?, tensor.dims(), data))?)
}

/// From an array, a Python literal or a `TensorProto`.
pub fn tensor_from_python(value: &Bound<'_, PyAny>, wanted: &Wanted) -> Outcome<Tensor> {
    let (exact, allowed) = match wanted {
        Wanted::Exactly(dtype) => (Some(dtype.base().to_string()), Vec::new()),
        Wanted::OneOf(dtypes) => (None, dtypes.iter().map(ToString::to_string).collect()),
    };
    let parts = arrays(value.py())?.call_method1("from_value", (value, exact, allowed))?;
    if parts.is_instance_of::<PyBytes>() {
        let tensor = Tensor::decode(&share(&parts)?)?;
        if matches!(wanted, Wanted::Exactly(dtype) if dtype.base() != tensor.dtype()) {
            return tensor_from_python(&tensor_to_python(value.py(), &tensor)?, wanted);
        }
        return Ok(tensor);
    }
    let (dtype, dims, data): (Bound<'_, PyAny>, _, Bound<'_, PyAny>) = parts.extract()?;
    Ok(match dtype_from_python(&dtype)? {
        DType::STRING => {
            Tensor::from_strings(dims, data.try_iter()?.map(|item| share(&item?)).collect::<PyResult<_>>()?)?
        }
        dtype => Tensor::from_raw(dtype, dims, Payload::Memory(share(&data)?))?,
    })
}

/// The contents of a `bytes` object; a large one is borrowed.
pub fn share(value: &Bound<'_, PyAny>) -> PyResult<Bytes> {
    let bytes: PyBackedBytes = value.extract()?;
    Ok(if bytes.len() < 4096 { Bytes::copy_from_slice(&bytes) } else { Bytes::from_owner(bytes) })
}

/// Keeps bytes alive for as long as an array views them, even past their graph.
#[pyclass(frozen, module = "tfedit._core")]
struct Buffer(Bytes);

#[pymethods]
impl Buffer {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let bytes = &this.get().0;
        let (data, len) = (bytes.as_ptr().cast_mut().cast(), bytes.len() as isize);
        // SAFETY: Python passes a valid `view`. It is marked read-only and takes a reference to
        // `this`, which owns the bytes and never changes them.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), data, len, 1, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
