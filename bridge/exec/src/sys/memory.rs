//! The memory of a traced thread.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use bytemuck::Pod;
use rustix::io::{Errno, Result};
use rustix::process::Pid;

/// The smallest page on any of the architectures. A read that stays within one cannot fail halfway.
const PAGE: usize = 4096;

#[derive(Clone, Copy)]
pub struct Memory(pub Pid);

impl Memory {
    /// Fails with the kernel's own reason if this process may not read there.
    pub fn probe(self, address: usize) -> Result<()> {
        self.read_into(address, &mut [0]).map_err(|_| super::errno(std::io::Error::last_os_error()))
    }

    pub fn read_into(self, address: usize, buffer: &mut [u8]) -> Result<()> {
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = libc::iovec { iov_base: address as _, iov_len: buffer.len() };
        // SAFETY: the kernel writes only into `buffer`, and checks the other address itself.
        let moved = unsafe { libc::process_vm_readv(self.0.as_raw_pid(), &local, 1, &remote, 1, 0) };
        if moved == buffer.len() as isize { Ok(()) } else { Err(Errno::FAULT) }
    }

    pub fn write_bytes(self, address: usize, bytes: &[u8]) -> Result<()> {
        let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        let remote = libc::iovec { iov_base: address as _, iov_len: bytes.len() };
        // SAFETY: the kernel only reads `bytes`, and checks the other address itself.
        let moved = unsafe { libc::process_vm_writev(self.0.as_raw_pid(), &local, 1, &remote, 1, 0) };
        if moved == bytes.len() as isize { Ok(()) } else { Err(Errno::FAULT) }
    }

    pub fn read<T: Pod>(self, address: usize) -> Result<T> {
        let mut value = T::zeroed();
        self.read_into(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// The caller must have put a limit on `count`.
    pub fn read_array<T: Pod>(self, address: usize, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        self.read_into(address, bytemuck::cast_slice_mut(&mut values)).map(|()| values)
    }

    pub fn write<T: Pod>(self, address: usize, value: &T) -> Result<()> {
        self.write_bytes(address, bytemuck::bytes_of(value))
    }

    /// For a result that the caller need not ask for.
    pub fn write_if_wanted(self, address: usize, bytes: &[u8]) -> Result<()> {
        if address == 0 { Ok(()) } else { self.write_bytes(address, bytes) }
    }

    pub fn read_path(self, mut address: usize) -> Result<PathBuf> {
        let mut path = Vec::new();
        while path.len() < libc::PATH_MAX as usize {
            let piece: Vec<u8> = self.read_array(address, (PAGE - address % PAGE).min(256))?;
            path.extend(piece.iter().take_while(|&&byte| byte != 0));
            if piece.contains(&0) {
                return Ok(OsString::from_vec(path).into());
            }
            address += piece.len();
        }
        Err(Errno::NAMETOOLONG)
    }
}
