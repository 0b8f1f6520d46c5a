//! Adding constants and ops.

use pyo3::{
    prelude::*,
    types::{PyFloat, PyList, PyTuple},
};
use tfedit_core::{
    Result,
    graph::{self, AttrValue, NewNode, Operand, Output, Wanted},
    tensor::{DType, Tensor},
};

use super::Body;
use crate::{
    args::{Many, Ref},
    attrs::{attr_from_python, declared_kind, is_attr_message, items_of},
    errors::Outcome,
    handle::Handle,
    node::Node,
    tensors::{dtype_from_python, tensor_from_python},
};

/// A tensor of the graph, or a value that is to become a constant.
pub enum Input {
    Ref(Ref),
    Value(Tensor),
}

impl Input {
    /// `dtype` is only asked for when a value needs one.
    pub fn convert(
        value: &Bound<'_, PyAny>,
        dtype: impl FnOnce() -> Outcome<Option<DType>>,
    ) -> Outcome<Self> {
        match Ref::of(value)? {
            Some(tensor) => Ok(Self::Ref(tensor)),
            None => Ok(Self::Value(tensor_from_python(value, &dtype()?.into())?)),
        }
    }

    pub fn operand(&self, handle: &Handle, body: &mut graph::Body) -> Result<Operand> {
        match self {
            Self::Ref(tensor) => tensor.tensor(handle, body).map(Operand::Tensor),
            Self::Value(value) => Ok(Operand::Value(value.clone())),
        }
    }

    pub fn resolve(self, handle: &Handle, body: &mut graph::Body) -> Result<Output> {
        self.operand(handle, body).and_then(|operand| body.operand(operand))
    }
}

fn items<'py>(value: &Bound<'py, PyAny>) -> Option<Vec<Bound<'py, PyAny>>> {
    let list = value.cast::<PyList>().ok().map(|list| list.iter().collect());
    list.or_else(|| value.cast::<PyTuple>().ok().map(|tuple| tuple.iter().collect()))
}

/// The inputs of a new node as the caller gave them.
#[derive(Default)]
struct Given<'py> {
    data: Vec<(Bound<'py, PyAny>, Option<Input>)>,
    group_sizes: Vec<usize>,
    controls: Vec<Ref>,
}

impl<'py> Given<'py> {
    /// A nested list is a group of inputs if it holds a tensor of the graph, and a value otherwise.
    fn read(inputs: Option<&Bound<'py, PyAny>>, is_list_arg: impl Fn(usize) -> bool) -> PyResult<Self> {
        let mut given = Self::default();
        for entry in
            inputs.map(|inputs| items(inputs).unwrap_or_else(|| vec![inputs.clone()])).unwrap_or_default()
        {
            if let Some(Ref::Name(name)) = Ref::of(&entry)?
                && name.starts_with('^')
            {
                given.controls.push(Ref::Name(name));
                continue;
            }
            let is_tensor = |item: &Bound<'_, PyAny>| Ref::of(item).is_ok_and(|tensor| tensor.is_some());
            let is_empty_group = |group: &[_]| group.is_empty() && is_list_arg(given.group_sizes.len());
            let group = items(&entry).filter(|group| group.iter().any(is_tensor) || is_empty_group(group));
            let group = group.unwrap_or_else(|| vec![entry]);
            given.group_sizes.push(group.len());
            for item in group {
                let tensor = Ref::of(&item)?.map(Input::Ref);
                given.data.push((item, tensor));
            }
        }
        Ok(given)
    }
}

impl Body {
    /// Converts the values among the inputs, each to the dtype that those before it imply.
    fn convert_values(&self, py: Python<'_>, node: &NewNode, given: &mut Given<'_>) -> Outcome<()> {
        let mut open: Vec<_> = (0..given.data.len()).filter(|&slot| given.data[slot].1.is_none()).collect();
        if open.is_empty() {
            return Ok(());
        }
        let mut dtypes = self.handle.edit(py, |body| {
            let mut dtype = |input: &Option<Input>| match input {
                Some(Input::Ref(tensor)) => {
                    tensor.tensor(&self.handle, body).map(|tensor| body.dtype(tensor))
                }
                _ => Ok(None),
            };
            Ok(given.data.iter().map(|(_, input)| dtype(input)).collect::<Result<Vec<_>>>()?)
        })?;
        // Arrays have a dtype of their own, and floats cannot become the integers beside them.
        let firmness = |value: &Bound<'_, PyAny>| {
            (value.hasattr("dtype").unwrap_or(false), value.is_instance_of::<PyFloat>())
        };
        open.sort_by_cached_key(|&slot| std::cmp::Reverse(firmness(&given.data[slot].0)));
        let mut wanted = Vec::new();
        for slot in open {
            if !matches!(wanted.get(slot), Some(Wanted::Exactly(_))) {
                wanted = self.handle.read(py, |body| Ok(body.wanted_dtypes(node, &dtypes)?))?;
            }
            let value = tensor_from_python(&given.data[slot].0, &wanted[slot])?;
            dtypes[slot] = Some(value.dtype());
            given.data[slot].1 = Some(Input::Value(value));
        }
        Ok(())
    }
}

#[pymethods]
impl Body {
    /// Adds a constant from an array, a Python literal or a `TensorProto`.
    ///
    /// Without `dtype`, literals get the dtypes that `tf.constant` gives them.
    #[pyo3(name = "const", signature = (value, name = None, dtype = None))]
    fn add_const(
        &self,
        py: Python<'_>,
        value: &Bound<'_, PyAny>,
        name: Option<&str>,
        dtype: Option<&Bound<'_, PyAny>>,
    ) -> Outcome<Node> {
        let value = tensor_from_python(value, &dtype.map(dtype_from_python).transpose()?.into())?;
        self.handle.edit(py, |body| Ok(self.handle.node(body.add_const(value, name)?)))
    }

    /// Adds a node, named after its op by default.
    ///
    /// `inputs` is one input or a list. A `str` names a tensor, or with `^` a control input; any
    /// other value becomes a constant of the dtype that the op needs there. Type and count
    /// attributes follow from the inputs. An op without a signature is taken as it is given.
    #[pyo3(signature = (op, inputs = None, name = None, attrs = None, *, control_inputs = None, device = ""))]
    #[expect(clippy::too_many_arguments, reason = "they are the keyword arguments")]
    fn add(
        &self,
        py: Python<'_>,
        op: String,
        inputs: Option<&Bound<'_, PyAny>>,
        name: Option<String>,
        attrs: Option<&Bound<'_, PyAny>>,
        control_inputs: Option<Many<Ref>>,
        device: &str,
    ) -> Outcome<Node> {
        let signature = self.handle.read(py, |body| Ok(body.op_signature(&op)))?;
        let is_list_arg = |position: usize| {
            signature.iter().filter_map(|s| s.inputs.get(position)).any(|arg| arg.length_attr().is_some())
        };
        let mut given = Given::read(inputs, is_list_arg)?;
        given.controls.extend(control_inputs.into_iter().flat_map(|controls| controls.0));

        let mut node = NewNode { op, name, device: device.to_owned(), ..NewNode::default() };
        node.group_sizes = given.group_sizes.iter().any(|&size| size != 1).then(|| given.group_sizes.clone());
        let mut attrs = attrs.map(items_of).transpose()?.unwrap_or_default();
        attrs.sort_by(|a, b| a.0.cmp(&b.0));
        let mut dtype = None;
        for (key, value) in attrs {
            let value = match (&*node.op, &*key, dtype) {
                ("Const", "value", Some(dtype)) if !is_attr_message(&value)? => {
                    tensor_from_python(&value, &Wanted::Exactly(dtype))?.into()
                }
                _ => attr_from_python(&key, &value, declared_kind(signature.as_deref(), &key).as_deref())?,
            };
            if let ("dtype", &AttrValue::Type(given)) = (&*key, &value) {
                dtype = Some(given);
            }
            node.attrs.push((key, value));
        }
        self.convert_values(py, &node, &mut given)?;
        let inputs: Vec<_> = given.data.into_iter().filter_map(|(_, input)| input).collect();
        self.handle.edit(py, |body| {
            node.inputs =
                inputs.into_iter().map(|input| input.operand(&self.handle, body)).collect::<Result<_>>()?;
            node.control_inputs =
                given.controls.iter().map(|c| c.control(&self.handle, body)).collect::<Result<_>>()?;
            Ok(self.handle.node(body.add(node)?))
        })
    }

    #[getter]
    fn _name_scope(&self, py: Python<'_>) -> Outcome<String> {
        self.handle.read(py, |body| Ok(body.name_scope().to_owned()))
    }

    fn _set_name_scope(&self, py: Python<'_>, scope: &str) -> Outcome<()> {
        self.handle.edit(py, |body| Ok(body.set_name_scope(scope)?))
    }
}
