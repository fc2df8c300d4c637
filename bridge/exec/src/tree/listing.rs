//! Reading a folder: one of ours, or a real one to which we add entries.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::io::{Errno, Result};

use super::Tree;
use super::nodes::Node;
use crate::call::{Call, Outcome, Sequel, Watch};
use crate::descriptors::{Descriptors, Inode, Kind, Target};

impl Tree {
    pub fn list(&mut self, call: &Call, descriptors: &Descriptors) -> Result<Outcome> {
        match &call.target {
            &Target::Ours(Kind::Folder, inode) => {
                let (folder, given) =
                    descriptors.path(inode).zip(self.folders.get(&inode)).ok_or(Errno::BADF)?;
                let dots = [".", ".."].map(|name| (OsStr::new(name), folder.as_path()));
                let (length, given) =
                    self.write_entries(call, dots.into_iter().chain(self.children(folder)), given.1)?;
                self.folders.entry(inode).and_modify(|folder| folder.1 = given);
                Ok(Outcome::Return(length))
            }
            Target::Path(folder) if matches!(self.nodes.get(folder), Some(Node::Folder { .. })) => {
                Ok(Outcome::Watch(Watch { sequel: Sequel::Listing(folder.clone()), ..Watch::default() }))
            }
            _ => Ok(Outcome::Pass),
        }
    }

    /// The kernel has listed `length` bytes of a real folder. Once it has no more, ours follow.
    pub fn extend_listing(&mut self, call: &Call, folder: &Path, length: usize) -> Result<usize> {
        let key = (call.process, call.integer(0));
        if length > 0 {
            self.extensions.remove(&key);
            return Ok(length);
        }
        let added = self.children(folder).filter(|(_, path)| path.symlink_metadata().is_err());
        let (length, given) =
            self.write_entries(call, added, self.extensions.get(&key).copied().unwrap_or(0))?;
        self.extensions.insert(key, given);
        Ok(length)
    }

    pub fn seek(&mut self, call: &Call, inode: Inode) -> Result<Outcome> {
        let (_, given) = self.folders.get_mut(&inode).ok_or(Errno::BADF)?;
        if call.integer(2) == libc::SEEK_SET {
            *given = call.arguments[1];
        }
        Ok(Outcome::Return(*given))
    }

    fn children(&self, folder: &Path) -> impl Iterator<Item = (&OsStr, &Path)> {
        let inside = self.nodes.keys().filter(move |path| path.parent() == Some(folder));
        inside.filter_map(|path| Some((path.file_name()?, path.as_path())))
    }

    /// Writes as many `linux_dirent64` as fit, after the first `given`. Returns their length, and the new count.
    fn write_entries<'a>(
        &self,
        call: &Call,
        entries: impl Iterator<Item = (&'a OsStr, &'a Path)>,
        mut given: usize,
    ) -> Result<(usize, usize)> {
        const HEADER: usize = 19;
        let mut bytes = Vec::new();
        for (name, path) in entries.skip(given) {
            let end = bytes.len() + (HEADER + name.len() + 1).next_multiple_of(8);
            match end > call.integer(2) as usize {
                true if bytes.is_empty() => return Err(Errno::INVAL),
                true => break,
                false => given += 1,
            }
            let (length, kind) = ((end - bytes.len()) as u16, (self.nodes[path].mode() >> 12) as u8);
            let (inode, next) = (self.inode_of(path).to_ne_bytes(), (given as u64).to_ne_bytes());
            bytes.extend([&inode[..], &next, &length.to_ne_bytes(), &[kind], name.as_bytes()].concat());
            bytes.resize(end, 0);
        }
        call.memory.write_bytes(call.arguments[1], &bytes).map(|()| (bytes.len(), given))
    }
}
