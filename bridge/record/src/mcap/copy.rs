//! Copying files into one that has a summary.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use flatbridge_models::Time;

use super::read::Fields;
use super::*;

const CHUNK_SIZE: u64 = 256 << 10;
/// The attachment that keeps the bytes after a file's last sound record.
const UNREADABLE: &str = "unreadable.bin";

/// The files must be of one run, in which a channel keeps its id. If there are several, each one's attachments get its
/// name as a prefix, so that the copy is not taken for a recording that starts from the first checkpoint.
pub fn copy(paths: &[PathBuf], library: &str, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer::new(out, Arc::new([]), library)?;
    for path in paths {
        let prefix = match paths.len() {
            1 => String::new(),
            _ => format!("{}/", path.file_stem().unwrap_or_default().display()),
        };
        let mut reader = Reader::new(File::open(path)?)?;
        reader.each_record(|opcode, body| copy_record(&mut writer, opcode, body, &prefix))?;
        let rest = reader.unreadable_rest()?;
        if !rest.is_empty() {
            writer.flush()?;
            writer.attach(Time::ZERO, &(prefix + UNREADABLE), "application/octet-stream", &rest)?;
        }
    }
    writer.finish()
}

fn copy_record(writer: &mut Writer<&mut dyn Write>, opcode: u8, body: &[u8], prefix: &str) -> io::Result<()> {
    if matches!(opcode, ATTACHMENT | METADATA) || writer.unwritten() >= CHUNK_SIZE {
        writer.flush()?;
    }
    let mut fields = Fields(body);
    let mut copy = || {
        match opcode {
            SCHEMA | CHANNEL => writer.declare_once(opcode, fields.number(2)? as u16, body),
            MESSAGE => {
                let (id, _sequence) = (fields.number(2)? as u16, fields.number(4)?);
                let (time, _published) = (Time(fields.number(8)?), fields.number(8)?);
                writer.add_message(id, time, fields.0);
            }
            ATTACHMENT => {
                let (time, _created) = (Time(fields.number(8)?), fields.number(8)?);
                let (name, media_type) = (format!("{prefix}{}", fields.text()?), fields.text()?);
                return Some(writer.attach(time, &name, media_type, fields.counted(8)?));
            }
            METADATA => return Some(writer.add_metadata(fields.text()?, fields.counted(4)?)),
            // The header and the indexes are written anew.
            _ => {}
        }
        Some(Ok(()))
    };
    copy().unwrap_or_else(|| Err(io::Error::other("a record is too short")))
}
