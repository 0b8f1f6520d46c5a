//! A node's attributes as a mapping of plain Python values.

use bytes::Bytes;
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyIterator, PyList, PyString, PyTuple},
};
use tfedit_core::{
    Error, error,
    graph::{Attr, AttrValue, FuncRef, NodeId, Wanted},
    ops::Signature,
};

use crate::{
    args::live,
    errors::{Failure, Outcome},
    handle::Handle,
    node::Node,
    tensors::{
        dtype_from_python, dtype_to_python, shape_from_python, shape_to_python, share, tensor_from_python,
        tensor_to_python, value_class,
    },
};

pub fn attr_to_python<'py>(py: Python<'py>, value: &AttrValue) -> Outcome<Bound<'py, PyAny>> {
    Ok(match value {
        AttrValue::Bytes(bytes) => match str::from_utf8(bytes) {
            Ok(text) => PyString::new(py, text).into_any(),
            Err(_) => PyBytes::new(py, bytes).into_any(),
        },
        AttrValue::Int(value) => value.into_bound_py_any(py)?,
        AttrValue::Float(value) => value.into_bound_py_any(py)?,
        AttrValue::Bool(value) => value.into_bound_py_any(py)?,
        AttrValue::Type(dtype) => dtype_to_python(py, *dtype)?,
        AttrValue::Shape(shape) => shape_to_python(py, Some(shape))?,
        AttrValue::Tensor(tensor) => tensor_to_python(py, tensor)?,
        AttrValue::Placeholder(name) => value_class(py, "AttrRef")?.call1((name,))?,
        AttrValue::List(items) => {
            PyList::new(py, items.iter().map(|item| attr_to_python(py, item)).collect::<Outcome<Vec<_>>>()?)?
                .into_any()
        }
        AttrValue::Func(function) => {
            let attrs = PyDict::new(py);
            for (key, value) in &function.attrs {
                attrs.set_item(key, attr_to_python(py, value)?)?;
            }
            value_class(py, "FunctionRef")?.call1((&function.name, attrs))?
        }
    })
}

/// The kind that an op declares for an attribute, or that TensorFlow expects of one of its own.
pub fn declared_kind(signature: Option<&Signature>, key: &str) -> Option<String> {
    let is_shapes = matches!(key, "_output_shapes" | "_input_shapes" | "_handle_shapes");
    let declared = signature.and_then(|signature| signature.attr(key)).map(|attr| attr.kind.clone());
    declared.or(is_shapes.then(|| "list(shape)".to_owned()))
}

/// Converts `value` to the declared `kind`, or else to the one that its Python type suggests.
pub fn attr_from_python(key: &str, value: &Bound<'_, PyAny>, kind: Option<&str>) -> Outcome<AttrValue> {
    convert(value, kind, 0).map_err(|failure| {
        let cause = match failure {
            Failure::Core(error) => error.to_string(),
            Failure::Python(error) if error.is_instance_of::<pyo3::exceptions::PyException>(value.py()) => {
                error.value(value.py()).to_string()
            }
            interrupt => return interrupt,
        };
        let kind = kind.map(|kind| format!(" (of the kind {kind})")).unwrap_or_default();
        error!(Invalid, "bad value for the attribute '{key}'{kind}: {cause}").into()
    })
}

fn convert(value: &Bound<'_, PyAny>, kind: Option<&str>, depth: usize) -> Outcome<AttrValue> {
    /// Protobuf parsers stop at 100 levels, and each of ours is three.
    const DEEPEST: usize = 24;
    if depth > DEEPEST {
        return Err(error!(Limit, "it is nested more than {DEEPEST} deep").into());
    }
    let py = value.py();
    let plain_kind = match value {
        _ if value.is_exact_instance_of::<PyBool>() => Some("bool"),
        _ if value.is_exact_instance_of::<PyInt>() => Some("int"),
        _ if value.is_exact_instance_of::<PyFloat>() => Some("float"),
        _ if value.is_exact_instance_of::<PyString>() || value.is_instance_of::<PyBytes>() => Some("string"),
        _ => None,
    };
    let own_kind: String = match plain_kind {
        Some(kind) => kind.to_owned(),
        None => value_class(py, "attr_kind")?.call1((value,))?.extract()?,
    };
    if own_kind == "message" {
        let encoded = value.call_method0("SerializeToString")?;
        return Ok(Attr::local(&share(&encoded)?).value()?);
    }
    let kind = kind.filter(|_| own_kind != "placeholder").unwrap_or(&own_kind);
    if let Some(item_kind) = kind.strip_prefix("list") {
        let item_kind = item_kind.strip_prefix('(').and_then(|kind| kind.strip_suffix(')'));
        if plain_kind.is_some() {
            return Err(error!(Invalid, "expected a list").into());
        }
        let items = value.try_iter()?.map(|item| convert(&item?, item_kind, depth + 1));
        let items = items.collect::<Outcome<Vec<_>>>()?;
        if items.iter().any(|item| item.kind() != items[0].kind()) {
            return Err(error!(Invalid, "the items of a list must be of one kind").into());
        }
        return Ok(AttrValue::List(items));
    }
    Ok(match kind {
        "bool" => AttrValue::Bool(value.extract()?),
        "int" => AttrValue::Int(value.extract()?),
        "float" => AttrValue::Float(value.extract()?),
        "string" => AttrValue::Bytes(match value.cast::<PyBytes>() {
            Ok(bytes) => Bytes::copy_from_slice(bytes.as_bytes()),
            Err(_) => value.extract::<String>()?.into(),
        }),
        "type" => dtype_from_python(value)?.into(),
        "shape" => shape_from_python(value)?.into(),
        "tensor" => tensor_from_python(value, &Wanted::from(None))?.into(),
        "placeholder" => AttrValue::Placeholder(value.getattr("name")?.extract()?),
        "func" if plain_kind.is_some() => FuncRef::from(value.extract::<&str>()?).into(),
        "func" => {
            let mut function = FuncRef::from(value.getattr("name")?.extract::<&str>()?);
            if value.is_instance(&value_class(py, "FunctionRef")?)? {
                for (key, value) in items_of(&value.getattr("attrs")?)? {
                    function.attrs.insert(key, convert(&value, None, depth + 1)?);
                }
            }
            function.into()
        }
        _ => return Err(error!(Invalid, "an attribute cannot hold a {}", value.get_type().name()?).into()),
    })
}

/// Whether the value is TensorFlow's own `AttrValue`.
pub fn is_attr_message(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    value_class(value.py(), "message_name")?.call1((value,))?.eq("tensorflow.AttrValue")
}

/// The items of any mapping with string keys.
pub fn items_of<'py>(mapping: &Bound<'py, PyAny>) -> PyResult<Vec<(String, Bound<'py, PyAny>)>> {
    mapping.call_method0("items")?.try_iter()?.map(|item| item?.cast_into::<PyTuple>()?.extract()).collect()
}

#[pyclass(frozen, subclass, mapping, module = "tfedit._core")]
pub struct Attrs {
    handle: Handle,
    id: NodeId,
}

impl Attrs {
    fn value(&self, py: Python<'_>, key: &str) -> Outcome<Option<AttrValue>> {
        self.handle.read_settled(py, |body| Ok(body.attr_value(live(body, self.id)?, key)?))
    }

    fn missing(&self, py: Python<'_>, key: &str) -> Failure {
        let error = self.handle.read(py, |body| {
            Ok(Error::not_found("attribute", key, body.attr_keys(self.id)).within(body.describe(self.id)))
        });
        error.map_or_else(|failure| failure, Failure::Core)
    }
}

#[pymethods]
impl Attrs {
    #[new]
    fn new(node: &Node) -> Self {
        Self { handle: node.handle.clone(), id: node.id }
    }

    fn __getitem__<'py>(&self, py: Python<'py>, key: &str) -> Outcome<Bound<'py, PyAny>> {
        attr_to_python(py, &self.value(py, key)?.ok_or_else(|| self.missing(py, key))?)
    }

    #[pyo3(signature = (key, default = None, /))]
    fn get<'py>(
        &self,
        py: Python<'py>,
        key: &str,
        default: Option<Bound<'py, PyAny>>,
    ) -> Outcome<Option<Bound<'py, PyAny>>> {
        self.value(py, key)?.map_or(Ok(default), |value| attr_to_python(py, &value).map(Some))
    }

    fn __setitem__(&self, py: Python<'_>, key: &str, value: &Bound<'_, PyAny>) -> Outcome<()> {
        let (kind, is_value) = self.handle.read_settled(py, |body| {
            let id = live(body, self.id)?;
            // Only the old value can tell that a tuple is meant as a shape.
            let was_shape = body.attrs(id).any(|(name, attr)| name == key && attr.shape().is_some());
            let kind =
                declared_kind(body.signature(id).as_deref(), key).or(was_shape.then(|| "shape".to_owned()));
            Ok((kind, key == "value" && body.is_constant(id)))
        })?;
        if is_value && !is_attr_message(value)? {
            return Node { handle: self.handle.clone(), id: self.id }.set_value(py, value);
        }
        let value = attr_from_python(key, value, kind.as_deref())?;
        self.handle.edit(py, |body| Ok(body.set_attr(live(body, self.id)?, key, value)?))
    }

    fn __delitem__(&self, py: Python<'_>, key: &str) -> Outcome<()> {
        let was_present = self.handle.edit(py, |body| Ok(body.remove_attr(live(body, self.id)?, key)?))?;
        if was_present { Ok(()) } else { Err(self.missing(py, key)) }
    }

    fn __contains__(&self, py: Python<'_>, key: &Bound<'_, PyAny>) -> Outcome<bool> {
        let Ok(key) = key.extract::<&str>() else { return Ok(false) };
        self.handle.read_settled(py, |body| Ok(body.has_attr(live(body, self.id)?, key)))
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> Outcome<Bound<'py, PyIterator>> {
        let keys: Vec<_> = self.handle.read_settled(py, |body| {
            Ok(body.attr_keys(live(body, self.id)?).into_iter().map(|key| PyString::new(py, key)).collect())
        })?;
        Ok(PyTuple::new(py, keys)?.try_iter()?)
    }

    fn __len__(&self, py: Python<'_>) -> Outcome<usize> {
        self.handle.read_settled(py, |body| Ok(body.attr_keys(live(body, self.id)?).len()))
    }
}
