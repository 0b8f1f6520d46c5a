//! A model's signatures: named sets of inputs and outputs.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

use super::records::respell;
use crate::{
    Error, Result, bail,
    graph::{AttrValue, Attrs, Body, Graph, Link, NodeId, OUTPUT_SHAPES, Output, Role},
    io::wire,
    tensor::{DType, Shape},
};

const PREDICT: &str = "tensorflow/serving/predict";

// Field numbers of `SignatureDef`.
const INPUTS: u32 = 1;
const OUTPUTS: u32 = 2;
const METHOD: u32 = 3;
pub(super) const DEFAULTS: u32 = 4;

// Field numbers of `TensorInfo`.
const NAME: u32 = 1;
const DTYPE: u32 = 2;
const SHAPE: u32 = 3;
const SPARSE: u32 = 4;
const COMPOSITE: u32 = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct SignatureDef {
    pub inputs: BTreeMap<String, SignatureValue>,
    pub outputs: BTreeMap<String, SignatureValue>,
    pub method_name: String,
    /// The inputs' default values and unknown fields, encoded.
    pub other_fields: Bytes,
}

/// One input or output.
#[derive(Clone, Debug, PartialEq)]
pub struct SignatureValue {
    pub kind: ValueKind,
    pub tensors: Vec<SignatureTensor>,
    pub other_fields: Bytes,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ValueKind {
    /// One tensor.
    Dense,
    /// Values, indices and dense shape, in that order, of a tensor with this shape.
    Sparse(Shape),
    /// The components of, say, a ragged tensor with this encoded `TypeSpecProto`.
    Composite(Bytes),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SignatureTensor {
    /// None where the file names a tensor that does not exist.
    pub tensor: Option<Output>,
    /// Only counts for [`Graph::set_signature`] where there is no `tensor`.
    pub name: String,
    pub dtype: Option<DType>,
    pub shape: Shape,
}

/// A signature as it was set, with an entry for each tensor that exists. The entries hold the
/// shapes, so that an edit that makes one stale drops it.
#[derive(Clone, Debug)]
pub(super) struct Bound {
    def: SignatureDef,
    entries: Vec<Option<NodeId>>,
}

impl Bound {
    pub fn entries(&self) -> impl Iterator<Item = NodeId> {
        self.entries.iter().flatten().copied()
    }
}

impl Default for SignatureDef {
    fn default() -> Self {
        let (inputs, outputs, other_fields) = Default::default();
        Self { inputs, outputs, method_name: PREDICT.into(), other_fields }
    }
}

impl SignatureDef {
    pub fn input_tensors(&self) -> impl Iterator<Item = &SignatureTensor> {
        self.inputs.values().flat_map(|value| &value.tensors)
    }

    pub fn output_tensors(&self) -> impl Iterator<Item = &SignatureTensor> {
        self.outputs.values().flat_map(|value| &value.tensors)
    }

    /// Those of the inputs, then those of the outputs.
    pub fn tensors_mut(&mut self) -> impl Iterator<Item = &mut SignatureTensor> {
        self.inputs.values_mut().chain(self.outputs.values_mut()).flat_map(|value| &mut value.tensors)
    }

    /// The tensors are known only by name.
    pub(super) fn decode(message: &[u8]) -> Result<Self> {
        let side = |number| {
            let entry = |entry| {
                let key = wire::text(wire::singular(entry, 1))?;
                Ok((key.to_owned(), SignatureValue::decode(wire::singular(entry, 2))?))
            };
            wire::repeated(message, number).map(entry).collect::<Result<_>>()
        };
        Ok(Self {
            inputs: side(INPUTS)?,
            outputs: side(OUTPUTS)?,
            method_name: wire::text(wire::singular(message, METHOD))?.to_owned(),
            other_fields: wire::without(message, &[INPUTS, OUTPUTS, METHOD]).into(),
        })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        for (number, side) in [(INPUTS, &self.inputs), (OUTPUTS, &self.outputs)] {
            side.iter()
                .for_each(|(key, value)| wire::put_bytes(&mut out, number, &pair(key, &value.encode())));
        }
        if !self.method_name.is_empty() {
            wire::put_bytes(&mut out, METHOD, self.method_name.as_bytes());
        }
        let is_orphan = |field: &wire::Field| {
            let key = String::from_utf8_lossy(wire::singular(field.bytes, 1));
            field.delimited() == Some(DEFAULTS) && !self.inputs.contains_key(&*key)
        };
        out.extend(wire::valid_fields(&self.other_fields).filter(|f| !is_orphan(f)).flat_map(|f| f.raw));
        out
    }
}

/// An entry of a map from strings to messages.
pub(super) fn pair(key: &str, value: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    wire::put_bytes(&mut out, 1, key.as_bytes());
    wire::put_bytes(&mut out, 2, value);
    out
}

impl From<SignatureTensor> for SignatureValue {
    fn from(tensor: SignatureTensor) -> Self {
        Self { kind: ValueKind::Dense, tensors: vec![tensor], other_fields: Bytes::new() }
    }
}

impl SignatureValue {
    fn decode(info: &[u8]) -> Result<Self> {
        let whole = SignatureTensor::decode(info)?;
        let part = |number| wire::repeated(info, number).last();
        let (kind, tensors) = match (part(SPARSE), part(COMPOSITE)) {
            (Some(sparse), _) => {
                let tensor = |(number, dtype)| {
                    let name = wire::text(wire::singular(sparse, number))?.to_owned();
                    Ok(SignatureTensor { tensor: None, name, dtype, shape: Shape::UNKNOWN })
                };
                let parts = [(1, whole.dtype), (2, Some(DType::INT64)), (3, Some(DType::INT64))];
                (ValueKind::Sparse(whole.shape), parts.into_iter().map(tensor).collect::<Result<_>>()?)
            }
            (_, Some(composite)) => (
                ValueKind::Composite(Bytes::copy_from_slice(wire::singular(composite, 1))),
                wire::repeated(composite, 2).map(SignatureTensor::decode).collect::<Result<_>>()?,
            ),
            _ => (ValueKind::Dense, vec![whole]),
        };
        Ok(Self {
            kind,
            tensors,
            other_fields: wire::without(info, &[NAME, DTYPE, SHAPE, SPARSE, COMPOSITE]).into(),
        })
    }

    fn encode(&self) -> Vec<u8> {
        let (mut out, mut parts) = (Vec::new(), Vec::new());
        match &self.kind {
            ValueKind::Dense => out = self.tensors[0].encode(),
            ValueKind::Sparse(shape) => {
                for (tensor, number) in self.tensors.iter().zip(1..) {
                    wire::put_bytes(&mut parts, number, tensor.name.as_bytes());
                }
                put_type(&mut out, self.tensors[0].dtype, shape);
                wire::put_bytes(&mut out, SPARSE, &parts);
            }
            ValueKind::Composite(type_spec) => {
                wire::put_bytes(&mut parts, 1, type_spec);
                self.tensors.iter().for_each(|tensor| wire::put_bytes(&mut parts, 2, &tensor.encode()));
                wire::put_bytes(&mut out, COMPOSITE, &parts);
            }
        }
        out.extend_from_slice(&self.other_fields);
        out
    }
}

impl SignatureTensor {
    fn decode(info: &[u8]) -> Result<Self> {
        Ok(Self {
            tensor: None,
            name: wire::text(wire::singular(info, NAME))?.to_owned(),
            dtype: wire::integer(info, DTYPE)
                .filter(|&number| number != 0)
                .map(|number| DType(number as i32)),
            shape: wire::repeated(info, SHAPE).last().map_or(Ok(Shape::UNKNOWN), Shape::decode)?,
        })
    }

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        wire::put_bytes(&mut out, NAME, self.name.as_bytes());
        put_type(&mut out, self.dtype, &self.shape);
        out
    }
}

fn put_type(out: &mut Vec<u8>, dtype: Option<DType>, shape: &Shape) {
    if let Some(dtype) = dtype {
        wire::put_integer(out, DTYPE, dtype.0 as u64);
    }
    wire::put_bytes(out, SHAPE, &shape.to_proto().encode_to_vec());
}

impl Body {
    /// The tensor with the dtype and shape that the graph gives it.
    pub fn signature_tensor(&self, tensor: Output) -> SignatureTensor {
        SignatureTensor {
            tensor: Some(tensor),
            name: self.tensor_name(tensor),
            dtype: self.dtype(tensor).map(DType::base),
            shape: self.shape(tensor).unwrap_or_default(),
        }
    }
}

impl Graph {
    /// Sorted. The entries for the init and train ops are not among them.
    /// The entries of the top-level body that stand for the signatures' tensors.
    pub fn signature_entries(&self) -> impl Iterator<Item = NodeId> {
        self.model.signatures.values().flat_map(Bound::entries)
    }

    pub fn signature_names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.model.signatures.keys().map(String::as_str)
    }

    /// The signature as edits have left it. Call [`Self::settle`] first if the shapes matter.
    pub fn signature_def(&self, name: &str) -> Result<SignatureDef> {
        let Some(Bound { def, entries }) = self.model.signatures.get(name) else {
            return Err(self.no_signature(name));
        };
        let (mut def, main) = (def.clone(), &self.main);
        for (tensor, &entry) in def.tensors_mut().zip(entries) {
            let link = entry.and_then(|entry| main.links(entry).next());
            tensor.tensor = link.and_then(Link::data);
            let (Some(entry), Some(link)) = (entry, link) else { continue };
            tensor.name = respell(main.name(link.node()), link, &tensor.name);
            let Some(output) = tensor.tensor else { continue };
            let actual = main.dtype(output).map(DType::base);
            tensor.dtype =
                actual.filter(|&dtype| Some(dtype) != tensor.dtype.map(DType::base)).or(tensor.dtype);
            let recorded = main.attr(entry, OUTPUT_SHAPES).and_then(|shapes| shapes.shape_at(0));
            tensor.shape = recorded.or_else(|| main.shape(output)).unwrap_or_default();
        }
        Ok(def)
    }

    /// Adds or replaces a signature. Its outputs follow `replace_uses`; its inputs stay put.
    pub fn set_signature(&mut self, name: &str, mut def: SignatureDef) -> Result<()> {
        if name.is_empty() || super::meta_graph::OP_SIGNATURES.contains(&name) {
            bail!(Invalid, "a signature cannot be called '{name}'");
        }
        self.settle()?;
        for (key, value) in def.inputs.iter().chain(&def.outputs) {
            let count = value.tensors.len();
            if matches!((&value.kind, count), (ValueKind::Dense, 0 | 2..) | (ValueKind::Sparse(_), 0..=2 | 4..))
            {
                bail!(Invalid, "'{key}' of the signature '{name}' cannot consist of {count} tensor(s)");
            }
        }
        for tensor in def.tensors_mut() {
            let Some(output) = tensor.tensor else { continue };
            self.main.require_op(output.node)?;
            self.main.check_port(output)?;
            tensor.name = self.main.tensor_name(output);
            if self.main.is_in_loop(Link::Data(output)) {
                bail!(Invalid, "'{}' is inside a v1 loop, where nothing can be fed or fetched", tensor.name);
            }
        }
        self.bind_signature(name, def)
    }

    pub fn remove_signature(&mut self, name: &str) -> Result<()> {
        let Some(bound) = self.model.signatures.get(name) else { return Err(self.no_signature(name)) };
        let entries: Vec<_> = bound.entries().collect();
        self.main_mut().discard(&entries);
        self.model_mut().signatures.remove(name);
        Ok(())
    }

    /// Finds the tensors by their names.
    pub(super) fn bind_signature(&mut self, name: &str, def: SignatureDef) -> Result<()> {
        let mut entries = Vec::new();
        for (side, role, values) in
            [("input", Role::Pin, &def.inputs), ("output", Role::Return, &def.outputs)]
        {
            for (key, tensor) in values.iter().flat_map(|(key, v)| v.tensors.iter().map(move |t| (key, t))) {
                let label = format!("{side} '{key}' of the signature '{name}'");
                let attrs = Attrs::default().with(OUTPUT_SHAPES, AttrValue::list([tensor.shape.clone()]))?;
                entries.push(self.main.find_link(&tensor.name, true).map(|link| {
                    let role = if link.data().is_some() { role } else { Role::Pin };
                    self.main_mut().push_reference(role, &label, attrs, link)
                }));
            }
        }
        if let Some(old) = self.model_mut().signatures.insert(name.to_owned(), Bound { def, entries }) {
            self.main_mut().discard(&old.entries().collect::<Vec<_>>());
        }
        Ok(())
    }

    fn no_signature(&self, name: &str) -> Error {
        let names: Vec<_> = self.signature_names().map(|name| format!("'{name}'")).collect();
        let known = if names.is_empty() { "none".into() } else { names.join(", ") };
        crate::error!(NotFound, "no signature named '{name}'; the graph has {known}")
    }
}
