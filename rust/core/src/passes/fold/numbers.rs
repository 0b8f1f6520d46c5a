//! The elements of a tensor in the widest type of their kind, so that each op is written once.
//!
//! A sum, product, quotient or root taken in `f64` and then rounded equals the narrower type's own.

use half::{bf16, f16};

use crate::tensor::{DType, Tensor};

pub enum Numbers {
    Floats(Vec<f64>),
    /// Booleans too, as 0 and 1.
    Integers(Vec<i64>),
}

impl Numbers {
    pub fn of(tensor: &Tensor) -> Option<Self> {
        match tensor.dtype() {
            DType::BOOL => Some(Self::Integers(decode(tensor, |[byte]| (byte != 0).into())?)),
            dtype if is_plain_integer(dtype) => tensor.integers().ok().map(Self::Integers),
            _ => floats(tensor).map(Self::Floats),
        }
    }
}

/// The integer types that fill their bytes.
pub fn is_plain_integer(dtype: DType) -> bool {
    use DType as D;
    matches!(dtype, D::INT8 | D::INT16 | D::INT32 | D::INT64 | D::UINT8 | D::UINT16 | D::UINT32 | D::UINT64)
}

pub fn floats(tensor: &Tensor) -> Option<Vec<f64>> {
    match tensor.dtype() {
        DType::FLOAT16 => decode(tensor, |bytes| f16::from_le_bytes(bytes).to_f64()),
        DType::BFLOAT16 => decode(tensor, |bytes| bf16::from_le_bytes(bytes).to_f64()),
        DType::FLOAT32 => decode(tensor, |bytes| f32::from_le_bytes(bytes).into()),
        DType::FLOAT64 => decode(tensor, f64::from_le_bytes),
        _ => None,
    }
}

fn decode<const N: usize, T>(tensor: &Tensor, read: impl Fn([u8; N]) -> T) -> Option<Vec<T>> {
    let data = tensor.raw().ok()?.load().ok()?;
    Some(data.as_chunks().0.iter().map(|&bytes| read(bytes)).collect())
}

/// Rounds to `dtype`; to a 16-bit one by way of `f32`, as TensorFlow does.
pub fn from_floats(dtype: DType, dims: &[i64], values: impl Iterator<Item = f64>) -> Option<Tensor> {
    let data: Vec<u8> = match dtype {
        DType::FLOAT16 => values.flat_map(|value| f16::from_f32(value as f32).to_le_bytes()).collect(),
        DType::BFLOAT16 => values.flat_map(|value| bf16::from_f32(value as f32).to_le_bytes()).collect(),
        DType::FLOAT32 => values.flat_map(|value| (value as f32).to_le_bytes()).collect(),
        DType::FLOAT64 => values.flat_map(f64::to_le_bytes).collect(),
        _ => return None,
    };
    Tensor::from_raw(dtype, dims.to_vec(), data.into()).ok()
}

/// Keeps the low bits, so that overflow wraps.
pub fn from_integers(dtype: DType, dims: &[i64], values: impl Iterator<Item = i64>) -> Option<Tensor> {
    let size = dtype.item_size().filter(|_| is_plain_integer(dtype) || dtype == DType::BOOL)?;
    let data: Vec<u8> = values.flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect();
    Tensor::from_raw(dtype, dims.to_vec(), data.into()).ok()
}

/// Whether TensorFlow's kernels, which run with denormals switched off, take the value for zero.
pub fn is_denormal(dtype: DType, value: f64) -> bool {
    let smallest = if dtype == DType::FLOAT64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
    value != 0.0 && value.abs() < smallest
}

pub fn flush(dtype: DType, value: f64) -> f64 {
    if is_denormal(dtype, value) { 0f64.copysign(value) } else { value }
}
