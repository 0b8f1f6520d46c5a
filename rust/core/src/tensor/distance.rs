//! How far apart two tensors are, found without expanding them or holding them in memory.

use std::hash::{Hash, Hasher};

use super::{DType, Tensor};
use crate::{
    Result,
    io::{Payload, Reader},
};

/// The elements that are compared at a time.
const BLOCK: u64 = 1 << 16;
/// The leading elements that stand for a tensor in its hash.
const SAMPLE: u64 = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Distance {
    /// How many elements differ in any bit.
    pub elements: u64,
    /// The largest absolute difference of numbers; infinite where only one of two is NaN.
    pub largest: Option<f64>,
}

impl Tensor {
    /// `None` when the tensors differ in dtype or shape, or have no elements that can be told apart.
    pub fn distance(&self, other: &Self) -> Result<Option<Distance>> {
        if self.dtype() != other.dtype() || self.dims() != other.dims() {
            return Ok(None);
        }
        match self.dtype().item_size() {
            Some(size) => self.distance_of_numbers(other, size).map(Some),
            None if self.dtype().base() == DType::STRING => self.distance_of_strings(other).map(Some),
            None => Ok(self.same_value(other)?.then(Distance::default)),
        }
    }

    /// Hashes the dtype, the shape and the first elements, whatever the encoding.
    pub fn hash_sample(&self, state: &mut impl Hasher) -> Result<()> {
        (self.dtype(), self.dims()).hash(state);
        match self.dtype().item_size() {
            Some(size) => {
                let count = self.element_count().min(SAMPLE) as usize;
                Elements::new(&self.elements()?, size).next(count)?.hash(state);
            }
            None => self.stored_strings().ok().as_ref().and_then(|items| items.first()).hash(state),
        }
        Ok(())
    }

    fn distance_of_numbers(&self, other: &Self, size: usize) -> Result<Distance> {
        let (ours, theirs, dtype) = (self.elements()?, other.elements()?, self.dtype().base());
        let spelled = (ours.size().max(theirs.size()) / size) as u64;
        let (mut ours, mut theirs) = (Elements::new(&ours, size), Elements::new(&theirs, size));
        let (mut elements, mut largest) = (0, 0f64);
        for start in (0..spelled).step_by(BLOCK as usize) {
            let count = BLOCK.min(spelled - start) as usize;
            let (ours, theirs) = (ours.next(count)?, theirs.next(count)?);
            if ours == theirs {
                continue;
            }
            for (a, b) in ours.chunks_exact(size).zip(theirs.chunks_exact(size)).filter(|(a, b)| a != b) {
                elements += 1;
                largest = largest.max(gap(dtype, a, b));
            }
            if start + count as u64 == spelled && !ours.ends_with(&theirs[theirs.len() - size..]) {
                elements += self.element_count() - spelled;
            }
        }
        Ok(Distance { elements, largest: Some(largest) })
    }

    fn distance_of_strings(&self, other: &Self) -> Result<Distance> {
        let (ours, theirs) = (self.stored_strings()?, other.stored_strings()?);
        let spelled = ours.len().max(theirs.len());
        let differs = |&index: &usize| ours.get(index).or(ours.last()) != theirs.get(index).or(theirs.last());
        let repeats = if differs(&spelled) { self.element_count() - spelled as u64 } else { 0 };
        Ok(Distance { elements: (0..spelled).filter(differs).count() as u64 + repeats, largest: None })
    }
}

/// One pass over stored elements, of which the last repeats for ever.
struct Elements<'a> {
    payload: &'a Payload,
    reader: Option<Reader<'a>>,
    size: usize,
    position: usize,
    buffer: Vec<u8>,
}

impl<'a> Elements<'a> {
    fn new(payload: &'a Payload, size: usize) -> Self {
        Self { payload, reader: None, size, position: 0, buffer: Vec::new() }
    }

    fn next(&mut self, count: usize) -> Result<&[u8]> {
        let (start, wanted) = (self.position, count * self.size);
        let stored = wanted.min(self.payload.size() - start);
        self.position += stored;
        if stored == 0 {
            self.buffer.drain(..self.buffer.len().saturating_sub(self.size));
        } else {
            match self.payload {
                Payload::Memory(bytes) if stored == wanted && self.position < bytes.len() => {
                    return Ok(&bytes[start..self.position]);
                }
                Payload::Memory(bytes) => bytes[start..self.position].clone_into(&mut self.buffer),
                Payload::External(external) => {
                    self.buffer.resize(stored, 0);
                    self.reader.get_or_insert_with(|| external.reader())(&mut self.buffer)?;
                }
            }
        }
        while self.buffer.len() < wanted {
            self.buffer.extend_from_within(self.buffer.len() - self.size..);
        }
        Ok(&self.buffer)
    }
}

/// The absolute difference of two little-endian elements.
#[inline]
fn gap(dtype: DType, a: &[u8], b: &[u8]) -> f64 {
    let between = |dtype, a, b| match (real(dtype, a), real(dtype, b)) {
        (a, b) if a == b || a.is_nan() && b.is_nan() => 0.0,
        (a, b) if a.is_nan() || b.is_nan() => f64::INFINITY,
        (a, b) => (a - b).abs(),
    };
    let complex = |part| {
        let (a, b) = (a.split_at(a.len() / 2), b.split_at(b.len() / 2));
        between(part, a.0, b.0).hypot(between(part, a.1, b.1))
    };
    match (dtype, dtype.integer_layout()) {
        (_, Some(layout)) if layout.signed => layout.widen(a).abs_diff(layout.widen(b)) as f64,
        (_, Some(layout)) => (layout.widen(a) as u64).abs_diff(layout.widen(b) as u64) as f64,
        (DType::BOOL, _) => f64::from((a[0] == 0) != (b[0] == 0)),
        (DType::COMPLEX64, _) => complex(DType::FLOAT32),
        (DType::COMPLEX128, _) => complex(DType::FLOAT64),
        _ => between(dtype, a, b),
    }
}

/// Which bit patterns of a narrow float are not finite.
#[derive(Clone, Copy)]
enum Specials {
    Ieee,
    AllOnesIsNan,
    NegativeZeroIsNan,
    None,
}

#[inline]
fn real(dtype: DType, element: &[u8]) -> f64 {
    let bits = element.iter().rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
    // The bits of exponent and fraction, and the bias. Types from 24 on are the float8s and float4.
    let (exponent_bits, fraction_bits, bias, specials) = match dtype {
        DType::FLOAT32 => return f32::from_bits(bits as u32).into(),
        DType::FLOAT64 => return f64::from_bits(bits),
        DType::BFLOAT16 => return f32::from_bits((bits as u32) << 16).into(),
        DType::FLOAT16 => (5, 10, 15, Specials::Ieee),
        DType(24) => (5, 2, 15, Specials::Ieee),
        DType(25) => (4, 3, 7, Specials::AllOnesIsNan),
        DType(26) => (4, 3, 8, Specials::NegativeZeroIsNan),
        DType(27) => (4, 3, 11, Specials::NegativeZeroIsNan),
        DType(28) => (5, 2, 16, Specials::NegativeZeroIsNan),
        _ => (2, 1, 1, Specials::None),
    };
    let (sign_bit, one) = (1u64 << (exponent_bits + fraction_bits), 1u64 << fraction_bits);
    let magnitude = bits & (sign_bit - 1);
    let (exponent, fraction) = ((magnitude >> fraction_bits) as i32, magnitude & (one - 1));
    let value = match specials {
        Specials::Ieee if magnitude == sign_bit - one => f64::INFINITY,
        Specials::Ieee if magnitude > sign_bit - one => f64::NAN,
        Specials::AllOnesIsNan if magnitude == sign_bit - 1 => f64::NAN,
        Specials::NegativeZeroIsNan if bits == sign_bit => f64::NAN,
        _ if exponent == 0 => fraction as f64 * 2f64.powi(1 - bias - fraction_bits),
        _ => (one + fraction) as f64 * 2f64.powi(exponent - bias - fraction_bits),
    };
    if bits & sign_bit == 0 { value } else { -value }
}
