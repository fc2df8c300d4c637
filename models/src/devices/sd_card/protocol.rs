//! The SD card's commands in SPI mode, its checksums and its registers.

use crc::{CRC_7_MMC, CRC_16_XMODEM, Crc};

use crate::protocols::clocked::{Names, name_of};
use crate::{Direction, Fields, Value, Vocabulary};

pub const BLOCK_LEN: usize = 512;
pub const COMMAND_LEN: usize = 6;
/// The step in which a high-capacity card states its size.
pub const SIZE_UNIT: usize = 512 << 10;

pub const GO_IDLE_STATE: u8 = 0;
pub const SEND_OP_COND: u8 = 1;
pub const SEND_IF_COND: u8 = 8;
pub const SEND_CSD: u8 = 9;
pub const SEND_CID: u8 = 10;
pub const STOP_TRANSMISSION: u8 = 12;
pub const SEND_STATUS: u8 = 13;
pub const SET_BLOCKLEN: u8 = 16;
pub const READ_SINGLE_BLOCK: u8 = 17;
pub const READ_MULTIPLE_BLOCK: u8 = 18;
pub const WRITE_BLOCK: u8 = 24;
pub const WRITE_MULTIPLE_BLOCK: u8 = 25;
pub const ERASE_WR_BLK_START: u8 = 32;
pub const ERASE_WR_BLK_END: u8 = 33;
pub const ERASE: u8 = 38;
pub const APP_CMD: u8 = 55;
pub const READ_OCR: u8 = 58;
pub const CRC_ON_OFF: u8 = 59;
// These follow `APP_CMD`.
pub const SD_STATUS: u8 = 13;
pub const SET_WR_BLK_ERASE_COUNT: u8 = 23;
pub const SD_SEND_OP_COND: u8 = 41;
pub const SET_CLR_CARD_DETECT: u8 = 42;
pub const SEND_SCR: u8 = 51;

const COMMANDS: Names = &[
    (GO_IDLE_STATE, "GO_IDLE_STATE"),
    (SEND_OP_COND, "SEND_OP_COND"),
    (SEND_IF_COND, "SEND_IF_COND"),
    (SEND_CSD, "SEND_CSD"),
    (SEND_CID, "SEND_CID"),
    (STOP_TRANSMISSION, "STOP_TRANSMISSION"),
    (SEND_STATUS, "SEND_STATUS"),
    (SET_BLOCKLEN, "SET_BLOCKLEN"),
    (READ_SINGLE_BLOCK, "READ_SINGLE_BLOCK"),
    (READ_MULTIPLE_BLOCK, "READ_MULTIPLE_BLOCK"),
    (WRITE_BLOCK, "WRITE_BLOCK"),
    (WRITE_MULTIPLE_BLOCK, "WRITE_MULTIPLE_BLOCK"),
    (ERASE_WR_BLK_START, "ERASE_WR_BLK_START"),
    (ERASE_WR_BLK_END, "ERASE_WR_BLK_END"),
    (ERASE, "ERASE"),
    (APP_CMD, "APP_CMD"),
    (READ_OCR, "READ_OCR"),
    (CRC_ON_OFF, "CRC_ON_OFF"),
    (SET_WR_BLK_ERASE_COUNT, "SET_WR_BLK_ERASE_COUNT"),
    (SD_SEND_OP_COND, "SD_SEND_OP_COND"),
    (SEND_SCR, "SEND_SCR"),
];

/// The bits of the response R1.
pub mod r1 {
    pub const IDLE: u8 = 0x01;
    pub const ILLEGAL_COMMAND: u8 = 0x04;
    pub const COM_CRC_ERROR: u8 = 0x08;
    pub const ERASE_SEQUENCE_ERROR: u8 = 0x10;
    pub const PARAMETER_ERROR: u8 = 0x40;
}

/// The bits of R2's second byte.
pub mod r2 {
    pub const ERROR: u8 = 0x04;
    pub const CARD_ECC_FAILED: u8 = 0x10;
    pub const OUT_OF_RANGE: u8 = 0x80;
}

pub mod token {
    pub const START_BLOCK: u8 = 0xFE;
    pub const START_ONE_OF_MANY: u8 = 0xFC;
    pub const STOP_TRAN: u8 = 0xFD;
    // In answer to a block.
    pub const ACCEPTED: u8 = 0xE5;
    pub const CRC_ERROR: u8 = 0xEB;
    pub const WRITE_ERROR: u8 = 0xED;
    // In place of a block.
    pub const ECC_FAILED: u8 = 0x04;
    pub const OUT_OF_RANGE: u8 = 0x08;
}

/// In the argument of `SD_SEND_OP_COND`: the host can address blocks.
pub const HOST_CAPACITY_SUPPORT: u32 = 1 << 30;
/// Version 2.00, erased blocks read as 0, and buses of 1 and 4 bits.
pub const SCR: [u8; 8] = [0x02, 0x05, 0, 0, 0, 0, 0, 0];

static CRC7: Crc<u8> = Crc::<u8>::new(&CRC_7_MMC);
static CRC16: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

pub fn begins_command(byte: u8) -> bool {
    byte & 0xC0 == 0x40
}

/// The last byte of a command or a register that begins with `bytes`.
pub fn crc7(bytes: &[u8]) -> u8 {
    CRC7.checksum(bytes) << 1 | 1
}

pub fn crc16(block: &[u8]) -> [u8; 2] {
    CRC16.checksum(block).to_be_bytes()
}

fn sealed(mut register: [u8; 16]) -> [u8; 16] {
    register[15] = crc7(&register[..15]);
    register
}

/// Version 2 of the CSD, for 25 MHz and the command classes 0, 2, 4, 5 and 8.
pub fn csd(size: usize) -> [u8; 16] {
    let [_, high, middle, low] = ((size / SIZE_UNIT - 1) as u32).to_be_bytes();
    sealed([0x40, 0x0E, 0x00, 0x32, 0x13, 0x59, 0x00, high, middle, low, 0x7F, 0x80, 0x0A, 0x40, 0x00, 0])
}

/// No real maker's, with revision 1.0 and the date January 2024.
pub fn cid(serial_number: u32) -> [u8; 16] {
    let [a, b, c, d] = serial_number.to_be_bytes();
    sealed([0x00, b'F', b'B', b'B', b'E', b'N', b'C', b'H', 0x10, a, b, c, d, 0x01, 0x81, 0])
}

/// From 2.7 V to 3.6 V. Once it is ready it also says that it has high capacity.
pub fn ocr(is_ready: bool) -> [u8; 4] {
    [if is_ready { 0xC0 } else { 0 }, 0xFF, 0x80, 0x00]
}

pub fn declare(direction: Direction, known: &mut Vocabulary) {
    if direction == Direction::ToUnit {
        known.codes("command", COMMANDS.iter().copied()).integers(&["argument"]);
    }
}

/// Names the first command of a transfer.
pub fn decode(frame: &[u8], direction: Direction, fields: &mut Fields) {
    let idle_bytes = frame.iter().take_while(|&&byte| byte == 0xFF).count();
    match (direction, &frame[idle_bytes..]) {
        (Direction::ToUnit, &[first, a, b, c, d, _, ..]) if begins_command(first) => {
            fields.add("command", name_of(COMMANDS, first & 0x3F));
            fields.add("argument", Value::Code(u32::from_be_bytes([a, b, c, d])));
        }
        (_, rest) => fields.rest(rest),
    }
}
