//! A tensor's elements in another arrangement: broadcast, transposed or sliced.

use crate::tensor::{DType, Shape, Tensor};

/// A result may always take this many bytes, however small its inputs are.
pub const SMALL_RESULT: u64 = 1024;

pub struct View {
    pub start: i64,
    /// Each axis's size, and its stride through the row-major elements.
    pub axes: Vec<(i64, i64)>,
}

impl View {
    pub fn of(dims: &[i64]) -> Self {
        let step = |stride: &mut i64, &size: &i64| {
            Some((size, std::mem::replace(stride, stride.saturating_mul(size))))
        };
        let mut axes: Vec<_> = dims.iter().rev().scan(1, step).collect();
        axes.reverse();
        Self { start: 0, axes }
    }

    /// `dims` stretched to `target`, which [`broadcast`] gave.
    pub fn stretched(dims: &[i64], target: &[i64]) -> Self {
        let own = Self::of(dims).axes.into_iter().map(|(size, stride)| if size == 1 { 0 } else { stride });
        let strides = std::iter::repeat_n(0, target.len() - dims.len()).chain(own);
        Self { start: 0, axes: target.iter().copied().zip(strides).collect() }
    }

    pub fn dims(&self) -> Vec<i64> {
        self.axes.iter().map(|axis| axis.0).collect()
    }

    /// Where each element comes from, in row-major order.
    pub fn positions(self) -> impl Iterator<Item = usize> {
        let (mut counters, mut position) = (vec![0; self.axes.len()], self.start);
        (0..element_count(&self.dims()).unwrap_or(0)).map(move |_| {
            let current = position as usize;
            for (counter, &(size, stride)) in counters.iter_mut().zip(&self.axes).rev() {
                if *counter + 1 < size {
                    (*counter, position) = (*counter + 1, position + stride);
                    break;
                }
                position -= std::mem::take(counter) * stride;
            }
            current
        })
    }

    pub fn read(self, tensor: &Tensor) -> Option<Tensor> {
        pick(&[tensor], self.dims(), self.positions().map(|position| (0, position)))
    }
}

pub fn element_count(dims: &[i64]) -> Option<u64> {
    Shape::from(dims.to_vec()).element_count()
}

/// Whether a result of this kind is no larger than its inputs together, or small.
pub fn is_modest<'a>(dtype: DType, dims: &[i64], inputs: impl IntoIterator<Item = &'a Tensor>) -> bool {
    let size = |dtype: DType, count: u64| count.saturating_mul(dtype.item_size().unwrap_or(16) as u64);
    let sizes = inputs.into_iter().map(|input| size(input.dtype(), input.element_count()));
    let budget = sizes.fold(0, u64::saturating_add).max(SMALL_RESULT);
    element_count(dims).is_some_and(|count| size(dtype, count) <= budget)
}

/// The shape that two shapes stretch to.
pub fn broadcast(a: &[i64], b: &[i64]) -> Option<Vec<i64>> {
    let rank = a.len().max(b.len());
    let size = |dims: &[i64], axis: usize| (axis + dims.len()).checked_sub(rank).map_or(1, |own| dims[own]);
    let common = |axis| match (size(a, axis), size(b, axis)) {
        (1, size) | (size, 1) => Some(size),
        (a, b) => (a == b).then_some(a),
    };
    (0..rank).map(common).collect()
}

/// A tensor of elements of `sources`, each given as the source's number and a position in that.
pub fn pick(
    sources: &[&Tensor],
    dims: Vec<i64>,
    picks: impl Iterator<Item = (usize, usize)>,
) -> Option<Tensor> {
    let dtype = sources.first()?.dtype();
    if sources.iter().any(|source| source.dtype() != dtype) || !is_modest(dtype, &dims, sources.to_vec()) {
        return None;
    }
    let Some(size) = dtype.item_size() else {
        let strings = sources.iter().map(|source| source.strings().ok()).collect::<Option<Vec<_>>>()?;
        let items = picks.map(|(source, position)| strings[source][position].clone());
        return Tensor::from_strings(dims, items.collect()).ok();
    };
    let bytes = sources.iter().map(|source| source.raw().ok()?.load().ok()).collect::<Option<Vec<_>>>()?;
    let mut data = Vec::with_capacity(element_count(&dims)? as usize * size);
    picks.for_each(|(source, position)| data.extend_from_slice(&bytes[source][position * size..][..size]));
    Tensor::from_raw(dtype, dims, data.into()).ok()
}
