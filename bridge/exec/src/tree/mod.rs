//! The paths that the program sees on top of the real ones: devices, files of signals, and what sysfs says of them.

mod listing;
mod nodes;
mod status;
mod texts;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::io::{Errno, Result};
use rustix::process::Pid;

pub use nodes::DeviceNode;

use crate::bench::Bench;
use crate::call::{Call, DONE, Outcome};
use crate::descriptors::{Descriptors, End, Inode, Kind, Target};
use crate::notes::unsupported;
use crate::syscalls::PathCall;
use nodes::Node;
use texts::Text;

pub struct Tree {
    nodes: BTreeMap<PathBuf, Node>,
    /// The last part of each of those paths. Most of the program's paths are told from ours by that alone.
    names: HashSet<OsString>,
    texts: Vec<(PathBuf, Text)>,
    /// Each open folder of ours, with the number of entries that have been read.
    folders: HashMap<Inode, (End, usize)>,
    /// The same number for a real folder, by the process and its descriptor.
    extensions: HashMap<(Pid, i32), usize>,
}

pub enum Found {
    Done(Outcome),
    /// A device is to be opened, with these flags.
    Device(PathBuf, DeviceNode, i32),
}

impl Tree {
    /// Follows our own links, but not the real ones.
    fn normalize(&self, path: &Path, follows_last_link: bool) -> PathBuf {
        let (mut normal, mut parts) = (PathBuf::from("/"), path.components().peekable());
        while let Some(part) = parts.next() {
            match part {
                Component::Normal(name) => normal.push(name),
                Component::ParentDir => drop(normal.pop()),
                _ => {}
            }
            if let Some(Node::Link(target)) = self.nodes.get(&normal)
                && (follows_last_link || parts.peek().is_some())
            {
                normal = target.clone();
            }
        }
        normal
    }

    /// The whole path that a call names, if it may be one of ours.
    fn locate(&self, call: &Call, follows: bool, descriptors: &Descriptors) -> Option<PathBuf> {
        let path = match call.arguments[1] {
            0 => PathBuf::new(),
            address => call.memory.read_path(address).ok()?,
        };
        let base = match &call.target {
            _ if path.is_absolute() => PathBuf::new(),
            &Target::Ours(kind, inode) if kind == Kind::Folder || path.as_os_str().is_empty() => {
                return Some(self.normalize(&descriptors.path(inode)?.join(path), follows));
            }
            &Target::Text(index) if path.as_os_str().is_empty() => {
                return Some(self.texts.get(index)?.0.clone());
            }
            _ if !self.names.contains(path.file_name()?) => return None,
            Target::Path(folder) => folder.clone(),
            _ => std::fs::read_link(format!("/proc/{}/cwd", call.thread)).ok()?,
        };
        path.file_name()
            .is_none_or(|name| self.names.contains(name))
            .then(|| self.normalize(&base.join(path), follows))
    }

    pub fn serve(
        &mut self,
        call: &Call,
        which: PathCall,
        descriptors: &mut Descriptors,
        bench: &mut Bench,
    ) -> Result<Found> {
        let flags = match which {
            PathCall::Open | PathCall::Statx => call.integer(2),
            PathCall::OpenHow => call.memory.read(call.arguments[2])?,
            _ => call.integer(3),
        };
        let follows = match which {
            PathCall::Open | PathCall::OpenHow => flags & libc::O_NOFOLLOW == 0,
            PathCall::ReadLink | PathCall::GetAttribute => false,
            _ => flags & libc::AT_SYMLINK_NOFOLLOW == 0,
        };
        let Some(path) = self.locate(call, follows, descriptors) else {
            return Ok(Found::Done(Outcome::Pass));
        };
        let is_from_our_folder = matches!(call.target, Target::Ours(Kind::Folder, _));
        let node = match self.nodes.get(&path) {
            None if is_from_our_folder && !path.exists() => return Err(Errno::NOENT),
            None => return Ok(Found::Done(Outcome::Pass)),
            // The kernel can answer for a real folder, if the way to it does not lead through one of ours.
            Some(Node::Folder { is_real: true })
                if !is_from_our_folder && !self.is_reached_through_ours(call) =>
            {
                return Ok(Found::Done(Outcome::Pass));
            }
            Some(node) => node,
        };
        let outcome = match (which, node) {
            (PathCall::Open | PathCall::OpenHow, _) => {
                return self.open(call, path, flags, descriptors, bench);
            }
            (PathCall::Stat, _) => {
                call.memory.write_bytes(call.arguments[2], &self.status(&path).stat()).and(DONE)
            }
            (PathCall::Statx, _) => {
                call.memory.write_bytes(call.arguments[4], &self.status(&path).statx()).and(DONE)
            }
            (PathCall::Access, _) if call.integer(2) as u32 & !(node.mode() & 7) == 0 => DONE,
            (PathCall::Access, _) => Err(Errno::ACCESS),
            (PathCall::ReadLink, Node::Link(target)) => {
                let target = target.as_os_str().as_bytes();
                let target = &target[..target.len().min(call.integer(3).max(0) as usize)];
                call.memory.write_bytes(call.arguments[2], target).map(|()| Outcome::Return(target.len()))
            }
            (PathCall::ReadLink, _) => Err(Errno::INVAL),
            (PathCall::GetAttribute, _) => Err(Errno::NODATA),
        };
        outcome.map(Found::Done)
    }

    fn is_reached_through_ours(&self, call: &Call) -> bool {
        let is_ours =
            |part: &Path| self.nodes.get(part).is_some_and(|node| *node != Node::Folder { is_real: true });
        call.memory.read_path(call.arguments[1]).is_ok_and(|path| path.ancestors().any(is_ours))
    }

    fn open(
        &mut self,
        call: &Call,
        path: PathBuf,
        flags: i32,
        descriptors: &mut Descriptors,
        bench: &mut Bench,
    ) -> Result<Found> {
        let (is_written, must_be_new) =
            (flags & libc::O_ACCMODE != libc::O_RDONLY, libc::O_CREAT | libc::O_EXCL);
        let number = match self.nodes[&path] {
            _ if flags & must_be_new == must_be_new => Err(Errno::EXIST),
            Node::Link(_) => Err(Errno::LOOP),
            Node::Folder { .. } if is_written => Err(Errno::ISDIR),
            Node::Folder { .. } => {
                descriptors.create(call, Kind::Folder, flags, Some(path)).map(|(end, number)| {
                    self.folders.insert(end.inode, (end, 0));
                    number
                })
            }
            _ if flags & libc::O_DIRECTORY != 0 => Err(Errno::NOTDIR),
            Node::Device { node, .. } => return Ok(Found::Device(path, node, flags)),
            Node::Text(_) if is_written => {
                unsupported(&format!("writing to {}", path.display()), Errno::ACCESS)
            }
            Node::Text(index) => self.open_text(call, index, flags, bench),
        };
        number.map(|number| Found::Done(Outcome::Return(number)))
    }

    pub fn close(&mut self, inode: Inode) {
        self.folders.remove(&inode);
    }
}
