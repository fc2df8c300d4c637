//! The run folder: a bench's lock, control socket and virtual ports.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use flatbridge_files::text::shell_word;

const LOCK: &str = "flatbridge.lock";
const SOCKET: &str = "control.sock";
pub const LOCKSTEP_SOCKET: &str = "lockstep.sock";
pub const EXEC_SOCKET: &str = "exec.sock";
const BENCH_COPY: &str = "flatbridge.running";
pub const PORTS: &str = "ports";
/// Where the systemd units keep their run folders.
const SERVICE_ROOT: &str = "/run/flatbridge";

/// A run folder that this process holds. The kernel frees the lock however the process ends.
pub struct RunFolder {
    pub path: PathBuf,
    lock: File,
    discovery_link: Option<PathBuf>,
}

impl RunFolder {
    /// The folder for a bench that was given none.
    pub fn default_path(bench_name: &str) -> io::Result<PathBuf> {
        let plain =
            bench_name.chars().take(48).map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' });
        Ok(user_root()?.join(plain.collect::<String>()))
    }

    pub fn claim(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        fs::create_dir_all(path.join(PORTS))?;
        let mut lock = File::options().read(true).append(true).create(true).open(path.join(LOCK))?;
        if lock.try_lock().is_err() {
            let mut holder = String::new();
            lock.take(16).read_to_string(&mut holder).ok();
            let cause = format!(
                "it is in use by process {}; stop that bench, or choose another --dir",
                holder.trim()
            );
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, cause));
        }
        lock.set_len(0)?;
        writeln!(lock, "{}", std::process::id())?;

        let mut folder = Self { path, lock, discovery_link: None };
        folder.sweep();
        // A link in the user's root folder lets `ctl` find this bench without `--dir`.
        folder.discovery_link =
            user_root().ok().map(|root| root.join(format!(".running-{}", std::process::id())));
        if let Some(discovery_link) = &folder.discovery_link {
            fs::remove_file(discovery_link).ok();
            symlink(&folder.path, discovery_link).ok();
        }
        Ok(folder)
    }

    pub fn ports(&self) -> PathBuf {
        self.path.join(PORTS)
    }

    /// The folder for files that outlive a run. Under systemd it is the service's state folder, which survives a
    /// reboot.
    pub fn state(&self) -> PathBuf {
        Self::state_of(&self.path)
    }

    pub fn state_of(folder: &Path) -> PathBuf {
        std::env::var_os("STATE_DIRECTORY").map_or_else(|| folder.into(), PathBuf::from)
    }

    /// Keeps the bench file as it is now, for `safe` to go by if this process is killed.
    pub fn keep_bench(&self, text: &str) -> io::Result<()> {
        fs::write(self.path.join(BENCH_COPY), text)
    }

    pub fn kept_bench(folder: &Path) -> Option<String> {
        fs::read_to_string(folder.join(BENCH_COPY)).ok()
    }

    pub fn listen(&self) -> io::Result<UnixListener> {
        listen(&self.path.join(SOCKET))
    }

    /// Removes the sockets and pseudo-terminal links that a run leaves, and nothing that a user put there.
    fn sweep(&self) {
        let ports = fs::read_dir(self.ports()).into_iter().flatten().flatten().map(|entry| entry.path());
        for path in ports.chain([SOCKET, LOCKSTEP_SOCKET, EXEC_SOCKET].map(|name| self.path.join(name))) {
            let is_socket = path.symlink_metadata().is_ok_and(|metadata| metadata.file_type().is_socket());
            if is_socket
                || is_address_file(&path)
                || path.read_link().is_ok_and(|target| target.starts_with("/dev/pts"))
            {
                fs::remove_file(path).ok();
            }
        }
    }
}

/// Whether `path` is the file in which a radio port tells its address.
fn is_address_file(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() < 100)
        && fs::read_to_string(path).is_ok_and(|text| text.starts_with("udp ") || text.starts_with("kiss "))
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        self.sweep();
        if let Some(link) = &self.discovery_link {
            fs::remove_file(link).ok();
        }
        fs::remove_file(self.path.join(BENCH_COPY)).ok();
        self.lock.set_len(0).ok();
    }
}

/// Calls `act` with a short path to `socket`, through /proc, since a socket's address holds only about 100 bytes.
fn by_short_path<T>(socket: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let folder = File::open(Path::new(".").join(socket).parent().unwrap_or(socket))?;
    act(&Path::new("/proc/self/fd")
        .join(folder.as_raw_fd().to_string())
        .join(socket.file_name().unwrap_or_default()))
}

/// Listens, without blocking, for the owner and the owner's group.
pub fn listen(socket: &Path) -> io::Result<UnixListener> {
    let listener = by_short_path(socket, |path| UnixListener::bind(path))?;
    fs::set_permissions(socket, fs::Permissions::from_mode(0o660))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

pub fn connect_socket(socket: &Path) -> io::Result<UnixStream> {
    by_short_path(socket, |path| UnixStream::connect(path))
}

fn connect_to(folder: &Path) -> io::Result<UnixStream> {
    connect_socket(&folder.join(SOCKET))
}

/// Why no bench could be reached.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no bench is running in {}", .0.display())]
    NotRunningIn(PathBuf),
    #[error("cannot reach the bench in {}: {cause}", .folder.display())]
    Unreachable { folder: PathBuf, cause: io::Error },
    #[error("no bench is running; start one with `flatbridge run`, or give --dir")]
    NoneRunning,
    #[error("several benches are running; choose one:{}", dir_options(.0))]
    SeveralRunning(Vec<PathBuf>),
}

fn dir_options(folders: &[PathBuf]) -> String {
    folders.iter().map(|folder| format!("\n  --dir {}", shell_word(&folder.to_string_lossy()))).collect()
}

/// Connects to the bench in `folder`, or else to the only one that is running. Returns its folder too.
pub fn connect(folder: Option<&Path>) -> Result<(UnixStream, PathBuf), ConnectError> {
    if let Some(folder) = folder {
        return connect_to(folder).map(|stream| (stream, folder.into())).map_err(|cause| {
            match cause.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                    ConnectError::NotRunningIn(folder.into())
                }
                _ => ConnectError::Unreachable { folder: folder.into(), cause },
            }
        });
    }
    let roots = user_root().into_iter().chain([SERVICE_ROOT.into()]);
    let entries = roots.filter_map(|root| fs::read_dir(root).ok()).flatten().flatten();
    let mut folders: Vec<PathBuf> = entries.filter_map(|entry| entry.path().canonicalize().ok()).collect();
    folders.sort();
    folders.dedup();
    let mut live: Vec<_> =
        folders.into_iter().filter_map(|folder| Some((connect_to(&folder).ok()?, folder))).collect();
    if live.len() > 1 {
        return Err(ConnectError::SeveralRunning(live.into_iter().map(|(_, folder)| folder).collect()));
    }
    live.pop().ok_or(ConnectError::NoneRunning)
}

/// This user's own folder for run folders, and for links to those elsewhere.
fn user_root() -> io::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let is_ours = |path: &PathBuf| {
        path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir() && metadata.uid() == user)
    };
    let root = match std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(is_ours) {
        Some(runtime) => runtime.join("flatbridge"),
        None => std::env::temp_dir().join(format!("flatbridge-{user}")),
    };
    DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
    if !is_ours(&root) {
        return Err(io::Error::other(format!("{} belongs to another user; give --dir", root.display())));
    }
    Ok(root)
}
