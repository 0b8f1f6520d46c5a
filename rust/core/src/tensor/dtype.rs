//! TensorFlow's element types.

use std::fmt;

/// A `DataType` number. Numbers that this version does not know survive.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, PartialOrd, Ord)]
pub struct DType(pub i32);

const REF_OFFSET: i32 = 100;

#[derive(Clone, Copy)]
enum Class {
    Float,
    Signed(u32),
    Unsigned(u32),
    QuantizedSigned(u32),
    QuantizedUnsigned(u32),
    Other,
}

/// Name, bytes per element (zero when it varies) and class of the types numbered from 1.
const TYPES: [(&str, usize, Class); 33] = [
    ("float32", 4, Class::Float),
    ("float64", 8, Class::Float),
    ("int32", 4, Class::Signed(32)),
    ("uint8", 1, Class::Unsigned(8)),
    ("int16", 2, Class::Signed(16)),
    ("int8", 1, Class::Signed(8)),
    ("string", 0, Class::Other),
    ("complex64", 8, Class::Other),
    ("int64", 8, Class::Signed(64)),
    ("bool", 1, Class::Other),
    ("qint8", 1, Class::QuantizedSigned(8)),
    ("quint8", 1, Class::QuantizedUnsigned(8)),
    ("qint32", 4, Class::QuantizedSigned(32)),
    ("bfloat16", 2, Class::Float),
    ("qint16", 2, Class::QuantizedSigned(16)),
    ("quint16", 2, Class::QuantizedUnsigned(16)),
    ("uint16", 2, Class::Unsigned(16)),
    ("complex128", 16, Class::Other),
    ("float16", 2, Class::Float),
    ("resource", 0, Class::Other),
    ("variant", 0, Class::Other),
    ("uint32", 4, Class::Unsigned(32)),
    ("uint64", 8, Class::Unsigned(64)),
    ("float8_e5m2", 1, Class::Float),
    ("float8_e4m3fn", 1, Class::Float),
    ("float8_e4m3fnuz", 1, Class::Float),
    ("float8_e4m3b11fnuz", 1, Class::Float),
    ("float8_e5m2fnuz", 1, Class::Float),
    ("int4", 1, Class::Signed(4)),
    ("uint4", 1, Class::Unsigned(4)),
    ("int2", 1, Class::Signed(2)),
    ("uint2", 1, Class::Unsigned(2)),
    ("float4_e2m1fn", 1, Class::Float),
];

/// How an integer or quantized type lays out its values.
#[derive(Clone, Copy)]
pub(super) struct IntegerLayout {
    pub bits: u32,
    pub signed: bool,
}

impl DType {
    pub const INVALID: Self = Self(0);
    pub const FLOAT32: Self = Self(1);
    pub const FLOAT64: Self = Self(2);
    pub const INT32: Self = Self(3);
    pub const UINT8: Self = Self(4);
    pub const INT16: Self = Self(5);
    pub const INT8: Self = Self(6);
    pub const STRING: Self = Self(7);
    pub const COMPLEX64: Self = Self(8);
    pub const INT64: Self = Self(9);
    pub const BOOL: Self = Self(10);
    pub const BFLOAT16: Self = Self(14);
    pub const UINT16: Self = Self(17);
    pub const COMPLEX128: Self = Self(18);
    pub const FLOAT16: Self = Self(19);
    pub const RESOURCE: Self = Self(20);
    pub const VARIANT: Self = Self(21);
    pub const UINT32: Self = Self(22);
    pub const UINT64: Self = Self(23);

    /// Every known type that is not a reference.
    pub fn all() -> impl Iterator<Item = Self> {
        (1..=TYPES.len() as i32).map(Self)
    }

    /// The inverse of `Display`, for known types.
    pub fn from_name(name: &str) -> Option<Self> {
        let base_name = name.strip_suffix("_ref").unwrap_or(name);
        let (base, _) = Self::all().zip(TYPES).find(|(_, facts)| facts.0 == base_name)?;
        Some(if base_name == name { base } else { base.to_ref() })
    }

    pub fn is_ref(self) -> bool {
        self.0 > REF_OFFSET
    }

    pub fn base(self) -> Self {
        if self.is_ref() { Self(self.0 - REF_OFFSET) } else { self }
    }

    pub fn to_ref(self) -> Self {
        if self.is_ref() || self.0 <= 0 { self } else { Self(self.0 + REF_OFFSET) }
    }

    /// True for real floating-point types of any width.
    pub fn is_float(self) -> bool {
        matches!(self.facts(), Some((.., Class::Float)))
    }

    /// False for quantized types, as in TensorFlow.
    pub fn is_integer(self) -> bool {
        matches!(self.facts(), Some((.., Class::Signed(_) | Class::Unsigned(_))))
    }

    /// Bytes per element; sub-byte types take one. None for strings, resources and variants.
    pub fn item_size(self) -> Option<usize> {
        self.facts().map(|facts| facts.1).filter(|&size| size > 0)
    }

    pub(super) fn integer_layout(self) -> Option<IntegerLayout> {
        match self.facts()?.2 {
            Class::Signed(bits) | Class::QuantizedSigned(bits) => Some(IntegerLayout { bits, signed: true }),
            Class::Unsigned(bits) | Class::QuantizedUnsigned(bits) => {
                Some(IntegerLayout { bits, signed: false })
            }
            Class::Float | Class::Other => None,
        }
    }

    /// The bits that count in the byte of an integer narrower than one.
    pub(super) fn sub_byte_mask(self) -> Option<u8> {
        self.integer_layout().filter(|layout| layout.bits < 8).map(|layout| (1 << layout.bits) - 1)
    }

    fn facts(self) -> Option<(&'static str, usize, Class)> {
        TYPES.get(usize::try_from(self.base().0).ok()?.checked_sub(1)?).copied()
    }
}

impl IntegerLayout {
    /// Extends one little-endian element to 64 bits.
    pub fn widen(self, element: &[u8]) -> i64 {
        let mut bytes = [0; 8];
        bytes[..element.len()].copy_from_slice(element);
        let unused = 64 - self.bits;
        let high = u64::from_le_bytes(bytes) << unused;
        if self.signed { high as i64 >> unused } else { (high >> unused) as i64 }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.facts() {
            Some((name, ..)) => write!(f, "{name}{}", if self.is_ref() { "_ref" } else { "" }),
            None => write!(f, "dtype({})", self.0),
        }
    }
}
