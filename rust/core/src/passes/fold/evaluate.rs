//! What one node computes from known inputs.

use super::{elementwise, shapes};
use crate::{
    graph::{Attr, Body, NodeId},
    tensor::{DType, Tensor},
};

/// A constant that is stored as one repeated value is only spelled out up to this many bytes.
const LARGEST_EXPANSION: u64 = 1 << 20;

/// Whether the value can be read in full without taking far more memory than it is stored in.
pub fn is_spelled_out(value: &Tensor) -> bool {
    let limit = LARGEST_EXPANSION.max(8 * value.stored_size() as u64);
    value.dims().iter().all(|&size| size >= 0) && value.byte_size().max(value.element_count()) <= limit
}

/// The node's outputs as TensorFlow's CPU kernel computes them from its data `inputs`.
///
/// `None` if the op is not among those known here, if the kernel would fail or its result depend on
/// the machine, or if the result is large and outgrows the inputs.
pub fn evaluate(body: &Body, id: NodeId, inputs: &[Tensor]) -> Option<Vec<Tensor>> {
    let attr = |key: &str| body.attr_or_default(id, key);
    let int = |key: &str| attr(key).and_then(Attr::int);
    let result = match (body.op(id), inputs) {
        ("Identity" | "StopGradient" | "Snapshot", [x]) => x.clone(),
        ("Shape" | "Size" | "Rank", [x]) => measure(body, id, x.dims())?,
        _ if !inputs.iter().all(is_spelled_out) => return None,
        ("Cast", [x]) => elementwise::cast(x, attr("DstT")?.dtype()?, attr("Truncate")?.bool()?)?,
        (op @ ("Select" | "SelectV2"), [condition, yes, no]) => elementwise::select(op, condition, yes, no)?,
        ("Reshape", [x, shape]) => shapes::reshape(x, shape)?,
        ("Squeeze", [x]) => shapes::squeeze(x, &attr("squeeze_dims")?.ints()?)?,
        ("ExpandDims", [x, axis]) => shapes::expand_dims(x, shapes::scalar(axis)?)?,
        ("Transpose", [x, order]) => shapes::transpose(x, order)?,
        ("ConcatV2", [parts @ .., axis]) => shapes::concat(parts, shapes::scalar(axis)?)?,
        ("Pack", parts) => shapes::pack(parts, int("axis")?)?,
        ("Unpack", [x]) => return shapes::unpack(x, int("axis")?, int("num")?),
        ("Slice", [x, begins, sizes]) => shapes::slice(x, begins, sizes)?,
        ("StridedSlice", [x, spec @ ..]) => shapes::strided_slice(x, spec, int)?,
        ("GatherV2", [x, indices, axis]) if int("batch_dims")? == 0 => {
            shapes::gather(x, indices, shapes::scalar(axis)?)?
        }
        ("Fill", [shape, value]) => shapes::fill(shape, value)?,
        ("Range", [start, limit, step]) => shapes::range(start, limit, step)?,
        ("Prod", [x, axes]) => shapes::product(x, axes, attr("keep_dims")?.bool()?)?,
        (op, [x]) => elementwise::unary(op, x)?,
        (op, [a, b]) => elementwise::binary(op, a, b)?,
        _ => return None,
    };
    // They differ where a function leaves the dtype to its caller, or the graph is broken.
    (body.dtype(id.output(0)) == Some(result.dtype())).then(|| vec![result])
}

/// The output of a `Shape`, `Size` or `Rank` node whose input has these dimensions.
pub(super) fn measure(body: &Body, id: NodeId, dims: &[i64]) -> Option<Tensor> {
    let dtype = body.attr_or_default(id, "out_type").map_or(Some(DType::INT32), Attr::dtype)?;
    shapes::measure(body.op(id), dims, dtype)
}
