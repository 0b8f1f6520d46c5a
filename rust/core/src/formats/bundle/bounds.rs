//! Boxes of elements within a tensor.

use std::ops::Range;

/// One range of indices for each axis, inside a shape whose element count fits.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Bounds(pub Vec<Range<i64>>);

impl Bounds {
    pub fn whole(dims: &[i64]) -> Self {
        Self(dims.iter().map(|&size| 0..size).collect())
    }

    pub fn dims(&self) -> Vec<i64> {
        self.0.iter().map(|range| range.end - range.start).collect()
    }

    pub fn element_count(&self) -> u64 {
        // Only the other sizes of an empty box can overflow.
        self.0.iter().fold(1, |count, range| count.saturating_mul((range.end - range.start) as u64))
    }

    /// None if they have no element in common.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let common = self.0.iter().zip(&other.0).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
        common.map(|range| (!range.is_empty()).then_some(range)).collect::<Option<_>>().map(Self)
    }

    /// Disjoint boxes that cover what is left once `hole` is cut out.
    pub fn without(&self, hole: &Self) -> Vec<Self> {
        let Some(hole) = self.intersect(hole) else { return vec![self.clone()] };
        let (mut rest, mut parts) = (self.clone(), Vec::new());
        for (axis, (outer, inner)) in self.0.iter().zip(hole.0).enumerate() {
            for side in [outer.start..inner.start, inner.end..outer.end] {
                if !side.is_empty() {
                    rest.0[axis] = side;
                    parts.push(rest.clone());
                }
            }
            rest.0[axis] = inner;
        }
        parts
    }

    /// How many elements of this box lie side by side, in row-major order, within `outer`.
    pub fn run_length(&self, outer: &Self) -> u64 {
        let first_axis = self.0.iter().zip(&outer.0).rposition(|(ours, theirs)| ours != theirs).unwrap_or(0);
        Self(self.0[first_axis..].to_vec()).element_count()
    }

    /// The row-major position within `outer` of the element at `position` within this box.
    pub fn position_in(&self, outer: &Self, mut position: u64) -> u64 {
        let (mut result, mut stride) = (0, 1);
        for (ours, theirs) in self.0.iter().zip(&outer.0).rev() {
            let size = (ours.end - ours.start) as u64;
            result += ((ours.start - theirs.start) as u64 + position % size) * stride;
            position /= size;
            stride *= (theirs.end - theirs.start) as u64;
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cutting_a_hole_leaves_its_sides() {
        let parts = Bounds::whole(&[4, 4]).without(&Bounds(vec![0..2, 1..3]));
        assert_eq!(parts, [Bounds(vec![2..4, 0..4]), Bounds(vec![0..2, 0..1]), Bounds(vec![0..2, 3..4])]);
    }

    #[test]
    fn positions_are_row_major() {
        let (inner, outer) = (Bounds(vec![1..3, 2..4, 0..5]), Bounds::whole(&[3, 4, 5]));
        assert_eq!(inner.run_length(&outer), 10);
        assert_eq!([0, 9, 10].map(|position| inner.position_in(&outer, position)), [30, 39, 50]);
    }
}
