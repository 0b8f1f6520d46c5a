//! The index's container: a LevelDB table of sorted keys and values.

use std::{borrow::Cow, collections::BTreeMap};

use super::checksum::Checksum;
use crate::{
    Error, Result, bail, error,
    io::{OpenFile, wire},
};

pub type Table = BTreeMap<Vec<u8>, Vec<u8>>;

const MAGIC: [u8; 8] = 0xdb47_7524_8b80_fb57_u64.to_le_bytes();
const FOOTER_SIZE: usize = 48;
/// A compression byte and a checksum follow each block.
const TRAILER_SIZE: usize = 5;
const RAW: u8 = 0;
const SNAPPY: u8 = 1;
const BLOCK_SIZE: usize = 256 << 10;
const RESTART_INTERVAL: usize = 16;
/// Neither Snappy nor shared key prefixes grow a sound block by more than this factor.
const MAX_GROWTH: usize = 32;

pub fn is_table(file: &OpenFile) -> bool {
    let mut end = [0; MAGIC.len()];
    file.size() >= FOOTER_SIZE as u64
        && file.read_at(&mut end, file.size() - MAGIC.len() as u64).is_ok()
        && end == MAGIC
}

pub fn read(file: &[u8]) -> Result<Table> {
    let mut footer = &file.last_chunk::<FOOTER_SIZE>().ok_or_else(|| damaged("it is too short"))?[..];
    let _meta_index = Handle::read(&mut footer)?;
    let mut table = Table::new();
    let mut blocks_end = 0;
    each_entry(&Handle::read(&mut footer)?.block(file)?, |_, mut handle| {
        let handle = Handle::read(&mut handle)?;
        if handle.offset < blocks_end {
            return Err(damaged("its blocks overlap"));
        }
        let block = handle.block(file)?;
        blocks_end = handle.offset + handle.size + TRAILER_SIZE;
        each_entry(&block, |key, value| match table.insert(key.to_vec(), value.to_vec()) {
            Some(_) => Err(damaged("it holds a key twice")),
            None => Ok(()),
        })
    })?;
    Ok(table)
}

pub fn write(table: &Table) -> Vec<u8> {
    let mut file = Vec::new();
    let (mut block, mut index) = (BlockBuilder::default(), BlockBuilder::default());
    for (position, (key, value)) in table.iter().enumerate() {
        block.add(key, value);
        if block.bytes.len() >= BLOCK_SIZE || position + 1 == table.len() {
            index.add(key, &std::mem::take(&mut block).finish(&mut file));
        }
    }
    let mut footer = [BlockBuilder::default().finish(&mut file), index.finish(&mut file)].concat();
    footer.resize(FOOTER_SIZE - MAGIC.len(), 0);
    [&file[..], &footer, &MAGIC].concat()
}

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Format, "the checkpoint index is damaged: {cause}")
}

struct Handle {
    offset: usize,
    size: usize,
}

impl Handle {
    fn read(rest: &mut &[u8]) -> Result<Self> {
        let handle = read_size(rest).zip(read_size(rest)).map(|(offset, size)| Self { offset, size });
        handle.ok_or_else(|| damaged("a block's position is unreadable"))
    }

    fn block<'a>(&self, file: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let stored =
            file.get(self.offset..).and_then(|rest| rest.get(..self.size.checked_add(TRAILER_SIZE)?));
        let (checked, checksum) =
            stored.and_then(<[u8]>::split_last_chunk).ok_or_else(|| damaged("a block runs past its end"))?;
        if Checksum::of(checked) != u32::from_le_bytes(*checksum) {
            return Err(damaged("a block's checksum does not match"));
        }
        let contents = &checked[..self.size];
        match checked[self.size] {
            RAW => Ok(contents.into()),
            SNAPPY => {
                if snap::raw::decompress_len(contents).map_err(damaged)? / MAX_GROWTH > contents.len() {
                    return Err(damaged("a compressed block claims an impossible size"));
                }
                Ok(snap::raw::Decoder::new().decompress_vec(contents).map_err(damaged)?.into())
            }
            other => bail!(Format, "the checkpoint index uses the unknown compression {other}"),
        }
    }
}

fn read_size(rest: &mut &[u8]) -> Option<usize> {
    wire::read_varint(rest)?.try_into().ok()
}

fn each_entry(block: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    let malformed = || damaged("a block is malformed");
    let mut rest = without_restarts(block).ok_or_else(malformed)?;
    let (mut key, mut key_budget) = (Vec::new(), block.len().saturating_mul(MAX_GROWTH));
    while !rest.is_empty() {
        let value = next_entry(&mut rest, &mut key).ok_or_else(malformed)?;
        key_budget = key_budget.checked_sub(key.len()).ok_or_else(malformed)?;
        visit(&key, value)?;
    }
    Ok(())
}

fn without_restarts(block: &[u8]) -> Option<&[u8]> {
    let (rest, count) = block.split_last_chunk()?;
    rest.get(..rest.len().checked_sub((u32::from_le_bytes(*count) as usize).checked_mul(4)?)?)
}

/// Turns the previous `key` into the next one and returns its value.
fn next_entry<'a>(rest: &mut &'a [u8], key: &mut Vec<u8>) -> Option<&'a [u8]> {
    let shared = read_size(rest).filter(|&shared| shared <= key.len())?;
    let (suffix_size, value_size) = (read_size(rest)?, read_size(rest)?);
    key.truncate(shared);
    key.extend_from_slice(rest.split_off(..suffix_size)?);
    rest.split_off(..value_size)
}

#[derive(Default)]
struct BlockBuilder {
    bytes: Vec<u8>,
    /// Where keys are spelled in full, besides the first.
    restarts: Vec<u32>,
    count: usize,
    last_key: Vec<u8>,
}

impl BlockBuilder {
    fn add(&mut self, key: &[u8], value: &[u8]) {
        if self.count > 0 && self.count.is_multiple_of(RESTART_INTERVAL) {
            self.restarts.push(self.bytes.len() as u32);
            self.last_key.clear();
        }
        let shared = key.iter().zip(&self.last_key).take_while(|(a, b)| a == b).count();
        for size in [shared, key.len() - shared, value.len()] {
            wire::put_varint(&mut self.bytes, size as u64);
        }
        self.bytes.extend(key[shared..].iter().chain(value));
        key.clone_into(&mut self.last_key);
        self.count += 1;
    }

    /// Appends the block to `file` and returns its encoded handle.
    fn finish(self, file: &mut Vec<u8>) -> Vec<u8> {
        let offset = file.len();
        file.extend(self.bytes);
        let restart_count = self.restarts.len() as u32 + 1;
        file.extend([0].into_iter().chain(self.restarts).chain([restart_count]).flat_map(u32::to_le_bytes));
        let mut handle = Vec::new();
        wire::put_varint(&mut handle, offset as u64);
        wire::put_varint(&mut handle, (file.len() - offset) as u64);
        file.push(RAW);
        file.extend(Checksum::of(&file[offset..]).to_le_bytes());
        handle
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stored(contents: &[u8], compression: u8) -> Result<Vec<u8>> {
        let mut file = [contents, &[compression]].concat();
        file.extend(Checksum::of(&file).to_le_bytes());
        Handle { offset: 0, size: contents.len() }.block(&file).map(Cow::into_owned)
    }

    #[test]
    fn many_blocks_round_trip() {
        let entry = |number: u32| (format!("layer/{number}").into_bytes(), vec![number as u8; 100]);
        let table: Table = (0..10_000).map(entry).collect();
        assert_eq!(read(&write(&table)).unwrap(), table);
    }

    #[test]
    fn snappy_blocks_are_decompressed_within_reason() {
        assert_eq!(stored(b"\x08\x04ab\x09\x02", SNAPPY).unwrap(), b"abababab");
        assert!(stored(b"\xff\xff\xff\xff\x0f", SNAPPY).unwrap_err().to_string().contains("impossible size"));
    }

    #[test]
    fn a_long_key_cannot_be_shared_without_end() {
        let mut block = [&[0, 100, 0][..], &[b'k'; 100]].concat();
        block.extend([100, 0, 0].repeat(10_000).into_iter().chain([0; 4]));
        assert!(each_entry(&block, |_, _| Ok(())).is_err());
    }
}
