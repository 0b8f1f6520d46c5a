//! The Rust types that stand for a tensor's elements.

use super::DType;

pub trait Element: Copy {
    const DTYPE: DType;

    /// Reads exactly one little-endian element.
    fn read(bytes: &[u8]) -> Self;

    fn write(self, out: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($number:ty: $dtype:ident),*) => {$(
        impl Element for $number {
            const DTYPE: DType = DType::$dtype;

            #[inline]
            fn read(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().expect("the slice is one element"))
            }

            #[inline]
            fn write(self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }
        }
    )*};
}

numbers!(f32: FLOAT32, f64: FLOAT64);
numbers!(i8: INT8, i16: INT16, i32: INT32, i64: INT64);
numbers!(u8: UINT8, u16: UINT16, u32: UINT32, u64: UINT64);

impl Element for bool {
    const DTYPE: DType = DType::BOOL;

    #[inline]
    fn read(bytes: &[u8]) -> Self {
        bytes[0] != 0
    }

    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        out.push(self.into());
    }
}
