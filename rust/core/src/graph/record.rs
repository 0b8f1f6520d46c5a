//! The part of a node that the index does not hold: attributes, debug information, unknown fields.

use std::sync::Arc;

use super::{Attr, AttrValue};
use crate::{
    Result,
    io::{Rope, Source, Span, wire},
    tensor::Tensor,
};

/// Field numbers of `NodeDef`.
pub(super) mod field {
    pub const NAME: u32 = 1;
    pub const OP: u32 = 2;
    pub const INPUT: u32 = 3;
    pub const DEVICE: u32 = 4;
    pub const ATTR: u32 = 5;
    pub const EXPERIMENTAL_TYPE: u32 = 7;
}

/// Attributes from this size on are never copied. It also keeps a lazy source's holes out of copies.
const LARGE: usize = Source::SMALLEST_HOLE;

#[derive(Clone, Debug, Default)]
pub(super) enum Record {
    #[default]
    Empty,
    /// A whole `NodeDef` field of the body's source, tag included.
    Stored(Span),
    Edited(Arc<Attrs>),
}

/// The attributes of a node that is being built or has been edited.
#[derive(Clone, Debug, Default)]
pub struct Attrs {
    /// Encoded `NodeDef` fields.
    pub(super) fields: Vec<u8>,
    large: Vec<(Box<str>, Large)>,
}

#[derive(Clone, Debug)]
enum Large {
    Stored(Arc<Source>, Span),
    Tensor(Tensor),
}

impl Attrs {
    /// Adds or replaces one attribute.
    pub fn with(mut self, key: &str, value: impl Into<AttrValue>) -> Result<Self> {
        self.set(key, value.into()).map(|()| self)
    }

    pub fn set(&mut self, key: &str, value: AttrValue) -> Result<()> {
        if let AttrValue::Tensor(tensor) = value {
            self.remove(key);
            self.large.push((key.into(), Large::Tensor(tensor)));
        } else {
            self.set_encoded(key, &value.encode()?);
        }
        Ok(())
    }

    /// Like [`Self::set`], for an encoded `AttrValue`.
    pub fn set_encoded(&mut self, key: &str, value: &[u8]) {
        let old = self.position(|field| has_key(field, key));
        self.remove(key);
        let end = self.fields.len();
        put_entry(&mut self.fields, field::ATTR, key, value);
        if let Some(old) = old {
            self.fields[old.start..].rotate_left(end - old.start);
        }
    }

    pub fn remove(&mut self, key: &str) {
        self.large.retain(|(large_key, _)| **large_key != *key);
        self.remove_fields(|field| has_key(field, key));
    }

    pub fn get(&self, key: &str) -> Option<Attr<'_>> {
        self.view().attr(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Attr<'_>)> {
        self.view().attrs()
    }

    pub(super) fn remove_fields(&mut self, unwanted: impl Fn(&wire::Field) -> bool) {
        while let Some(range) = self.position(&unwanted) {
            self.fields.drain(range);
        }
    }

    fn position(&self, wanted: impl Fn(&wire::Field) -> bool) -> Option<std::ops::Range<usize>> {
        let mut end = 0;
        wire::valid_fields(&self.fields).find_map(|field| {
            end += field.raw.len();
            wanted(&field).then(|| end - field.raw.len()..end)
        })
    }

    pub(super) fn view(&self) -> View<'_> {
        View { fields: &self.fields, source: None, large: &self.large }
    }
}

impl Record {
    #[inline]
    pub fn view<'a>(&'a self, source: &'a Source) -> View<'a> {
        match self {
            Self::Empty => View { fields: &[], source: None, large: &[] },
            Self::Edited(attrs) => attrs.view(),
            Self::Stored(_) => View { fields: self.stored_fields(source), source: Some(source), large: &[] },
        }
    }

    /// The fields of a stored record.
    #[inline]
    pub fn stored_fields<'s>(&self, source: &'s Source) -> &'s [u8] {
        let Self::Stored(span) = self else { return &[] };
        wire::valid_fields(source.get(*span)).next().map_or(&[], |node| node.bytes)
    }

    /// Whether both are the very same record.
    pub fn is(&self, other: &Record) -> bool {
        match (self, other) {
            (Self::Stored(a), Self::Stored(b)) => a == b,
            (Self::Edited(a), Self::Edited(b)) => Arc::ptr_eq(a, b),
            (a, b) => matches!((a, b), (Self::Empty, Self::Empty)),
        }
    }

    /// An editable copy, which shares the large attributes.
    pub fn to_attrs(&self, source: &Arc<Source>) -> Attrs {
        if let Self::Edited(attrs) = self {
            return Attrs::clone(attrs);
        }
        let stored = self.view(source);
        let mut attrs = Attrs { fields: Vec::with_capacity(stored.fields.len().min(256)), large: Vec::new() };
        for field in stored.unindexed_fields() {
            if field.delimited() == Some(field::ATTR) && field.bytes.len() >= LARGE {
                let (key, value) = entry(field.bytes);
                attrs.large.push((text(key).into(), Large::Stored(source.clone(), source.span(value))));
            } else {
                attrs.fields.extend_from_slice(field.raw);
            }
        }
        attrs
    }
}

impl From<Attrs> for Record {
    fn from(attrs: Attrs) -> Self {
        if attrs.fields.is_empty() && attrs.large.is_empty() {
            Self::Empty
        } else {
            Self::Edited(Arc::new(attrs))
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub fields: &'a [u8],
    source: Option<&'a Source>,
    large: &'a [(Box<str>, Large)],
}

impl<'a> View<'a> {
    /// The fields other than name, op, inputs and device.
    #[inline]
    pub fn unindexed_fields(self) -> impl Iterator<Item = wire::Field<'a>> {
        wire::valid_fields(self.fields)
            .filter(|f| !matches!(f.delimited(), Some(field::NAME..=field::DEVICE)))
    }

    #[inline]
    pub fn attr(self, key: &str) -> Option<Attr<'a>> {
        if let Some((_, attr)) = self.large_attrs().filter(|(large_key, _)| *large_key == key).last() {
            return Some(attr);
        }
        let field = wire::valid_fields(self.fields).filter(|field| has_key(field, key)).last()?;
        Some(self.wrap(entry(field.bytes).1))
    }

    pub fn attrs(self) -> impl Iterator<Item = (&'a str, Attr<'a>)> {
        let entries = wire::repeated(self.fields, field::ATTR).map(entry);
        entries.map(move |(key, value)| (text(key), self.wrap(value))).chain(self.large_attrs())
    }

    #[inline]
    pub fn large_attrs(self) -> impl Iterator<Item = (&'a str, Attr<'a>)> {
        self.large.iter().map(|(key, large)| match large {
            Large::Stored(source, span) => (&**key, Attr::stored(source.get(*span), source)),
            Large::Tensor(tensor) => (&**key, Attr::of_tensor(tensor)),
        })
    }

    /// Appends a run of this record's fields.
    #[inline]
    pub fn emit(self, part: &'a [u8], out: &mut Rope<'a>) {
        match self.source {
            Some(source) if part.len() >= LARGE => source.emit(part, out),
            _ => out.tail().extend_from_slice(part),
        }
    }

    #[inline]
    fn wrap(self, value: &'a [u8]) -> Attr<'a> {
        self.source.map_or(Attr::local(value), |source| Attr::stored(value, source))
    }
}

/// The key and value of a map entry.
#[inline]
pub(super) fn entry(bytes: &[u8]) -> (&[u8], &[u8]) {
    let (mut key, mut value) = (&bytes[..0], &bytes[..0]);
    for field in wire::valid_fields(bytes) {
        match field.delimited() {
            Some(1) => key = field.bytes,
            Some(2) => value = field.bytes,
            _ => {}
        }
    }
    (key, value)
}

#[inline]
pub(super) fn has_key(field: &wire::Field, key: &str) -> bool {
    field.delimited() == Some(field::ATTR)
        && match field.bytes {
            // Every writer puts the key first.
            [0x0a, len @ ..0x80, rest @ ..] => {
                usize::from(*len) == key.len() && rest.starts_with(key.as_bytes())
            }
            bytes => entry(bytes).0 == key.as_bytes(),
        }
}

/// Keys are checked when the graph is read.
fn text(key: &[u8]) -> &str {
    str::from_utf8(key).unwrap_or_default()
}

pub(super) fn put_entry(out: &mut Vec<u8>, number: u32, key: &str, value: &[u8]) {
    put_entry_head(out, number, key, value.len());
    out.extend_from_slice(value);
}

/// A map entry up to its value's contents, which the caller writes.
pub(super) fn put_entry_head(out: &mut Vec<u8>, number: u32, key: &str, value_len: usize) {
    wire::put_header(out, number, wire::field_len(key.len()) + wire::field_len(value_len));
    wire::put_bytes(out, 1, key.as_bytes());
    wire::put_header(out, 2, value_len);
}
