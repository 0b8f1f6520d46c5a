//! CRC32C in the masked form that bundles store.

use crc_fast::{CrcAlgorithm, Digest};

pub struct Checksum(Digest);

impl Checksum {
    pub fn new() -> Self {
        Self(Digest::new(CrcAlgorithm::Crc32Iscsi))
    }

    pub fn of(bytes: &[u8]) -> u32 {
        mask(crc_fast::crc32_iscsi(bytes))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn masked(&self) -> u32 {
        mask(self.0.finalize() as u32)
    }
}

fn mask(crc: u32) -> u32 {
    crc.rotate_right(15).wrapping_add(0xa282_ead8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_the_standard_check_value() {
        let mut checksum = Checksum::new();
        checksum.update(b"1234");
        checksum.update(b"56789");
        assert_eq!([checksum.masked(), Checksum::of(b"123456789")], [0xc78a_b0e5; 2]);
    }
}
