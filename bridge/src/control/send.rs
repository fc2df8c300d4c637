//! `send`: bytes for one of a unit's buffers.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use flatbridge_engine::{Command, Layout, Parcel, Stopped, UnitId};
use flatbridge_models::BufferSpec;
use flatbridge_models::suggest::advice;
use serde::Serialize;
use tokio::sync::Mutex;

use super::words::Words;
use super::{Link, Report, ShellError};

/// The most that one `send` brings, however large the buffer is.
const MAX_SEND_LEN: usize = 4 << 20;

/// Whether a client may have the bench read a file for it. It could read the bytes back from the unit, so this is
/// only for a client that could open the file itself.
#[derive(Clone, Debug)]
pub enum FileAccess {
    Denied,
    /// Relative paths begin at this folder.
    From(PathBuf),
}

#[derive(Debug, PartialEq)]
pub enum Content {
    Bytes(Vec<u8>),
    File(String),
}

impl Content {
    /// Takes all remaining words. `None` if there are none.
    pub fn read(words: &mut Words) -> Result<Option<Self>, ShellError> {
        Ok(match words.0.first() {
            None => None,
            Some(first) if first.starts_with('@') => {
                let path = std::mem::take(&mut words.0).join(" ").split_off(1);
                (!path.is_empty()).then_some(Self::File(path))
            }
            Some(_) => Some(words.bytes()?).filter(|bytes| !bytes.is_empty()).map(Self::Bytes),
        })
    }
}

/// A buffer of the bench.
pub struct Destination<'a> {
    /// `UNIT.BUFFER`.
    pub name: String,
    unit: UnitId,
    spec: &'a BufferSpec,
}

impl<'a> Destination<'a> {
    pub fn all(layout: &'a Layout) -> impl Iterator<Item = Self> {
        layout.units.entries().filter(|(_, unit)| unit.twin_of.is_none()).flat_map(|(id, unit)| {
            let name = |spec: &BufferSpec| format!("{}.{}", unit.name, spec.name);
            unit.buffers.iter().map(move |spec| Self { name: name(spec), unit: id, spec })
        })
    }

    /// Finds the buffer, and refuses bytes that could never fit in it.
    pub fn find(layout: &'a Layout, name: &str, content: &Content) -> Result<Self, ShellError> {
        let Some(found) = Self::all(layout).find(|known| known.name.eq_ignore_ascii_case(name)) else {
            let names: Vec<_> = Self::all(layout).map(|known| known.name).collect();
            let fix = match names.is_empty() {
                true => "no unit of this bench has one".into(),
                false => advice(name, names.iter().map(String::as_str)),
            };
            return Err(ShellError::failed(format!("there is no buffer `{name}`; {fix}")));
        };
        if let Content::Bytes(bytes) = content {
            found.check_length(bytes.len() as u64)?;
        }
        Ok(found)
    }

    fn limit(&self) -> u64 {
        self.spec.capacity.min(MAX_SEND_LEN) as u64
    }

    fn check_length(&self, length: u64) -> Result<(), ShellError> {
        let (name, limit) = (&self.name, self.limit());
        match length {
            0 => Err(ShellError::failed("that file is empty; send at least one byte")),
            _ if length <= limit => Ok(()),
            _ => Err(ShellError::failed(format!(
                "that is {length} bytes, and {name} takes at most {limit} at once; send less"
            ))),
        }
    }

    pub async fn bytes(&self, content: &Content, access: &FileAccess) -> Result<Vec<u8>, ShellError> {
        match content {
            Content::Bytes(bytes) => Ok(bytes.clone()),
            Content::File(path) => self.read_file(path, access).await,
        }
    }

    async fn read_file(&self, written: &str, access: &FileAccess) -> Result<Vec<u8>, ShellError> {
        let FileAccess::From(folder) = access else {
            return Err(ShellError::failed(
                "only a scenario, or the bench's own user on the control socket, may send a file; write the bytes in hex",
            ));
        };
        let (path, limit) = (folder.join(written), self.limit());
        let shown = path.display().to_string();
        let read = tokio::task::spawn_blocking(move || read_start(&path, limit + 1)).await;
        let (bytes, size) = read
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| ShellError::failed(format!("cannot read {shown}: {error}")))?;
        self.check_length(size.max(bytes.len() as u64)).map(|()| bytes)
    }
}

/// Up to `length` bytes of a file, and its size.
fn read_start(path: &Path, length: u64) -> io::Result<(Vec<u8>, u64)> {
    // Opening a pipe could block for ever, and opening a serial port would disturb it.
    let metadata = path.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(length).read_to_end(&mut bytes)?;
    Ok((bytes, metadata.len()))
}

#[derive(Serialize)]
pub struct SendReport {
    buffer: String,
    bytes: usize,
    /// What kept a packet from the radio.
    #[serde(skip_serializing_if = "Option::is_none")]
    stopped: Option<&'static str>,
}

fn describe(stopped: Stopped) -> &'static str {
    match stopped {
        Stopped::Cut => "the radio's air port is cut",
        Stopped::Hung => "the radio is hung",
        Stopped::FrameFault => "a fault has dropped the packet",
    }
}

impl Report for SendReport {
    fn text(&self) -> String {
        let bytes = format!("{} byte{}", self.bytes, if self.bytes == 1 { "" } else { "s" });
        match self.stopped {
            None => format!("sent {bytes} to {}", self.buffer),
            Some(why) => format!("{bytes} did not reach {}: {why}", self.buffer),
        }
    }
}

pub struct Sender {
    layout: Arc<Layout>,
    link: Link,
    /// Held through each `send`, so that the pieces of two never mix.
    turn: Mutex<()>,
}

impl Sender {
    pub fn new(layout: Arc<Layout>, link: Link) -> Self {
        Self { layout, link, turn: Mutex::new(()) }
    }

    pub async fn send(
        &self,
        buffer: &str,
        content: Content,
        access: &FileAccess,
    ) -> Result<SendReport, ShellError> {
        let destination = Destination::find(&self.layout, buffer, &content)?;
        let bytes = destination.bytes(&content, access).await?;
        let _turn = self.turn.lock().await;
        let mut stopped = None;
        for parcel in Parcel::split(destination.unit, &destination.spec.name, &bytes) {
            let taken = parcel.offset;
            let result = self.link.execute(Command::Send(parcel)).await.map_err(|error| match taken {
                0 => error,
                _ => {
                    ShellError::failed(format!("{error}; it took the first {taken} of {} bytes", bytes.len()))
                }
            })?;
            stopped = Stopped::from_result(result).map(describe);
        }
        Ok(SendReport { buffer: destination.name, bytes: bytes.len(), stopped })
    }
}
