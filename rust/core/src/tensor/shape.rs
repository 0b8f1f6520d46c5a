//! Shapes that may be partly or wholly unknown.

use std::fmt;

use prost::Message;

use crate::{Result, proto};

/// None is an unknown rank, and -1 an unknown size.
#[derive(Clone, PartialEq, Eq, Hash, Debug, Default)]
pub struct Shape(pub Option<Vec<i64>>);

impl Shape {
    pub const UNKNOWN: Self = Self(None);

    /// Reads a `TensorShapeProto`.
    pub fn decode(message: &[u8]) -> Result<Self> {
        Ok(Self::from_proto(&proto::TensorShapeProto::decode(message)?))
    }

    pub fn from_proto(shape: &proto::TensorShapeProto) -> Self {
        Self((!shape.unknown_rank).then(|| shape.dim.iter().map(|dim| dim.size).collect()))
    }

    pub fn to_proto(&self) -> proto::TensorShapeProto {
        let dim = |&size| proto::tensor_shape_proto::Dim { size, ..Default::default() };
        proto::TensorShapeProto {
            dim: self.0.iter().flatten().map(dim).collect(),
            unknown_rank: self.0.is_none(),
        }
    }

    pub fn dims(&self) -> Option<&[i64]> {
        self.0.as_deref()
    }

    /// None unless every size is known and the product fits.
    pub fn element_count(&self) -> Option<u64> {
        count_elements(self.dims()?)
    }

    /// Whether every tensor of this shape also has the shape `other`.
    pub fn refines(&self, other: &Self) -> bool {
        let fits = |own: &[i64], other: &[i64]| {
            own.len() == other.len() && own.iter().zip(other).all(|(a, b)| a == b || *b < 0)
        };
        other.dims().is_none_or(|other| self.dims().is_some_and(|own| fits(own, other)))
    }

    /// Whether one tensor could have both shapes.
    pub fn is_compatible_with(&self, other: &Self) -> bool {
        let (Some(ours), Some(theirs)) = (self.dims(), other.dims()) else { return true };
        ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(&a, &b)| a == b || a < 0 || b < 0)
    }
}

pub(super) fn count_elements(dims: &[i64]) -> Option<u64> {
    // Starting from zero keeps the other sizes of an empty tensor from overflowing.
    let start = u64::from(!dims.contains(&0));
    dims.iter().try_fold(start, |count, &size| count.checked_mul(size.try_into().ok()?))
}

impl From<Vec<i64>> for Shape {
    fn from(dims: Vec<i64>) -> Self {
        Self(Some(dims))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(dims) = self.dims() else { return f.write_str("<unknown rank>") };
        let spell = |&size: &i64| if size == -1 { "?".to_owned() } else { size.to_string() };
        write!(f, "[{}]", dims.iter().map(spell).collect::<Vec<_>>().join(", "))
    }
}
