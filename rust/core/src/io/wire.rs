//! The protobuf wire format, read in place.

use crate::{Error, Result, error};

pub const VARINT: u8 = 0;
pub const FIXED64: u8 = 1;
pub const DELIMITED: u8 = 2;
pub const FIXED32: u8 = 5;

/// One field of a message, borrowed from it.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub number: u32,
    pub wire_type: u8,
    /// The value of a varint or fixed-width field.
    pub int: u64,
    /// The contents of a length-delimited field.
    pub bytes: &'a [u8],
    /// The whole field, tag included.
    pub raw: &'a [u8],
}

impl<'a> Field<'a> {
    /// The field number of a length-delimited field. A parser treats a known number with another
    /// wire type as unknown, so envelopes match on this.
    #[inline]
    pub fn delimited(&self) -> Option<u32> {
        (self.wire_type == DELIMITED).then_some(self.number)
    }

    #[inline]
    pub fn text(&self) -> Result<&'a str> {
        text(self.bytes)
    }
}

#[inline]
pub fn text(bytes: &[u8]) -> Result<&str> {
    if bytes.is_ascii() {
        // SAFETY: ASCII is UTF-8. The general check is several times slower on short names.
        return Ok(unsafe { str::from_utf8_unchecked(bytes) });
    }
    str::from_utf8(bytes).map_err(|_| error!(Format, "a name is not valid UTF-8"))
}

/// The fields of one message. After an error it yields nothing more.
#[derive(Clone)]
pub struct Fields<'a>(&'a [u8]);

#[inline]
pub fn fields(message: &[u8]) -> Fields<'_> {
    Fields(message)
}

/// The fields up to the first fault, for messages that were validated or are only probed.
#[inline]
pub fn valid_fields(message: &[u8]) -> impl Iterator<Item = Field<'_>> + Clone {
    let mut rest = message;
    std::iter::from_fn(move || read_field(&mut rest))
}

/// The contents of every length-delimited field with this number.
#[inline]
pub fn repeated(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> + Clone {
    valid_fields(message).filter(move |field| field.delimited() == Some(number)).map(|field| field.bytes)
}

/// The contents of a singular length-delimited field: the last one wins, and none is empty.
#[inline]
pub fn singular(message: &[u8], number: u32) -> &[u8] {
    repeated(message, number).last().unwrap_or(&message[..0])
}

/// The value of a singular varint or fixed-width field.
#[inline]
pub fn integer(message: &[u8], number: u32) -> Option<u64> {
    valid_fields(message).filter(|f| f.number == number && f.wire_type != DELIMITED).last().map(|f| f.int)
}

/// A copy of `message` without the fields that have these numbers.
pub fn without(message: &[u8], numbers: &[u32]) -> Vec<u8> {
    let kept = valid_fields(message).filter(|field| !numbers.contains(&field.number));
    kept.map(|field| field.raw).collect::<Vec<_>>().concat()
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<Field<'a>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        Some(read_field(&mut self.0).ok_or_else(|| fault(std::mem::take(&mut self.0))))
    }
}

/// Takes one field off the front of `rest`, or leaves it alone if the field is malformed.
#[inline(always)]
fn read_field<'a>(rest: &mut &'a [u8]) -> Option<Field<'a>> {
    let start = *rest;
    let mut tail = start;
    let (number, wire_type) = read_tag(&mut tail)?;
    let (mut int, mut bytes) = (0, &tail[..0]);
    match wire_type {
        DELIMITED => {
            let len = usize::try_from(read_varint(&mut tail)?).ok()?;
            bytes = tail.split_off(..len)?;
        }
        VARINT => int = read_varint(&mut tail)?,
        FIXED64 => int = u64::from_le_bytes(tail.split_off(..8)?.try_into().ok()?),
        FIXED32 => int = u32::from_le_bytes(tail.split_off(..4)?.try_into().ok()?).into(),
        _ => return None,
    }
    *rest = tail;
    Some(Field { number, wire_type, int, bytes, raw: &start[..start.len() - tail.len()] })
}

#[cold]
fn fault(mut rest: &[u8]) -> Error {
    match read_tag(&mut rest) {
        Some((_, VARINT | FIXED64 | DELIMITED | FIXED32)) => {
            error!(Format, "the data is truncated or damaged: a field runs past the end of its message")
        }
        _ => error!(Format, "the data is damaged: it is not a protobuf message"),
    }
}

/// A field number and wire type.
#[inline(always)]
pub fn read_tag(rest: &mut &[u8]) -> Option<(u32, u8)> {
    let tag = u32::try_from(read_varint(rest)?).ok()?;
    (tag >> 3 != 0).then_some((tag >> 3, (tag & 7) as u8))
}

#[inline(always)]
pub fn read_varint(rest: &mut &[u8]) -> Option<u64> {
    let first = *rest.split_off_first()?;
    if first < 0x80 {
        return Some(first.into());
    }
    let mut value = u64::from(first & 0x7f);
    for shift in (7..64).step_by(7) {
        let byte = *rest.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub fn put_tag(out: &mut Vec<u8>, number: u32, wire_type: u8) {
    put_varint(out, u64::from(number) << 3 | u64::from(wire_type));
}

/// The tag and length of a length-delimited field; the caller writes the contents.
#[inline]
pub fn put_header(out: &mut Vec<u8>, number: u32, len: usize) {
    put_tag(out, number, DELIMITED);
    put_varint(out, len as u64);
}

#[inline]
pub fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    put_header(out, number, bytes.len());
    out.extend_from_slice(bytes);
}

#[inline]
pub fn put_integer(out: &mut Vec<u8>, number: u32, value: u64) {
    put_tag(out, number, VARINT);
    put_varint(out, value);
}

/// The encoded size of a length-delimited field whose number is below 16.
#[inline]
pub fn field_len(contents: usize) -> usize {
    1 + prost::length_delimiter_len(contents) + contents
}
