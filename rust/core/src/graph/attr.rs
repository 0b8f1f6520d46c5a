//! Attribute values: a view of the stored bytes, and an owned form to build and change.

use std::{borrow::Cow, collections::BTreeMap};

use bytes::Bytes;
use prost::Message;

use crate::{
    Result,
    io::{Rope, Source, wire},
    proto::{self, attr_value::Value},
    tensor::{DType, Shape, Tensor},
};

/// Field numbers of `AttrValue`. Those of its `ListValue` are the same, but for functions.
mod field {
    pub const LIST: u32 = 1;
    pub const STRING: u32 = 2;
    pub const INT: u32 = 3;
    pub const FLOAT: u32 = 4;
    pub const BOOL: u32 = 5;
    pub const TYPE: u32 = 6;
    pub const SHAPE: u32 = 7;
    pub const TENSOR: u32 = 8;
    pub const PLACEHOLDER: u32 = 9;
    pub const FUNC: u32 = 10;
    pub const LISTED_FUNC: u32 = 9;
}

/// A stored attribute. Each getter gives `None` when the value is of another kind.
#[derive(Clone, Copy)]
pub struct Attr<'a> {
    encoded: &'a [u8],
    home: Home<'a>,
}

#[derive(Clone, Copy)]
enum Home<'a> {
    Local,
    Source(&'a Source),
    Tensor(&'a Tensor),
}

impl<'a> Attr<'a> {
    /// A view of an encoded `AttrValue` that is not part of a loaded file.
    pub fn local(encoded: &'a [u8]) -> Self {
        Self { encoded, home: Home::Local }
    }

    pub(super) fn stored(encoded: &'a [u8], source: &'a Source) -> Self {
        Self { encoded, home: Home::Source(source) }
    }

    pub(super) fn of_tensor(tensor: &'a Tensor) -> Self {
        Self { encoded: &[], home: Home::Tensor(tensor) }
    }

    #[inline]
    fn choice(self) -> Option<wire::Field<'a>> {
        wire::valid_fields(self.encoded).filter(|f| f.number <= field::FUNC).last()
    }

    #[inline]
    fn number(self, number: u32) -> Option<u64> {
        self.choice().filter(|f| f.number == number && f.wire_type != wire::DELIMITED).map(|f| f.int)
    }

    #[inline]
    fn contents(self, number: u32) -> Option<&'a [u8]> {
        self.choice().filter(|f| f.delimited() == Some(number)).map(|f| f.bytes)
    }

    /// TensorFlow reads an unset value as an empty list.
    fn list(self) -> Option<&'a [u8]> {
        let unset = self.encoded.is_empty() && !self.is_tensor();
        self.contents(field::LIST).or(unset.then_some(self.encoded))
    }

    pub fn int(self) -> Option<i64> {
        self.number(field::INT).map(|value| value as i64)
    }

    pub fn float(self) -> Option<f32> {
        self.number(field::FLOAT).map(|bits| f32::from_bits(bits as u32))
    }

    pub fn bool(self) -> Option<bool> {
        self.number(field::BOOL).map(|value| value != 0)
    }

    pub fn dtype(self) -> Option<DType> {
        self.number(field::TYPE).map(|value| DType(value as i32))
    }

    pub fn bytes(self) -> Option<&'a [u8]> {
        self.contents(field::STRING)
    }

    pub fn str(self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    pub fn shape(self) -> Option<Shape> {
        Shape::decode(self.contents(field::SHAPE)?).ok()
    }

    /// The name in a `$name` reference to an attribute of the enclosing function.
    pub fn placeholder(self) -> Option<&'a str> {
        str::from_utf8(self.contents(field::PLACEHOLDER)?).ok()
    }

    pub fn strings(self) -> impl Iterator<Item = &'a [u8]> {
        wire::repeated(self.list().unwrap_or_default(), field::STRING)
    }

    pub fn ints(self) -> Option<Vec<i64>> {
        Some(listed_numbers(self.list()?, field::INT).into_iter().map(|value| value as i64).collect())
    }

    /// One entry of a list of shapes.
    pub fn shape_at(self, index: usize) -> Option<Shape> {
        Shape::decode(wire::repeated(self.list()?, field::SHAPE).nth(index)?).ok()
    }

    pub fn dtypes(self) -> Option<Vec<DType>> {
        Some(self.dtype_numbers()?.iter().map(|&number| DType(number.into())).collect())
    }

    /// A list of types as one byte each, which is nearly always how it is stored.
    pub(super) fn dtype_numbers(self) -> Option<Cow<'a, [u8]>> {
        let list = self.list()?;
        Some(match wire::valid_fields(list).next() {
            Some(only)
                if only.raw.len() == list.len()
                    && only.delimited() == Some(field::TYPE)
                    && only.bytes.is_ascii() =>
            {
                only.bytes.into()
            }
            _ => {
                listed_numbers(list, field::TYPE).into_iter().map(|n| u8::try_from(n).unwrap_or(0)).collect()
            }
        })
    }

    /// Whether the value is a function or a list of them.
    pub fn holds_functions(self) -> bool {
        match self.encoded.first().map(|tag| u32::from(tag >> 3)) {
            // Every writer stores one choice, so the first tag rules most values out.
            Some(field::STRING..=field::PLACEHOLDER) | None => false,
            _ => {
                let listed = |list| wire::repeated(list, field::LISTED_FUNC).next().is_some();
                self.contents(field::FUNC).is_some() || self.list().is_some_and(listed)
            }
        }
    }

    pub fn is_tensor(self) -> bool {
        matches!(self.home, Home::Tensor(_)) || self.contents(field::TENSOR).is_some()
    }

    /// The tensor, without a copy of its data.
    pub fn tensor(self) -> Result<Option<Tensor>> {
        match (self.home, self.contents(field::TENSOR)) {
            (Home::Tensor(tensor), _) => Ok(Some(tensor.clone())),
            (_, None) => Ok(None),
            (Home::Local, Some(message)) => Tensor::decode(&Bytes::copy_from_slice(message)).map(Some),
            (Home::Source(source), Some(message)) => {
                Tensor::decode_with(&source.share(message), |content| source.stand_in(content)).map(Some)
            }
        }
    }

    pub fn value(self) -> Result<AttrValue> {
        match self.tensor()? {
            Some(tensor) => Ok(AttrValue::Tensor(tensor)),
            None => AttrValue::from_proto(proto::AttrValue::decode(self.encoded)?),
        }
    }

    /// The encoded value, unless it is a tensor.
    pub fn plain_bytes(self) -> Option<&'a [u8]> {
        (!self.is_tensor()).then_some(self.encoded)
    }

    /// Whether the values are known to be the same without decoding them.
    #[inline]
    pub fn same_encoding(self, other: Attr<'_>) -> bool {
        // A larger value may have a part that is still on disk.
        let is_whole = |attr: Attr<'_>| {
            !matches!(attr.home, Home::Tensor(_)) && attr.encoded.len() < Source::SMALLEST_HOLE
        };
        is_whole(self) && is_whole(other) && self.encoded == other.encoded
    }

    /// Whether the values are the same, bit for bit, however each is encoded.
    pub fn same_value(self, other: Attr<'_>) -> Result<bool> {
        if self.same_encoding(other) {
            return Ok(true);
        }
        self.value()?.same_value(&other.value()?)
    }

    /// The encoded `AttrValue`.
    pub(super) fn encode(self) -> Result<Rope<'a>> {
        let mut out = Rope::default();
        match self.home {
            Home::Local => out.borrow(self.encoded),
            Home::Source(source) => source.emit(self.encoded, &mut out),
            Home::Tensor(tensor) => out.message(field::TENSOR, tensor.encode()?),
        }
        Ok(out)
    }
}

/// The values of a repeated varint field, packed or not.
fn listed_numbers(list: &[u8], number: u32) -> Vec<u64> {
    let mut values = Vec::new();
    for mut field in wire::valid_fields(list).filter(|field| field.number == number) {
        match field.wire_type {
            wire::DELIMITED => values.extend(std::iter::from_fn(|| wire::read_varint(&mut field.bytes))),
            _ => values.push(field.int),
        }
    }
    values
}

#[derive(Clone, Debug)]
pub enum AttrValue {
    Bytes(Bytes),
    Int(i64),
    Float(f32),
    Bool(bool),
    Type(DType),
    Shape(Shape),
    Tensor(Tensor),
    Func(FuncRef),
    /// `$name`: an attribute of the enclosing function.
    Placeholder(String),
    List(Vec<AttrValue>),
}

/// A function, with values for its attributes.
#[derive(Clone, Debug, Default)]
pub struct FuncRef {
    pub name: String,
    pub attrs: BTreeMap<String, AttrValue>,
}

impl AttrValue {
    pub fn list<T: Into<AttrValue>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    /// The items of a list, or the value itself.
    pub fn items(&self) -> &[AttrValue] {
        match self {
            Self::List(items) => items,
            single => std::slice::from_ref(single),
        }
    }

    /// The kind as op signatures spell it; for a list, just `list`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Bytes(_) => "string",
            Self::Int(_) => "int",
            Self::Float(_) => "float",
            Self::Bool(_) => "bool",
            Self::Type(_) => "type",
            Self::Shape(_) => "shape",
            Self::Tensor(_) => "tensor",
            Self::Func(_) => "func",
            Self::Placeholder(_) => "placeholder",
            Self::List(_) => "list",
        }
    }

    /// Calls `visit` on this value and on every one nested in it, outermost first.
    pub fn visit_mut(&mut self, visit: &mut impl FnMut(&mut AttrValue)) {
        visit(self);
        match self {
            Self::List(items) => items.iter_mut().for_each(|item| item.visit_mut(visit)),
            Self::Func(function) => function.attrs.values_mut().for_each(|value| value.visit_mut(visit)),
            _ => {}
        }
    }

    pub fn same_value(&self, other: &AttrValue) -> Result<bool> {
        match (self, other) {
            (Self::Tensor(a), Self::Tensor(b)) => a.same_value(b),
            (Self::Tensor(_), _) | (_, Self::Tensor(_)) => Ok(false),
            _ => Ok(self.encode()? == other.encode()?),
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        Ok(self.to_proto()?.encode_to_vec())
    }

    fn from_proto(value: proto::AttrValue) -> Result<Self> {
        let tensor =
            |tensor: proto::TensorProto| Tensor::decode(&tensor.encode_to_vec().into()).map(Self::Tensor);
        let function = |function: proto::NameAttrList| {
            let attrs = function.attr.into_iter().map(|(key, value)| Ok((key, Self::from_proto(value)?)));
            Ok(Self::Func(FuncRef { name: function.name, attrs: attrs.collect::<Result<_>>()? }))
        };
        Ok(match value.value {
            None => Self::List(Vec::new()),
            Some(Value::S(bytes)) => Self::Bytes(bytes),
            Some(Value::I(value)) => Self::Int(value),
            Some(Value::F(value)) => Self::Float(value),
            Some(Value::B(value)) => Self::Bool(value),
            Some(Value::Type(number)) => Self::Type(DType(number)),
            Some(Value::Shape(shape)) => Self::Shape(Shape::from_proto(&shape)),
            Some(Value::Tensor(value)) => tensor(value)?,
            Some(Value::Func(value)) => function(value)?,
            Some(Value::Placeholder(name)) => Self::Placeholder(name),
            Some(Value::List(list)) => {
                let plain = (list.s.into_iter().map(Self::Bytes))
                    .chain(list.i.into_iter().map(Self::Int))
                    .chain(list.f.into_iter().map(Self::Float))
                    .chain(list.b.into_iter().map(Self::Bool))
                    .chain(list.r#type.into_iter().map(|number| Self::Type(DType(number))))
                    .chain(list.shape.iter().map(|shape| Self::Shape(Shape::from_proto(shape))));
                let nested = list.tensor.into_iter().map(tensor).chain(list.func.into_iter().map(function));
                Self::List(plain.map(Ok).chain(nested).collect::<Result<_>>()?)
            }
        })
    }

    fn to_proto(&self) -> Result<proto::AttrValue> {
        let value = match self {
            Self::Bytes(bytes) => Value::S(bytes.clone()),
            Self::Int(value) => Value::I(*value),
            Self::Float(value) => Value::F(*value),
            Self::Bool(value) => Value::B(*value),
            Self::Type(dtype) => Value::Type(dtype.0),
            Self::Shape(shape) => Value::Shape(shape.to_proto()),
            Self::Tensor(tensor) => Value::Tensor(Message::decode(Bytes::from(tensor.encode()?.to_vec()?))?),
            Self::Placeholder(name) => Value::Placeholder(name.clone()),
            Self::Func(FuncRef { name, attrs }) => {
                let attr = attrs.iter().map(|(key, value)| Ok((key.clone(), value.to_proto()?)));
                Value::Func(proto::NameAttrList { name: name.clone(), attr: attr.collect::<Result<_>>()? })
            }
            Self::List(items) => {
                let mut list = proto::attr_value::ListValue::default();
                for item in items {
                    match item.to_proto()?.value {
                        Some(Value::S(value)) => list.s.push(value),
                        Some(Value::I(value)) => list.i.push(value),
                        Some(Value::F(value)) => list.f.push(value),
                        Some(Value::B(value)) => list.b.push(value),
                        Some(Value::Type(value)) => list.r#type.push(value),
                        Some(Value::Shape(value)) => list.shape.push(value),
                        Some(Value::Tensor(value)) => list.tensor.push(value),
                        Some(Value::Func(value)) => list.func.push(value),
                        _ => crate::bail!(Invalid, "a list attribute cannot hold a {}", item.kind()),
                    }
                }
                Value::List(list)
            }
        };
        Ok(proto::AttrValue { value: Some(value) })
    }
}

macro_rules! attr_value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for AttrValue {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

attr_value_from!(i64 => Int, f32 => Float, bool => Bool, DType => Type, Shape => Shape, Tensor => Tensor);
attr_value_from!(FuncRef => Func, Vec<u8> => Bytes, String => Bytes);

impl From<&str> for AttrValue {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<&str> for FuncRef {
    fn from(name: &str) -> Self {
        Self { name: name.to_owned(), attrs: BTreeMap::new() }
    }
}
