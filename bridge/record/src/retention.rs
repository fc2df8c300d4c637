//! A run's files: their names, and keeping them under the cap. It never touches those of another run.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Bytes left free for everything else on the disk, unless that would be more than a twentieth of it.
const KEEP_FREE: u64 = 32_000_000;

pub struct Retention {
    pub folder: PathBuf,
    run: u32,
    max_size: u64,
    /// The closed files, oldest first, with their sizes.
    closed: VecDeque<(PathBuf, u64)>,
}

/// The run, the part and the path of each recording in a folder, in order.
pub fn list(folder: &Path) -> Vec<(u32, u32, PathBuf)> {
    let numbered = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let (run, part) = name.to_str()?.strip_prefix("run")?.strip_suffix(".mcap")?.split_once('-')?;
        Some((run.parse().ok()?, part.parse().ok()?, entry.path()))
    };
    let mut found: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().filter_map(numbered).collect();
    found.sort();
    found
}

impl Retention {
    pub fn new(folder: &Path, max_size: u64) -> Self {
        let run = list(folder).last().map_or(1, |latest| latest.0.saturating_add(1));
        Self { folder: folder.into(), run, max_size, closed: VecDeque::new() }
    }

    pub fn path(&self, part: u32) -> PathBuf {
        self.folder.join(format!("run{:04}-{part:03}.mcap", self.run))
    }

    /// Where a file is until its checkpoint is in it.
    pub fn temporary_path(&self) -> PathBuf {
        self.folder.join("recording.new")
    }

    pub fn publish(&self, path: &Path) -> io::Result<()> {
        if path.exists() {
            return Err(io::Error::other(format!("{} is in the way", path.display())));
        }
        fs::rename(self.temporary_path(), path)?;
        fs::File::open(&self.folder)?.sync_all()
    }

    pub fn add_closed(&mut self, path: PathBuf) {
        let size = path.metadata().map_or(0, |metadata| metadata.len());
        self.closed.push_back((path, size));
    }

    pub fn size(&self) -> u64 {
        self.closed.iter().map(|file| file.1).sum()
    }

    /// Removes the oldest files until `wanted` more bytes fit under the cap. If the disk is nearly full, it removes all but the newest.
    pub fn make_room(&mut self, wanted: u64) -> io::Result<()> {
        while self.size() + wanted > self.max_size && !self.closed.is_empty()
            || self.closed.len() > 1 && self.is_disk_full()
        {
            if let Some((path, _)) = self.closed.pop_front() {
                fs::remove_file(path).ok();
            }
        }
        if self.is_disk_full() { Err(io::Error::other("the disk is nearly full")) } else { Ok(()) }
    }

    fn is_disk_full(&self) -> bool {
        rustix::fs::statvfs(&self.folder).is_ok_and(|disk| {
            let [free, size] =
                [disk.f_bavail, disk.f_blocks].map(|blocks| blocks.saturating_mul(disk.f_frsize));
            free < KEEP_FREE.min(size / 20)
        })
    }
}
