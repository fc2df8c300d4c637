//! The firmware image: its UF2 file, and the places in it that other programs use.

pub const FLASH_START: u32 = 0x1000_0000;

/// In flash: this mark, and then the name that the front end gives as its USB serial number, padded with zeros.
pub const NAME_ADDRESS: u32 = 0x1000_0108;
pub const NAME_MARK: [u8; 8] = *b"flatbrdg";
pub const NAME_LEN: usize = 16;

/// In RAM: a second way for the link, for whatever can reach the chip's memory. It is two rings, towards the chip and
/// from it, and then a word that counts the passes in which the firmware had nothing to do.
///
/// A ring is a word that counts the bytes written, one that counts those read, and [`RING_LEN`] bytes.
pub const MAILBOX_ADDRESS: u32 = 0x2004_0000;
pub const RING_LEN: usize = 1024;

pub const UF2_BLOCK_LEN: usize = 512;
const PAGE_LEN: usize = 256;
const RP2040_FAMILY: u32 = 0xE48B_FF56;

/// A block's address in flash and its page, if the block is UF2 for an RP2040.
pub fn uf2_page(block: &mut [u8; UF2_BLOCK_LEN]) -> Option<(u32, &mut [u8])> {
    let word = |index: usize| u32::from_le_bytes(block.as_chunks().0[index]);
    let fixed =
        [(0, 0x0A32_4655), (1, 0x9E5D_5157), (4, PAGE_LEN as u32), (7, RP2040_FAMILY), (127, 0x0AB1_6F30)];
    let (is_valid, address) = (fixed.iter().all(|&(index, value)| word(index) == value), word(3));
    is_valid.then_some((address, &mut block[32..][..PAGE_LEN]))
}

/// The name in a UF2 file. `None` unless the file is a whole image of this firmware.
pub fn name_in(uf2: &mut [u8]) -> Option<&mut [u8]> {
    let (blocks, []) = uf2.as_chunks_mut() else { return None };
    let (count, mut name) = ((blocks.len() as u32).to_le_bytes(), None);
    for block in blocks {
        let is_counted = block[24..28] == count;
        let (address, page) = uf2_page(block).filter(|_| is_counted)?;
        if address == NAME_ADDRESS - NAME_ADDRESS % PAGE_LEN as u32 {
            let (mark, rest) = page[NAME_ADDRESS as usize % PAGE_LEN..].split_at_mut(NAME_MARK.len());
            name = (*mark == NAME_MARK).then_some(&mut rest[..NAME_LEN]);
        }
    }
    name
}
