//! What `stat` and `statx` say of a node.

use std::path::Path;

use super::Tree;
use super::nodes::Node;
use crate::sys;

/// sysfs gives this as the size of every file.
const PAGE: u64 = 4096;
/// The minor number of the file system that our nodes seem to be on. Linux counts those from zero.
const FILE_SYSTEM: u32 = 0xFB_000;

pub struct Status {
    inode: u64,
    mode: u32,
    size: u64,
    device: [u32; 2],
}

impl Tree {
    pub(super) fn inode_of(&self, path: &Path) -> u64 {
        self.nodes.keys().take_while(|&other| other <= path).count() as u64
    }

    pub(super) fn status(&self, path: &Path) -> Status {
        let node = &self.nodes[path];
        let (size, device) = match node {
            Node::Device { major, minor, .. } => (0, [*major, *minor]),
            Node::Text(_) => (PAGE, [0, 0]),
            Node::Folder { .. } | Node::Link(_) => (0, [0, 0]),
        };
        Status { inode: self.inode_of(path), mode: node.mode(), size, device }
    }
}

impl Status {
    pub fn stat(&self) -> Vec<u8> {
        sys::stat_bytes(|stat| {
            (stat.st_dev, stat.st_rdev) =
                (libc::makedev(0, FILE_SYSTEM), libc::makedev(self.device[0], self.device[1]));
            (stat.st_ino, stat.st_mode, stat.st_nlink) = (self.inode, self.mode, 1);
            (stat.st_size, stat.st_blksize) = (self.size as _, PAGE as _);
        })
    }

    /// `struct statx` is the same on every architecture. These are its 64 words.
    pub fn statx(&self) -> Vec<u8> {
        let mut words = [0u32; 64];
        (words[0], words[1], words[4], words[7]) = (libc::STATX_BASIC_STATS, PAGE as u32, 1, self.mode);
        (words[8], words[10]) = (self.inode as u32, self.size as u32);
        (words[32], words[33], words[35]) = (self.device[0], self.device[1], FILE_SYSTEM);
        bytemuck::bytes_of(&words).into()
    }
}
