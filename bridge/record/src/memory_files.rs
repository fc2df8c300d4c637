//! The files that keep units' memories, such as a flash image. The real-time thread only hands over changed pages.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use flatbridge_engine::{Engine, UnitId};
use flatbridge_files::text::warn;
use flatbridge_models::Memory;

use crate::sync::lock;

#[derive(Debug, thiserror::Error)]
#[error("cannot keep `{unit}` in {}: {cause}", path.display())]
pub struct MemoryFileError {
    unit: String,
    path: PathBuf,
    pub cause: io::Error,
}

pub struct Page {
    /// Its memory's place among those that are [`kept`].
    memory: usize,
    index: usize,
    bytes: [u8; Memory::PAGE],
}

impl Page {
    pub fn take_changed(engine: &mut Engine, pages: &mut Vec<Self>) {
        for (place, (_, memory)) in kept(engine).enumerate() {
            while pages.len() < pages.capacity()
                && let Some((index, Ok(bytes))) =
                    memory.take_changed().map(|(index, bytes)| (index, bytes.try_into()))
            {
                pages.push(Self { memory: place, index, bytes });
            }
        }
    }
}

/// The memories that have a file.
fn kept(engine: &mut Engine) -> impl Iterator<Item = (UnitId, &mut Memory)> {
    engine.memories().filter(|(_, memory)| memory.is_kept)
}

struct MemoryFile {
    file: File,
    path: PathBuf,
    header: usize,
    has_warned: bool,
}

/// The open files. Closing empties the list, so that a page still on its way cannot overwrite a later one.
#[derive(Clone, Default)]
pub struct MemoryFiles(Arc<Mutex<Vec<MemoryFile>>>);

impl MemoryFiles {
    /// Opens or creates each file, and loads it. One that the bench file names is found from `bench_folder`.
    pub fn open(
        engine: &mut Engine,
        bench_folder: &Path,
        state_folder: &Path,
    ) -> Result<Self, MemoryFileError> {
        Self::open_each(engine, bench_folder, state_folder, |named, default, memory| {
            MemoryFile::open(named.unwrap_or(default), memory)
        })
    }

    /// The same, but each file that the bench file names is only read. The run works on a copy in `run_folder`.
    pub fn open_copies(
        engine: &mut Engine,
        bench_folder: &Path,
        run_folder: &Path,
    ) -> Result<Self, MemoryFileError> {
        Self::open_each(engine, bench_folder, run_folder, |named, copy, memory| {
            if let Some(original) = named {
                copy_image(original, copy, memory)?;
            }
            MemoryFile::open(copy, memory)
        })
    }

    /// `open` gets the path that the bench file names, if it does, and the memory's path in `folder`.
    fn open_each(
        engine: &mut Engine,
        bench_folder: &Path,
        folder: &Path,
        open: impl Fn(Option<&Path>, &Path, &mut Memory) -> io::Result<MemoryFile>,
    ) -> Result<Self, MemoryFileError> {
        let layout = engine.layout().clone();
        let open = |(unit, memory): (UnitId, &mut Memory)| {
            let (unit, suffix) = (&layout.units[unit], memory.suffix);
            let named = unit.memory_file.as_ref().map(|file| bench_folder.join(format!("{file}{suffix}")));
            let default = folder.join(format!("{}.bin{suffix}", unit.name));
            open(named.as_deref(), &default, memory).map_err(|cause| MemoryFileError {
                unit: unit.name.clone(),
                path: named.unwrap_or(default),
                cause,
            })
        };
        Ok(Self(Arc::new(Mutex::new(kept(engine).map(open).collect::<Result<_, _>>()?))))
    }

    fn with<T>(&self, act: impl FnOnce(&mut Vec<MemoryFile>) -> T) -> T {
        act(&mut lock(&self.0))
    }

    pub fn is_empty(&self) -> bool {
        self.with(|files| files.is_empty())
    }

    pub fn write(&self, pages: &[Page]) {
        self.with(|files| write_pages(files, pages));
    }

    /// Once the loop has ended: writes whatever the files still lack.
    pub fn close(&self, engine: &mut Engine) {
        for (mut backing, (_, memory)) in self.with(std::mem::take).into_iter().zip(kept(engine)) {
            let (mut stored, mut outcome) = ([0; Memory::PAGE], Ok(()));
            for (index, page) in memory.bytes().chunks(Memory::PAGE).enumerate() {
                if backing.file.read_exact_at(&mut stored, backing.offset(index)).is_err() || stored != page {
                    outcome = outcome.and(backing.file.write_all_at(page, backing.offset(index)));
                }
            }
            backing.has_warned = false;
            backing.sync_or_warn(outcome);
        }
    }
}

/// An original that does not exist gives a blank memory, as it would if the run were to create it.
fn copy_image(original: &Path, copy: &Path, memory: &Memory) -> io::Result<()> {
    let mut contents = Vec::new();
    match original.canonicalize() {
        Err(error)
            if error.kind() == io::ErrorKind::NotFound
                && original.parent().is_none_or(|folder| Path::new(".").join(folder).is_dir()) => {}
        Err(error) => return Err(error),
        Ok(path) if !path.is_file() => return Err(io::Error::other("it is not a plain file")),
        Ok(path) if copy.canonicalize().is_ok_and(|copy| copy == path) => {
            return Err(io::Error::other("its copy would take its place; use another run folder"));
        }
        // One byte too many is enough for the copy to be refused as too large.
        Ok(path) => {
            _ = File::open(path)?
                .take((memory.header.len() + memory.size + 1) as u64)
                .read_to_end(&mut contents)?
        }
    }
    fs::write(copy, contents)
}

fn write_pages(files: &mut [MemoryFile], pages: &[Page]) {
    for pages in pages.chunk_by(|a, b| a.memory == b.memory) {
        if let Some(backing) = files.get_mut(pages[0].memory) {
            let written = pages
                .iter()
                .try_for_each(|page| backing.file.write_all_at(&page.bytes, backing.offset(page.index)));
            backing.sync_or_warn(written);
        }
    }
}

impl MemoryFile {
    /// A short file, such as a firmware image, is filled out with blanks.
    fn open(path: &Path, memory: &mut Memory) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        file.try_lock()
            .map_err(|_| io::Error::other("another unit or bench is using it; give each its own `file`"))?;
        let (header, mut stored) = (memory.header, Vec::new());
        (&file).take((header.len() + memory.size + 1) as u64).read_to_end(&mut stored)?;
        let contents = stored.strip_prefix(header).or(stored.is_empty().then_some(&[]));
        let contents = contents.ok_or_else(|| {
            io::Error::other("it is in another format, or for a buffer of another size; move it away, or upgrade flatbridge")
        })?;
        if contents.len() > memory.size {
            return Err(io::Error::other(format!(
                "it is larger than the unit's {} bytes; name another `file`",
                memory.size
            )));
        }
        // A new file starts with what the bench has put in the memory.
        if !stored.is_empty() {
            memory.load(contents);
        }
        let missing_header = header.get(stored.len()..).unwrap_or_default();
        file.write_all_at(
            &[missing_header, &memory.bytes()[contents.len()..]].concat(),
            stored.len() as u64,
        )?;
        Ok(Self { file, path: path.into(), header: header.len(), has_warned: false })
    }

    fn offset(&self, page: usize) -> u64 {
        (self.header + page * Memory::PAGE) as u64
    }

    fn sync_or_warn(&mut self, written: io::Result<()>) {
        if let Err(error) = written.and_then(|()| self.file.sync_data())
            && !std::mem::replace(&mut self.has_warned, true)
        {
            warn(&format!("warning: cannot write {}: {error}", self.path.display()));
        }
    }
}
