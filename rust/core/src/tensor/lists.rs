//! The typed lists of a `TensorProto`: which one holds a dtype, and how it spells the elements.

use super::DType;
use crate::{Result, error, io::wire};

pub const FLOAT_VAL: u32 = 5;
pub const DOUBLE_VAL: u32 = 6;
const INT_VAL: u32 = 7;
pub const STRING_VAL: u32 = 8;
const SCOMPLEX_VAL: u32 = 9;
const INT64_VAL: u32 = 10;
const BOOL_VAL: u32 = 11;
const DCOMPLEX_VAL: u32 = 12;
const HALF_VAL: u32 = 13;
const UINT32_VAL: u32 = 16;
const UINT64_VAL: u32 = 17;
const FLOAT8_VAL: u32 = 18;

/// The list for one dtype of fixed size.
#[derive(Clone, Copy)]
pub struct List {
    pub number: u32,
    /// The wire type of a value that is not packed. `DELIMITED` marks a singular bytes field.
    pub wire_type: u8,
    pub item_size: usize,
    dtype: DType,
}

impl List {
    pub fn of(dtype: DType) -> Result<Self> {
        let item_size =
            dtype.item_size().ok_or_else(|| error!(Invalid, "a {dtype} tensor has no numeric value"))?;
        let (number, wire_type) = match dtype.base() {
            DType::FLOAT32 => (FLOAT_VAL, wire::FIXED32),
            DType::FLOAT64 => (DOUBLE_VAL, wire::FIXED64),
            DType::COMPLEX64 => (SCOMPLEX_VAL, wire::FIXED32),
            DType::COMPLEX128 => (DCOMPLEX_VAL, wire::FIXED64),
            DType::FLOAT16 | DType::BFLOAT16 => (HALF_VAL, wire::VARINT),
            DType::INT64 => (INT64_VAL, wire::VARINT),
            DType::UINT32 => (UINT32_VAL, wire::VARINT),
            DType::UINT64 => (UINT64_VAL, wire::VARINT),
            DType::BOOL => (BOOL_VAL, wire::VARINT),
            _ if dtype.is_float() => (FLOAT8_VAL, wire::DELIMITED),
            _ => (INT_VAL, wire::VARINT),
        };
        Ok(Self { number, wire_type, item_size, dtype })
    }

    /// The bytes that one value of the list adds to the elements; half of a complex number.
    pub fn value_size(self) -> usize {
        match self.wire_type {
            wire::FIXED32 => 4,
            wire::FIXED64 => 8,
            _ => self.item_size,
        }
    }

    /// Appends one value to the little-endian `elements`.
    #[inline]
    pub fn push(self, value: u64, elements: &mut Vec<u8>) {
        let value = if self.number == BOOL_VAL { (value != 0).into() } else { value };
        elements.extend_from_slice(&value.to_le_bytes()[..self.value_size()]);
    }

    /// Appends a packed run to the little-endian `elements`.
    pub fn unpack(self, mut run: &[u8], elements: &mut Vec<u8>) -> Result<()> {
        let cut_short = || error!(Format, "a tensor's list of values ends in the middle of one");
        if self.wire_type != wire::VARINT {
            elements.extend_from_slice(run);
            return if run.len().is_multiple_of(self.value_size()) { Ok(()) } else { Err(cut_short()) };
        }
        while !run.is_empty() {
            self.push(wire::read_varint(&mut run).ok_or_else(cut_short)?, elements);
        }
        Ok(())
    }

    /// The packed run for little-endian `elements`.
    pub fn pack(self, elements: &[u8]) -> Vec<u8> {
        if self.wire_type != wire::VARINT {
            return elements.to_vec();
        }
        let bit_pattern = super::dtype::IntegerLayout { bits: 8 * self.item_size as u32, signed: false };
        let layout = self.dtype.integer_layout().unwrap_or(bit_pattern);
        let mut run = Vec::with_capacity(elements.len());
        for element in elements.chunks_exact(self.item_size) {
            wire::put_varint(&mut run, layout.widen(element) as u64);
        }
        run
    }
}
