//! A `TensorProto` as it was stored, read in place.

use std::ops::Range;

use bytes::Bytes;

use super::{
    DType,
    lists::{self, List},
};
use crate::{
    Result, bail, error,
    io::{Payload, Rope, wire},
};

pub const DTYPE: u32 = 1;
pub const TENSOR_SHAPE: u32 = 2;
pub const TENSOR_CONTENT: u32 = 4;
const SHAPE_DIM: u32 = 2;
const DIM_SIZE: u32 = 1;

/// The fields of a `TensorProto` whose contents may be left on disk.
pub const RAW_FIELDS: [u32; 3] = [TENSOR_CONTENT, lists::FLOAT_VAL, lists::DOUBLE_VAL];

#[derive(Clone, Debug)]
pub struct Message {
    bytes: Bytes,
    /// Ranges of `bytes` that must not be read, in order, each with what it stands for.
    stand_ins: Vec<(Range<usize>, Payload)>,
}

impl Message {
    pub fn decode(
        bytes: &Bytes,
        stand_in: impl Fn(&[u8]) -> Option<Payload>,
    ) -> Result<(DType, Vec<i64>, Self)> {
        let mut message = Self { bytes: bytes.clone(), stand_ins: Vec::new() };
        let (mut dtype, mut dims) = (DType::INVALID, Vec::new());
        for field in wire::fields(bytes) {
            let field = field?;
            match (field.number, field.wire_type) {
                (DTYPE, wire::VARINT) => dtype = DType(field.int as i32),
                (TENSOR_SHAPE, wire::DELIMITED) => read_dims(field.bytes, &mut dims)?,
                (number, wire::DELIMITED) if RAW_FIELDS.contains(&number) && !field.bytes.is_empty() => {
                    let Some(payload) = stand_in(field.bytes) else { continue };
                    if payload.size() != field.bytes.len() {
                        bail!(Invalid, "a stand-in differs in size from the bytes that it replaces");
                    }
                    message.stand_ins.push((message.range_of(field.bytes), payload));
                }
                _ => {}
            }
        }
        Ok((dtype, dims, message))
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn encode(&self) -> Rope<'static> {
        let mut rope = Rope::default();
        let mut done = 0;
        for (range, payload) in &self.stand_ins {
            rope.payload(Payload::Memory(self.bytes.slice(done..range.start)));
            rope.payload(payload.clone());
            done = range.end;
        }
        rope.payload(Payload::Memory(self.bytes.slice(done..)));
        rope
    }

    /// `tensor_content`, which overrides the typed lists unless it is empty.
    pub fn content(&self) -> Option<Payload> {
        let content = wire::singular(&self.bytes, TENSOR_CONTENT);
        (!content.is_empty()).then(|| self.payload(content))
    }

    /// The whole elements in a typed list, little-endian, up to `size` bytes of them.
    pub fn elements(&self, list: List, size: u64) -> Result<Payload> {
        let fields = wire::valid_fields(&self.bytes).filter(|field| field.number == list.number);
        let mut runs = fields.clone();
        if let (Some(run), None) = (runs.next(), runs.next())
            && list.wire_type != wire::VARINT
            && run.bytes.len() as u64 == size
        {
            return Ok(self.payload(run.bytes));
        }
        let mut elements = Vec::new();
        for field in fields {
            if field.wire_type == wire::DELIMITED {
                if list.wire_type == wire::DELIMITED {
                    elements.clear();
                }
                list.unpack(&self.payload(field.bytes).load()?, &mut elements)?;
            } else if field.wire_type == list.wire_type {
                list.push(field.int, &mut elements);
            }
        }
        let whole = elements.len() - elements.len() % list.item_size;
        elements.truncate(size.min(whole as u64) as usize);
        Ok(elements.into())
    }

    /// The strings that are spelled out, up to `count` of them.
    pub fn strings(&self, count: u64) -> Result<Vec<Bytes>> {
        let Some(content) = self.content() else {
            let listed = wire::repeated(&self.bytes, lists::STRING_VAL).zip(0..count);
            return Ok(listed.map(|(item, _)| self.bytes.slice_ref(item)).collect());
        };
        split_strings(&content.load()?, count)
            .ok_or_else(|| error!(Format, "a tensor's content does not hold its {count} strings"))
    }

    fn payload(&self, part: &[u8]) -> Payload {
        let range = self.range_of(part);
        match self.stand_ins.binary_search_by_key(&range.start, |(range, _)| range.start) {
            Ok(found) => self.stand_ins[found].1.clone(),
            Err(_) => Payload::Memory(self.bytes.slice(range)),
        }
    }

    fn range_of(&self, part: &[u8]) -> Range<usize> {
        let start = part.as_ptr().addr() - self.bytes.as_ptr().addr();
        start..start + part.len()
    }
}

/// Ignores `unknown_rank`, as TensorFlow does in a tensor's own shape.
fn read_dims(shape: &[u8], dims: &mut Vec<i64>) -> Result<()> {
    for field in wire::fields(shape) {
        let field = field?;
        if field.delimited() == Some(SHAPE_DIM) {
            wire::fields(field.bytes).try_for_each(|field| field.map(drop))?;
            dims.push(wire::integer(field.bytes, DIM_SIZE).unwrap_or(0) as i64);
        }
    }
    Ok(())
}

/// Splits all the lengths, as varints, followed by all the bytes.
fn split_strings(content: &Bytes, count: u64) -> Option<Vec<Bytes>> {
    let mut rest = &content[..];
    let lengths: Vec<_> = (0..count).map(|_| wire::read_varint(&mut rest)).collect::<Option<_>>()?;
    let next = |length: u64| Some(content.slice_ref(rest.split_off(..usize::try_from(length).ok()?)?));
    let items = lengths.into_iter().map(next).collect();
    if rest.is_empty() { items } else { None }
}
