//! Integers, floats, bools and enums between their spelling and their bits on the wire.

use super::{
    float,
    schema::{Encoding, Number, Schema},
};
use crate::io::wire;

const ENUM_NUMBER: Number = Number::Integer { signed: true, wide: false, encoding: Encoding::Varint };

pub enum BadNumber {
    Malformed,
    OutOfRange,
}

impl Number {
    #[inline]
    pub fn wire_type(self) -> u8 {
        match self {
            Self::Float | Self::Integer { wide: false, encoding: Encoding::Fixed, .. } => wire::FIXED32,
            Self::Double | Self::Integer { wide: true, encoding: Encoding::Fixed, .. } => wire::FIXED64,
            _ => wire::VARINT,
        }
    }

    /// Appends one value with no tag.
    #[inline]
    pub fn put(self, out: &mut Vec<u8>, bits: u64) {
        match self.wire_type() {
            wire::FIXED32 => out.extend_from_slice(&(bits as u32).to_le_bytes()),
            wire::FIXED64 => out.extend_from_slice(&bits.to_le_bytes()),
            _ => wire::put_varint(out, bits),
        }
    }

    /// Takes one value off the front of a packed run.
    #[inline]
    pub fn take(self, run: &mut &[u8]) -> Option<u64> {
        match self.wire_type() {
            wire::FIXED32 => Some(u32::from_le_bytes(run.split_off(..4)?.try_into().ok()?).into()),
            wire::FIXED64 => Some(u64::from_le_bytes(run.split_off(..8)?.try_into().ok()?)),
            _ => wire::read_varint(run),
        }
    }

    /// The bits as an integer, cut to the type's width. It is zero only for the default value.
    #[inline]
    pub fn integer(self, bits: u64) -> i128 {
        let (signed, wide, encoding) = match self {
            Self::Integer { signed, wide, encoding } => (signed, wide, encoding),
            Self::Enum(_) => return (bits as i32).into(),
            _ => return bits.into(),
        };
        let bits = if wide { bits } else { bits & u64::from(u32::MAX) };
        match (encoding, signed, wide) {
            (Encoding::ZigZag, ..) => ((bits >> 1) as i64 ^ -((bits & 1) as i64)).into(),
            (_, true, true) => (bits as i64).into(),
            (_, true, false) => (bits as i32).into(),
            (_, false, _) => bits.into(),
        }
    }

    /// The bits for `word`, which comes without its sign.
    #[inline]
    pub fn parse(self, schema: &Schema, negative: bool, word: &[u8]) -> Result<u64, BadNumber> {
        let real = || float::parse(word).map(|v| if negative { -v } else { v }).ok_or(BadNumber::Malformed);
        match self {
            Self::Float => Ok((real()? as f32).to_bits().into()),
            Self::Double => Ok(real()?.to_bits()),
            Self::Bool => match word {
                b"true" | b"True" | b"t" if !negative => Ok(1),
                b"false" | b"False" | b"f" if !negative => Ok(0),
                _ => magnitude(word).ok().filter(|&v| v <= 1 && !negative).ok_or(BadNumber::Malformed),
            },
            Self::Enum(index) => match schema.enums[usize::from(index)].numbers.get(word) {
                Some(&number) if !negative => Ok(i64::from(number) as u64),
                _ => ENUM_NUMBER.parse(schema, negative, word),
            },
            Self::Integer { encoding, .. } => {
                let size = i128::from(magnitude(word)?);
                let value = if negative { -size } else { size };
                let bits =
                    if encoding == Encoding::ZigZag { value << 1 ^ value >> 127 } else { value } as u64;
                if self.integer(bits) == value { Ok(bits) } else { Err(BadNumber::OutOfRange) }
            }
        }
    }

    #[inline]
    pub fn print(self, schema: &Schema, out: &mut Vec<u8>, bits: u64) {
        match self {
            Self::Float => float::print_single(out, f32::from_bits(bits as u32)),
            Self::Double => float::print_double(out, f64::from_bits(bits)),
            Self::Bool => out.extend_from_slice(if bits == 0 { b"false" } else { b"true" }),
            Self::Enum(index) => match schema.enums[usize::from(index)].names.get(&(bits as i32)) {
                Some(name) => out.extend_from_slice(name.as_bytes()),
                None => ENUM_NUMBER.print(schema, out, bits),
            },
            Self::Integer { .. } => {
                let value = self.integer(bits);
                if value < 0 {
                    out.push(b'-');
                }
                out.extend_from_slice(itoa::Buffer::new().format(value.unsigned_abs() as u64).as_bytes());
            }
        }
    }

    /// What a value of this type looks like, for error messages.
    pub fn describe(self, schema: &Schema) -> String {
        match self {
            Self::Float | Self::Double => "a number".into(),
            Self::Bool => "true or false".into(),
            Self::Enum(index) => format!("a value of {}", schema.enums[usize::from(index)].name),
            Self::Integer { signed, wide, .. } => {
                format!(
                    "{} {}-bit integer",
                    if signed { "a" } else { "an unsigned" },
                    if wide { 64 } else { 32 }
                )
            }
        }
    }
}

/// C's spellings, and the `0b`, `0o` and `_` that Python's parser also lets through.
#[inline]
fn magnitude(word: &[u8]) -> Result<u64, BadNumber> {
    let (radix, digits) = match word {
        [b'0', b'x' | b'X', digits @ ..] => (16, digits),
        [b'0', b'b' | b'B', digits @ ..] => (2, digits),
        [b'0', b'o' | b'O', digits @ ..] => (8, digits),
        [b'0', ..] => (8, word),
        _ => (10, word),
    };
    if matches!(digits, [] | [b'_', ..] | [.., b'_']) {
        return Err(BadNumber::Malformed);
    }
    digits.iter().filter(|&&byte| byte != b'_').try_fold(0u64, |value, &byte| {
        let digit = char::from(byte).to_digit(radix).ok_or(BadNumber::Malformed)?;
        value.checked_mul(radix.into()).and_then(|v| v.checked_add(digit.into())).ok_or(BadNumber::OutOfRange)
    })
}
