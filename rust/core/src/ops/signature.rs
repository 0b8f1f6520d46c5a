//! An `OpDef`, cut down to what editing needs.

use prost::Message;

use crate::{Result, proto, tensor::DType};

#[derive(Debug, PartialEq)]
pub struct Signature {
    pub name: String,
    pub inputs: Vec<Arg>,
    pub outputs: Vec<Arg>,
    pub attrs: Vec<AttrDef>,
    pub is_stateful: bool,
    pub is_commutative: bool,
}

/// One input or output argument; with a `number_attr` or a `type_list_attr` it is a list of tensors.
#[derive(Debug, PartialEq)]
pub struct Arg {
    pub name: String,
    pub dtype: Option<DType>,
    pub type_attr: Option<String>,
    pub number_attr: Option<String>,
    pub type_list_attr: Option<String>,
    pub is_ref: bool,
}

#[derive(Debug, PartialEq)]
pub struct AttrDef {
    pub name: String,
    /// As TensorFlow spells it: `int`, `list(type)`, ...
    pub kind: String,
    /// An encoded `AttrValue`.
    pub default: Option<Vec<u8>>,
    /// The least value of an integer, or the least length of a list.
    pub minimum: Option<i64>,
    /// Empty when any type will do.
    pub allowed_types: Vec<DType>,
    /// Empty when any string will do.
    pub allowed_strings: Vec<Vec<u8>>,
}

impl Signature {
    pub fn decode(op_def: &[u8]) -> Result<Self> {
        let op = proto::OpDef::decode(op_def)?;
        Ok(Self {
            name: op.name,
            inputs: op.input_arg.into_iter().map(Arg::from).collect(),
            outputs: op.output_arg.into_iter().map(Arg::from).collect(),
            attrs: op.attr.into_iter().map(AttrDef::from).collect(),
            is_stateful: op.is_stateful,
            is_commutative: op.is_commutative,
        })
    }

    pub fn attr(&self, name: &str) -> Option<&AttrDef> {
        self.attrs.iter().find(|attr| attr.name == name)
    }

    pub fn takes_functions(&self) -> bool {
        self.attrs.iter().any(|attr| matches!(&*attr.kind, "func" | "list(func)"))
    }

    /// Whether `attr` decides the number or the types of inputs or outputs.
    pub fn is_typed_by(&self, attr: &str) -> bool {
        let mut args = self.inputs.iter().chain(&self.outputs);
        args.any(|arg| arg.length_attr() == Some(attr) || arg.type_attr.as_deref() == Some(attr))
    }
}

impl Arg {
    /// The attribute that gives the length of a list argument.
    pub fn length_attr(&self) -> Option<&str> {
        self.number_attr.as_deref().or(self.type_list_attr.as_deref())
    }
}

impl From<proto::op_def::ArgDef> for Arg {
    fn from(arg: proto::op_def::ArgDef) -> Self {
        let named = |attr: String| (!attr.is_empty()).then_some(attr);
        Self {
            name: arg.name,
            dtype: (arg.r#type != 0).then_some(DType(arg.r#type)),
            type_attr: named(arg.type_attr),
            number_attr: named(arg.number_attr),
            type_list_attr: named(arg.type_list_attr),
            is_ref: arg.is_ref,
        }
    }
}

impl From<proto::op_def::AttrDef> for AttrDef {
    fn from(attr: proto::op_def::AttrDef) -> Self {
        let allowed = match attr.allowed_values.and_then(|allowed| allowed.value) {
            Some(proto::attr_value::Value::List(list)) => list,
            _ => Default::default(),
        };
        Self {
            name: attr.name,
            kind: attr.r#type,
            default: attr.default_value.map(|value| value.encode_to_vec()),
            minimum: attr.has_minimum.then_some(attr.minimum),
            allowed_types: allowed.r#type.into_iter().map(DType).collect(),
            allowed_strings: allowed.s.into_iter().map(Vec::from).collect(),
        }
    }
}
