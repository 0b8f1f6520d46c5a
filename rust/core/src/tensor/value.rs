//! A tensor's value, kept in whichever form it came.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message as _;

use super::{
    DType, Element, Shape,
    lists::{self, List},
    message::{self, Message},
    shape::count_elements,
};
use crate::{
    Result, bail, error,
    io::{Payload, Rope, wire},
};

/// The most bytes that a short list is expanded to: a 30-byte constant can claim a terabyte.
pub const MAX_EXPANDED_SIZE: u64 = 4 << 30;

/// A dtype, a shape and elements. Cloning never copies the elements.
#[derive(Clone, Debug)]
pub struct Tensor {
    dtype: DType,
    dims: Vec<i64>,
    storage: Storage,
}

#[derive(Clone, Debug)]
enum Storage {
    Message(Message),
    Raw(Payload),
    Strings(Arc<[Bytes]>),
}

impl Tensor {
    /// Reads the envelope of a `TensorProto`. Faults in the value show when it is read.
    pub fn decode(message: &Bytes) -> Result<Self> {
        Self::decode_with(message, |_| None)
    }

    /// Like [`Self::decode`], but offers `content` the slice of each of the [`super::RAW_FIELDS`].
    /// A payload that it returns stands in for the slice, which is then never read.
    pub fn decode_with(message: &Bytes, content: impl Fn(&[u8]) -> Option<Payload>) -> Result<Self> {
        let (dtype, dims, message) = Message::decode(message, content)?;
        Ok(Self { dtype, dims, storage: Storage::Message(message) })
    }

    /// Takes little-endian elements in row-major order.
    pub fn from_raw(dtype: DType, dims: Vec<i64>, data: Payload) -> Result<Self> {
        let tensor = Self { dtype, dims, storage: Storage::Raw(data) };
        tensor.stored_elements().map_err(|fault| error!(Invalid, "{fault}"))?;
        Ok(tensor)
    }

    pub fn from_strings(dims: Vec<i64>, items: Vec<Bytes>) -> Result<Self> {
        if count_elements(&dims) != Some(items.len() as u64) {
            bail!(Invalid, "{} strings do not fill the shape {}", items.len(), Shape::from(dims));
        }
        Ok(Self { dtype: DType::STRING, dims, storage: Storage::Strings(items.into()) })
    }

    /// If `values` do not fill `dims`, reading or encoding the result fails.
    pub fn from_values<T: Element>(dims: Vec<i64>, values: &[T]) -> Self {
        let mut data = Vec::with_capacity(size_of_val(values));
        values.iter().for_each(|value| value.write(&mut data));
        Self { dtype: T::DTYPE, dims, storage: Storage::Raw(data.into()) }
    }

    pub fn scalar<T: Element>(value: T) -> Self {
        Self::from_values(Vec::new(), &[value])
    }

    /// Zeros or empty strings, stored in a few bytes. An unknown size counts as 0, an unknown rank too.
    pub fn zeros(dtype: DType, shape: &Shape) -> Result<Self> {
        let dims: Vec<_> = shape.dims().unwrap_or_default().iter().map(|&size| size.max(0)).collect();
        let tensor_shape = Some(Shape::from(dims).to_proto());
        let message = crate::proto::TensorProto { dtype: dtype.0, tensor_shape, ..Default::default() };
        Self::decode(&prost::Message::encode_to_vec(&message).into())
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn dims(&self) -> &[i64] {
        &self.dims
    }

    pub fn shape(&self) -> Shape {
        self.dims.clone().into()
    }

    /// Zero if a size is negative; saturates.
    pub fn element_count(&self) -> u64 {
        let has_negative_size = || self.dims.iter().any(|&size| size < 0);
        count_elements(&self.dims).unwrap_or_else(|| if has_negative_size() { 0 } else { u64::MAX })
    }

    /// The size once expanded; for strings, their total length. Saturates.
    pub fn byte_size(&self) -> u64 {
        if let Some(item_size) = self.dtype.item_size() {
            return self.element_count().saturating_mul(item_size as u64);
        }
        let Ok(items) = self.stored_strings() else { return self.stored_size() as u64 };
        let repeats = self.element_count() - items.len() as u64;
        let repeated = repeats.saturating_mul(items.last().map_or(0, Bytes::len) as u64);
        repeated.saturating_add(total_length(&items) as u64)
    }

    /// The bytes that it takes as it is held now, in memory or on disk.
    pub fn stored_size(&self) -> usize {
        match &self.storage {
            Storage::Message(message) => message.size(),
            Storage::Raw(data) => data.size(),
            Storage::Strings(items) => total_length(items),
        }
    }

    /// The elements as NumPy and ml_dtypes lay them out; not a copy if they are stored that way.
    pub fn raw(&self) -> Result<Payload> {
        let (stored, size) = (self.elements()?, self.byte_size());
        if stored.size() as u64 == size {
            return Ok(stored);
        }
        let mut data = self.expansion_buffer(size, size)?;
        data.extend_from_slice(&stored.load()?);
        let last = data.len() - List::of(self.dtype)?.item_size;
        while data.len() < size as usize {
            let count = (data.len() - last).min(size as usize - data.len());
            data.extend_from_within(last..last + count);
        }
        Ok(data.into())
    }

    /// The elements as TensorFlow's kernels hold them: [`Self::raw`], except that sub-byte
    /// integers are sign-extended.
    pub fn native(&self) -> Result<Payload> {
        match self.dtype.integer_layout().filter(|layout| layout.bits < 8) {
            Some(layout) => Ok(self.map_elements(|element| layout.widen(element) as u8)?.into()),
            None => self.raw(),
        }
    }

    pub fn values<T: Element>(&self) -> Result<Vec<T>> {
        if self.dtype.base() != T::DTYPE {
            bail!(Invalid, "the tensor is {}, not {}", self.dtype, T::DTYPE);
        }
        self.map_elements(T::read)
    }

    /// The elements of a tensor of any integer type.
    pub fn integers(&self) -> Result<Vec<i64>> {
        let Some(layout) = self.dtype.integer_layout() else {
            bail!(Invalid, "the tensor is {}, not of an integer type", self.dtype);
        };
        let integers = self.map_elements(|element| layout.widen(element))?;
        if !layout.signed && integers.iter().any(|&integer| integer < 0) {
            bail!(Limit, "a uint64 value is too large for int64");
        }
        Ok(integers)
    }

    pub fn strings(&self) -> Result<Vec<Bytes>> {
        let (stored, count) = (self.stored_strings()?, self.element_count());
        if stored.len() as u64 == count {
            return Ok(stored.to_vec());
        }
        let size = count.saturating_mul(size_of::<Bytes>() as u64).max(self.byte_size());
        let mut items = self.expansion_buffer(count, size)?;
        items.extend_from_slice(&stored);
        items.resize(count as usize, stored.last().cloned().unwrap_or_default());
        Ok(items)
    }

    /// The `TensorProto`. A decoded tensor comes out as it went in.
    pub fn encode(&self) -> Result<Rope<'static>> {
        match &self.storage {
            Storage::Message(message) => Ok(message.encode()),
            Storage::Strings(items) => {
                let mut rope = self.envelope();
                items.iter().for_each(|item| wire::put_bytes(rope.tail(), lists::STRING_VAL, item));
                Ok(rope)
            }
            Storage::Raw(_) => {
                let (mut rope, data) = (self.envelope(), self.stored_elements()?);
                if data.size() == 0 {
                    return Ok(rope);
                }
                // Some readers look for a lone value only in the typed list. Sub-byte integers go
                // there because TensorFlow and ml_dtypes disagree on the bytes of negative ones.
                if self.element_count() == 1 || self.dtype.sub_byte_mask().is_some() {
                    let list = List::of(self.dtype)?;
                    wire::put_bytes(rope.tail(), list.number, &list.pack(&data.load()?));
                } else {
                    wire::put_header(rope.tail(), message::TENSOR_CONTENT, data.size());
                    rope.payload(data);
                }
                Ok(rope)
            }
        }
    }

    /// The same value spelled as one element that repeats, if all its elements are equal.
    pub fn as_repeated(&self) -> Result<Option<Self>> {
        let (list, data) = (List::of(self.dtype)?, self.stored_elements()?.load()?);
        let first = data.get(..list.item_size).filter(|first| same_when_repeated(first, &data, first.len()));
        let Some(first) = first else { return Ok(None) };
        let mut message = self.envelope();
        wire::put_bytes(message.tail(), list.number, &list.pack(first));
        Self::decode(&message.to_vec()?.into()).map(Some)
    }

    /// Whether dtype, shape and every bit agree, whatever the encodings. Expands nothing.
    pub fn same_value(&self, other: &Self) -> Result<bool> {
        if self.dtype != other.dtype || self.dims != other.dims {
            return Ok(false);
        }
        Ok(match self.dtype.item_size() {
            Some(size) => same_when_repeated(&self.elements()?.load()?, &other.elements()?.load()?, size),
            None if self.dtype.base() == DType::STRING => {
                same_when_repeated(&self.stored_strings()?, &other.stored_strings()?, 1)
            }
            None => self.encode()?.to_vec()? == other.encode()?.to_vec()?,
        })
    }

    fn envelope(&self) -> Rope<'static> {
        let mut bytes = Vec::new();
        wire::put_integer(&mut bytes, message::DTYPE, self.dtype.0 as u64);
        wire::put_bytes(&mut bytes, message::TENSOR_SHAPE, &self.shape().to_proto().encode_to_vec());
        bytes.into()
    }

    fn checked_count(&self) -> Result<u64> {
        count_elements(&self.dims).ok_or_else(|| match self.element_count() {
            0 => error!(Format, "a tensor's shape {} has a negative size", self.shape()),
            _ => error!(Limit, "a tensor's shape {} has too many elements", self.shape()),
        })
    }

    /// The elements that are spelled out; the last one repeats. Empty only if the tensor is.
    fn stored_elements(&self) -> Result<Payload> {
        let list = List::of(self.dtype)?;
        let size = self.checked_count()?.saturating_mul(list.item_size as u64);
        let content = match &self.storage {
            Storage::Raw(data) => data.clone(),
            Storage::Strings(_) => unreachable!("strings have no list of numbers"),
            Storage::Message(message) => match message.content() {
                Some(content) => content,
                None => {
                    let listed = message.elements(list, size)?;
                    let all_zero = listed.size() == 0 && size > 0;
                    return Ok(if all_zero { vec![0; list.item_size].into() } else { listed });
                }
            },
        };
        if content.size() as u64 != size {
            let (dtype, shape, found) = (self.dtype, self.shape(), content.size());
            bail!(Format, "a {dtype} tensor of shape {shape} takes {size} bytes, but has {found}");
        }
        Ok(content)
    }

    /// [`Self::stored_elements`] with the unused bits of sub-byte integers cleared, as in ml_dtypes.
    pub(super) fn elements(&self) -> Result<Payload> {
        let stored = self.stored_elements()?;
        let Some(mask) = self.dtype.sub_byte_mask() else { return Ok(stored) };
        Ok(stored.load()?.iter().map(|byte| byte & mask).collect::<Vec<_>>().into())
    }

    /// The strings that are spelled out; the last one repeats. Empty only if the tensor is.
    pub(super) fn stored_strings(&self) -> Result<Arc<[Bytes]>> {
        match &self.storage {
            Storage::Strings(items) => Ok(items.clone()),
            Storage::Message(message) if self.dtype.base() == DType::STRING => {
                let count = self.checked_count()?;
                let items = message.strings(count)?;
                Ok(if items.is_empty() && count > 0 { [Bytes::new()].into() } else { items.into() })
            }
            _ => bail!(Invalid, "the tensor is {}, not string", self.dtype),
        }
    }

    fn map_elements<T>(&self, convert: impl Fn(&[u8]) -> T) -> Result<Vec<T>> {
        let data = self.raw()?.load()?;
        let mut values = self.buffer(self.element_count())?;
        values.extend(data.chunks_exact(List::of(self.dtype)?.item_size).map(convert));
        Ok(values)
    }

    fn expansion_buffer<T>(&self, capacity: u64, expanded_size: u64) -> Result<Vec<T>> {
        if expanded_size > MAX_EXPANDED_SIZE {
            let (dtype, shape, limit) = (self.dtype, self.shape(), MAX_EXPANDED_SIZE >> 30);
            bail!(Limit, "a {dtype} tensor of shape {shape} would expand past the limit of {limit} GiB");
        }
        self.buffer(capacity)
    }

    fn buffer<T>(&self, capacity: u64) -> Result<Vec<T>> {
        let mut buffer = Vec::new();
        if buffer.try_reserve_exact(capacity.try_into().unwrap_or(usize::MAX)).is_err() {
            bail!(Limit, "not enough memory for a {} tensor of shape {}", self.dtype, self.shape());
        }
        Ok(buffer)
    }
}

fn total_length(items: &[Bytes]) -> usize {
    items.iter().map(Bytes::len).sum()
}

/// Compares two lists of `width`-long elements as if the shorter repeated its last one.
fn same_when_repeated<T: PartialEq>(a: &[T], b: &[T], width: usize) -> bool {
    let (short, long) = if a.len() <= b.len() { (a, b) } else { (b, a) };
    let (shared, rest) = long.split_at(short.len());
    shared == short && rest.chunks(width).all(|element| short.ends_with(element))
}
