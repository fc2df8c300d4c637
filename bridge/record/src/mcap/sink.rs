//! Where a writer's records go.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use super::DATA_END_LEN;
use super::write::trailer;

pub trait Sink {
    /// Adds records to the data, which so far ends at `end`.
    fn append(&mut self, records: Vec<u8>, end: u64) -> io::Result<()>;
    /// Closes the data at `end`, and adds the summary and its footer.
    fn finish(&mut self, summary: &[u8], end: u64) -> io::Result<()>;
}

/// A file is valid at every moment: each write ends in a footer, which the next overwrites. After a write that does
/// not fit, it is put back as it was.
impl Sink for File {
    fn append(&mut self, mut records: Vec<u8>, end: u64) -> io::Result<()> {
        records.extend(trailer());
        self.write_all_at(&records, end).inspect_err(|_| cut_back(self, end))
    }

    fn finish(&mut self, summary: &[u8], end: u64) -> io::Result<()> {
        // The end of the data is in place already.
        self.write_all_at(summary, end + DATA_END_LEN as u64).inspect_err(|_| cut_back(self, end))?;
        self.sync_data()
    }
}

fn cut_back(file: &File, end: u64) {
    let trailer = trailer();
    file.set_len(end + trailer.len() as u64).and_then(|()| file.write_all_at(&trailer, end)).ok();
}

/// A stream is valid only once it is finished.
impl Sink for &mut dyn Write {
    fn append(&mut self, records: Vec<u8>, _: u64) -> io::Result<()> {
        self.write_all(&records)
    }

    fn finish(&mut self, summary: &[u8], _: u64) -> io::Result<()> {
        self.write_all(&trailer()[..DATA_END_LEN])?;
        self.write_all(summary)?;
        self.flush()
    }
}
