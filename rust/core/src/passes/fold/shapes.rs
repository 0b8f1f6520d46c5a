//! The ops that rearrange elements or compute shapes. Inputs that TensorFlow would refuse give `None`.

use super::{
    numbers::{from_integers, is_plain_integer},
    view::{View, element_count, is_modest, pick},
};
use crate::tensor::{DType, Tensor};

fn vector(tensor: &Tensor) -> Option<Vec<i64>> {
    (tensor.dims().len() == 1).then(|| tensor.integers().ok())?
}

pub fn scalar(tensor: &Tensor) -> Option<i64> {
    tensor.dims().is_empty().then(|| tensor.integers().ok()?.pop())?
}

/// A position among `count`, where a negative one counts from the end.
fn wrap(index: i64, count: usize) -> Option<usize> {
    usize::try_from(if index < 0 { index + count as i64 } else { index }).ok().filter(|&index| index < count)
}

/// The same elements, which are not copied.
pub fn with_dims(x: &Tensor, dims: Vec<i64>) -> Option<Tensor> {
    match x.dtype() {
        DType::STRING => Tensor::from_strings(dims, x.strings().ok()?).ok(),
        dtype => Tensor::from_raw(dtype, dims, x.raw().ok()?).ok(),
    }
}

pub fn reshape(x: &Tensor, shape: &Tensor) -> Option<Tensor> {
    let mut dims = vector(shape)?;
    if let Some(open) = dims.iter().position(|&size| size == -1) {
        dims[open] = 1;
        dims[open] = x.element_count().checked_div(element_count(&dims)?)?.try_into().ok()?;
    }
    with_dims(x, dims)
}

pub fn squeeze(x: &Tensor, axes: &[i64]) -> Option<Tensor> {
    let dims = x.dims();
    let axes = axes.iter().map(|&axis| wrap(axis, dims.len()).filter(|&axis| dims[axis] == 1));
    let axes = axes.collect::<Option<Vec<_>>>()?;
    let stays = |&axis: &usize| if axes.is_empty() { dims[axis] != 1 } else { !axes.contains(&axis) };
    with_dims(x, (0..dims.len()).filter(stays).map(|axis| dims[axis]).collect())
}

pub fn expand_dims(x: &Tensor, axis: i64) -> Option<Tensor> {
    let mut dims = x.dims().to_vec();
    dims.insert(wrap(axis, dims.len() + 1)?, 1);
    with_dims(x, dims)
}

pub fn transpose(x: &Tensor, order: &Tensor) -> Option<Tensor> {
    let (order, own) = (vector(order)?, View::of(x.dims()).axes);
    let is_permutation = order.len() == own.len() && (0..own.len() as i64).all(|axis| order.contains(&axis));
    let axes = is_permutation.then(|| order.iter().map(|&axis| own[axis as usize]).collect())?;
    View { start: 0, axes }.read(x)
}

pub fn concat(parts: &[Tensor], axis: i64) -> Option<Tensor> {
    let mut dims = parts.first()?.dims().to_vec();
    let axis = wrap(axis, dims.len())?;
    let fits = |part: &Tensor| {
        part.dims().len() == dims.len() && (0..dims.len()).all(|i| i == axis || part.dims()[i] == dims[i])
    };
    let widths = parts.iter().map(|part| fits(part).then(|| element_count(&part.dims()[axis..]))?);
    let widths = widths.collect::<Option<Vec<_>>>()?;
    dims[axis] = parts.iter().try_fold(0i64, |sum, part| sum.checked_add(part.dims()[axis]))?;
    let rows = element_count(&dims[..axis])?.min(element_count(&dims)?);
    let picks = (0..rows).flat_map(|row| {
        let run = move |(part, &width): (usize, &u64)| {
            (row * width..(row + 1) * width).map(move |position| (part, position as usize))
        };
        widths.iter().enumerate().flat_map(run)
    });
    pick(&Vec::from_iter(parts), dims, picks)
}

pub fn pack(parts: &[Tensor], axis: i64) -> Option<Tensor> {
    concat(&parts.iter().map(|part| expand_dims(part, axis)).collect::<Option<Vec<_>>>()?, axis)
}

pub fn unpack(x: &Tensor, axis: i64, count: i64) -> Option<Vec<Tensor>> {
    let mut axes = View::of(x.dims()).axes;
    let (size, stride) = axes.remove(wrap(axis, axes.len())?);
    let parts = (0..size).map(|index| View { start: index * stride, axes: axes.clone() }.read(x));
    (size == count && x.element_count() > 0).then(|| parts.collect())?
}

pub fn slice(x: &Tensor, begins: &Tensor, sizes: &Tensor) -> Option<Tensor> {
    let (begins, sizes, mut view) = (vector(begins)?, vector(sizes)?, View::of(x.dims()));
    if begins.len() != view.axes.len() || sizes.len() != view.axes.len() {
        return None;
    }
    for ((size, stride), (begin, wanted)) in view.axes.iter_mut().zip(begins.into_iter().zip(sizes)) {
        let rest = (0..=*size).contains(&begin).then(|| *size - begin)?;
        *size = if wanted == -1 { rest } else { (0..=rest).contains(&wanted).then_some(wanted)? };
        view.start = view.start.checked_add(begin.checked_mul(*stride)?)?;
    }
    view.read(x)
}

/// `mask` gives the attribute with a name, such as `begin_mask`.
pub fn strided_slice(x: &Tensor, spec: &[Tensor], mask: impl Fn(&str) -> Option<i64>) -> Option<Tensor> {
    let [begins, ends, steps] = spec else { return None };
    let (begins, ends, steps) = (vector(begins)?, vector(ends)?, vector(steps)?);
    let [open_begin, open_end, ellipsis, new_axis, shrink] =
        ["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"].map(mask);
    let (open_begin, open_end, ellipsis, new_axis, shrink) =
        (open_begin?, open_end?, ellipsis?, new_axis?, shrink?);
    let count = steps.len();
    if begins.len() != count || ends.len() != count || count >= 32 || ellipsis.count_ones() > 1 {
        return None;
    }
    let mut axes = View::of(x.dims()).axes.into_iter();
    let mut view = View { start: 0, axes: Vec::new() };
    for (entry, &step) in steps.iter().enumerate() {
        let has = |mask: i64| mask >> entry & 1 == 1;
        if has(ellipsis) {
            let later = (entry + 1..count).filter(|later| new_axis >> later & 1 == 0).count();
            let skipped = axes.len().checked_sub(later)?;
            view.axes.extend(axes.by_ref().take(skipped));
            continue;
        }
        if has(new_axis) {
            view.axes.push((1, 0));
            continue;
        }
        let (size, stride) = axes.next().filter(|_| step != 0)?;
        let begin = if has(shrink) {
            wrap(begins[entry], size as usize).filter(|_| step > 0 && !has(open_begin))? as i64
        } else {
            let (low, high) = if step > 0 { (0, size) } else { (-1, size - 1) };
            let (first, last) = if step > 0 { (low, high) } else { (high, low) };
            let bound = |index: i64| (if index < 0 { index + size } else { index }).clamp(low, high);
            let begin = if has(open_begin) { first } else { bound(begins[entry]) };
            let end = if has(open_end) { last } else { bound(ends[entry]) };
            view.axes.push((step_count(begin, end, step)?, stride.checked_mul(step)?));
            begin
        };
        view.start = view.start.checked_add(begin.checked_mul(stride)?)?;
    }
    view.axes.extend(axes);
    view.read(x)
}

fn step_count(begin: i64, end: i64, step: i64) -> Option<i64> {
    let distance = end.checked_sub(begin)?.checked_mul(step.signum())?.max(0);
    (step != 0).then(|| distance.unsigned_abs().div_ceil(step.unsigned_abs()) as i64)
}

pub fn gather(x: &Tensor, indices: &Tensor, axis: i64) -> Option<Tensor> {
    let (own, axis) = (x.dims(), wrap(axis, x.dims().len())?);
    let dims = [&own[..axis], indices.dims(), &own[axis + 1..]].concat();
    let (indices, size, width) = (indices.integers().ok()?, own[axis], element_count(&own[axis + 1..])?);
    if indices.iter().any(|index| !(0..size).contains(index)) {
        return None;
    }
    let rows = element_count(&own[..axis])?.min(element_count(&dims)?);
    let runs = (0..rows).flat_map(|row| indices.iter().map(move |&index| row * size as u64 + index as u64));
    let positions = runs.flat_map(|run| run * width..(run + 1) * width);
    pick(&[x], dims, positions.map(|position| (0, position as usize)))
}

pub fn fill(shape: &Tensor, value: &Tensor) -> Option<Tensor> {
    let dims = vector(shape).filter(|_| value.dims().is_empty())?;
    View::stretched(&[], &dims).read(value)
}

pub fn range(start: &Tensor, limit: &Tensor, step: &Tensor) -> Option<Tensor> {
    let (dtype, start, limit, step) = (start.dtype(), scalar(start)?, scalar(limit)?, scalar(step)?);
    let dims = [step_count(start, limit, step).filter(|&count| count > 0 || start == limit)?];
    is_modest(dtype, &dims, [])
        .then(|| from_integers(dtype, &dims, (0..dims[0]).map(|i| start + i * step)))?
}

/// The product of a vector of sizes.
pub fn product(x: &Tensor, axes: &Tensor, keeps_dims: bool) -> Option<Tensor> {
    let is_whole = axes.dims().len() <= 1 && matches!(*axes.integers().ok()?, [0 | -1]);
    let values = vector(x).filter(|_| is_whole && is_plain_integer(x.dtype()))?;
    let dims: &[i64] = if keeps_dims { &[1] } else { &[] };
    from_integers(x.dtype(), dims, [values.into_iter().fold(1, i64::wrapping_mul)].into_iter())
}

/// What `Shape`, `Size` or `Rank` tells of a tensor with these dimensions.
pub fn measure(op: &str, dims: &[i64], dtype: DType) -> Option<Tensor> {
    let count = element_count(dims)?.try_into().ok()?;
    let (own, values) = match op {
        "Shape" => (vec![dims.len() as i64], dims.to_vec()),
        "Size" => (Vec::new(), vec![count]),
        "Rank" => (Vec::new(), vec![dims.len() as i64]),
        _ => return None,
    };
    let result = from_integers(dtype, &own, values.iter().copied())?;
    (result.integers().ok()? == values).then_some(result)
}
