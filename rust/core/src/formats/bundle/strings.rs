//! A string tensor in a shard: the lengths as varints, their checksum, then all the bytes.

use bytes::Bytes;

use super::checksum::Checksum;
use crate::io::wire;

/// The stored bytes and the entry's checksum.
pub fn encode(items: &[Bytes]) -> (Vec<u8>, u32) {
    let (mut stored, mut checksum) = (Vec::new(), Checksum::new());
    for item in items {
        wire::put_varint(&mut stored, item.len() as u64);
        add_length(&mut checksum, item.len() as u64);
    }
    let lengths_end = stored.len();
    stored.extend(checksum.masked().to_le_bytes());
    items.iter().for_each(|item| stored.extend_from_slice(item));
    checksum.update(&stored[lengths_end..]);
    (stored, checksum.masked())
}

/// None if the bytes do not match `expected_checksum` or do not hold `count` strings.
pub fn decode(stored: &Bytes, count: u64, expected_checksum: u32) -> Option<Vec<Bytes>> {
    let (mut rest, mut checksum) = (&stored[..], Checksum::new());
    let lengths: Vec<_> = (0..count).map(|_| wire::read_varint(&mut rest)).collect::<Option<_>>()?;
    lengths.iter().for_each(|&length| add_length(&mut checksum, length));
    checksum.update(rest);
    rest.split_off(..size_of::<u32>()).filter(|_| checksum.masked() == expected_checksum)?;
    let next = |length: u64| Some(stored.slice_ref(rest.split_off(..usize::try_from(length).ok()?)?));
    lengths.into_iter().map(next).collect()
}

/// The checksums cover each length at a fixed width, not as it is stored.
fn add_length(checksum: &mut Checksum, length: u64) {
    match u32::try_from(length) {
        Ok(short) => checksum.update(&short.to_le_bytes()),
        Err(_) => checksum.update(&length.to_le_bytes()),
    }
}
