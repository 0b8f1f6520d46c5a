//! The three spellings of a slice: a restore op's string, an index entry's list and a piece's key.

use super::bounds::Bounds;
use crate::{
    Result, error,
    proto::{
        TensorSliceProto,
        tensor_slice_proto::{Extent, extent::HasLengthHack},
    },
    tensor::Shape,
};

/// The length that stands for a whole axis.
const WHOLE: i64 = -1;

/// A start and a length for each axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice(Vec<(i64, i64)>);

/// A slice as it was spelled, with the box that it names.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub slice: Slice,
    pub bounds: Bounds,
}

impl From<Bounds> for Region {
    fn from(bounds: Bounds) -> Self {
        Self { slice: Slice(bounds.0.iter().map(|range| range.start).zip(bounds.dims()).collect()), bounds }
    }
}

impl Slice {
    pub fn from_proto(slice: &TensorSliceProto) -> Self {
        let length = |extent: &Extent| extent.has_length_hack.map_or(WHOLE, |HasLengthHack::Length(n)| n);
        Self(slice.extent.iter().map(|extent| (extent.start, length(extent))).collect())
    }

    pub fn to_proto(&self) -> TensorSliceProto {
        let extent = |&(start, length): &(i64, i64)| Extent {
            start,
            has_length_hack: (length != WHOLE).then_some(HasLengthHack::Length(length)),
        };
        TensorSliceProto { extent: self.0.iter().map(extent).collect() }
    }

    /// None unless it lies inside `dims`.
    pub fn within(self, dims: &[i64]) -> Option<Region> {
        let range = |(&(start, length), &size): (&(i64, i64), &i64)| {
            let end = if (start, length) == (0, WHOLE) { size } else { start.checked_add(length)? };
            (0 <= start && start <= end && end <= size).then_some(start..end)
        };
        let ranges = self.0.iter().zip(dims).map(range).collect::<Option<_>>()?;
        (self.0.len() == dims.len()).then_some(Region { slice: self, bounds: Bounds(ranges) })
    }

    /// The index key of this piece of the tensor `name`, in TensorFlow's ordered code.
    pub fn key(&self, name: &str) -> Vec<u8> {
        let mut key = Vec::new();
        put_unsigned(&mut key, 0);
        // 0xff would be escaped too, but UTF-8 has none.
        for byte in name.bytes() {
            key.push(byte);
            key.extend((byte == 0).then_some(0xff));
        }
        key.extend([0, 1]);
        put_unsigned(&mut key, self.0.len() as u64);
        for &(start, length) in &self.0 {
            put_signed(&mut key, start);
            put_signed(&mut key, length);
        }
        key
    }
}

/// Reads a `shape_and_slices` string such as `"200 2 100,100:-"`: the whole shape, then the slice.
pub fn parse_spec(spec: &str) -> Result<(Vec<i64>, Region)> {
    let extent = |text: &str| match text.split_once(',') {
        Some((start, length)) => start.parse().ok().zip(length.parse().ok()),
        None => (text == "-").then_some((0, WHOLE)),
    };
    let parse = || {
        let (dims, extents) = spec.trim().rsplit_once(' ')?;
        let dims: Vec<i64> = dims.split_whitespace().map(|size| size.parse().ok()).collect::<Option<_>>()?;
        Shape::from(dims.clone()).element_count()?;
        let region = Slice(extents.split(':').map(extent).collect::<Option<_>>()?).within(&dims)?;
        Some((dims, region))
    };
    parse().ok_or_else(|| error!(Invalid, "'{spec}' is not a shape and a slice of it, like '4 2 0,2:-'"))
}

fn put_unsigned(key: &mut Vec<u8>, value: u64) {
    let bytes = &value.to_be_bytes()[value.leading_zeros() as usize / 8..];
    key.push(bytes.len() as u8);
    key.extend_from_slice(bytes);
}

/// n bytes hold 7n bits of two's complement, after n bits that are the opposite of the sign.
fn put_signed(key: &mut Vec<u8>, value: i64) {
    let magnitude = if value < 0 { !value } else { value };
    let size = (i64::BITS - magnitude.leading_zeros()) as usize / 7 + 1;
    let header = ((1i128 << size) - 1) << (7 * size);
    key.extend_from_slice(&(i128::from(value) ^ header).to_be_bytes()[16 - size..]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_gives_tensorflows_key() {
        let (_, Region { slice, bounds }) = parse_spec("200 2 100,100:-").unwrap();
        assert_eq!(bounds, Bounds(vec![100..200, 0..2]));
        assert_eq!(slice.key("p"), b"\0p\0\x01\x01\x02\xc0\x64\xc0\x64\x80\x7f");
    }

    #[test]
    fn signed_numbers_grow_by_seven_bits() {
        let mut key = Vec::new();
        [63, 64, -64, -65, 8192, i64::MAX].into_iter().for_each(|value| put_signed(&mut key, value));
        assert_eq!(key, b"\xbf\xc0\x40\x40\x3f\xbf\xe0\x20\0\xff\xc0\x7f\xff\xff\xff\xff\xff\xff\xff");
    }

    #[test]
    fn bad_specs_are_refused() {
        for spec in ["4", "4 2 0,2", "4 3,2", "4 -1,2", "-4 -", "4 0,x", "4 1,9223372036854775807"] {
            assert!(parse_spec(spec).is_err(), "{spec}");
        }
    }
}
