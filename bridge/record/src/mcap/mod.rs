//! As much of the MCAP container as a recording needs, after <https://mcap.dev/spec>.

mod copy;
mod index;
mod read;
mod sink;
mod write;

pub use copy::copy;
pub use index::Index;
pub use read::{Item, Reader};
pub use write::{Channel, Writer};

const MAGIC: &[u8; 8] = b"\x89MCAP0\r\n";

const HEADER: u8 = 0x01;
const FOOTER: u8 = 0x02;
const SCHEMA: u8 = 0x03;
const CHANNEL: u8 = 0x04;
const MESSAGE: u8 = 0x05;
const CHUNK: u8 = 0x06;
const MESSAGE_INDEX: u8 = 0x07;
const CHUNK_INDEX: u8 = 0x08;
const ATTACHMENT: u8 = 0x09;
const ATTACHMENT_INDEX: u8 = 0x0A;
const STATISTICS: u8 = 0x0B;
const METADATA: u8 = 0x0C;
const METADATA_INDEX: u8 = 0x0D;
const SUMMARY_OFFSET: u8 = 0x0E;
const DATA_END: u8 = 0x0F;

/// The opcode and the length with which each record begins.
const RECORD_HEAD: usize = 9;
const DATA_END_LEN: usize = RECORD_HEAD + 4;
const FOOTER_BODY: usize = 20;
