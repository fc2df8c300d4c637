//! Giving a summary to the files that killed runs left without one, since some viewers open no other file.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use flatbridge_files::text::warn;

use super::manifest::WRITTEN_BY;
use super::mcap::{self, Reader};
use super::retention;
use super::segment::Segment;

/// The recordings in a folder that have no summary. A link leads to a file that is not the folder's to change.
pub fn find_unfinished(folder: &Path) -> Vec<PathBuf> {
    let is_unfinished = |path: &PathBuf| {
        path.symlink_metadata().is_ok_and(|metadata| metadata.is_file())
            && File::open(path).and_then(Reader::new).is_ok_and(|reader| !reader.has_summary)
    };
    retention::list(folder).into_iter().map(|file| file.2).filter(is_unfinished).collect()
}

pub fn complete_all(paths: &[PathBuf]) {
    for path in paths.iter().filter(|path| Segment::open(path).is_ok()) {
        if let Err(error) = complete(path) {
            warn(&format!("warning: {} stays without its summary: {error}", path.display()));
        }
    }
}

/// The file is replaced in one step by a complete copy, so a second kill or a full disk costs nothing.
fn complete(path: &PathBuf) -> io::Result<()> {
    let (original, draft) = (File::open(path)?, path.with_file_name("completed.new"));
    // A recorder holds this lock for as long as it writes.
    if matches!(original.try_lock(), Err(TryLockError::WouldBlock)) {
        return Ok(());
    }
    let replace = || {
        let (copy, metadata) = (File::create(&draft)?, original.metadata()?);
        mcap::copy(std::slice::from_ref(path), WRITTEN_BY, &mut BufWriter::new(&copy))?;
        copy.set_permissions(metadata.permissions())?;
        copy.set_modified(metadata.modified()?)?;
        copy.sync_all()?;
        fs::rename(&draft, path)
    };
    replace().inspect_err(|_| _ = fs::remove_file(&draft))
}
