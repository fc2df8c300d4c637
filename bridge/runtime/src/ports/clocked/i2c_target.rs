//! I2C target mode, through the kernel's EEPROM backend.
//!
//! The kernel answers the controller from 256 bytes that it shares with us as a file. It tells of neither reads
//! nor writes, so a worker compares the file with what it last put there. The two threads take turns: the
//! worker reports the writes that it found, and gets back the image that results.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flatbridge_models::Time;

use super::Image;
use super::worker::{Worker, WorkerEndpoint};
use crate::ports::{Driver, Health, Inbox, Lost, PollSet, Units};

const SIZE: usize = 256;
/// The kernel's `I2C_OWN_SLAVE_ADDRESS` flag, which makes the adapter answer at an address.
const OWN_ADDRESS: u32 = 0x1000;
/// The lowest address that the kernel lets a target take. Devices all but never have it,
/// so answering there for a moment disturbs nobody.
const PROBE_ADDRESS: u32 = 0x08;
/// How long udev may take to give us the new file.
const PERMISSION_TIMEOUT: Duration = Duration::from_secs(2);

type Registers = [u8; SIZE];

/// One unit's registers as we left them, and as they are now.
struct Comparison {
    image: Image,
    before: Registers,
    after: Registers,
}

/// The ranges in which two sets of registers differ.
fn differences<'a>(
    old: &'a Registers,
    new: &'a Registers,
) -> impl Iterator<Item = std::ops::Range<usize>> + 'a {
    let mut from = 0;
    std::iter::from_fn(move || {
        let start = (from..SIZE).find(|&at| old[at] != new[at])?;
        from = (start..SIZE).find(|&at| old[at] == new[at]).unwrap_or(SIZE);
        Some(start..from)
    })
}

/// One address of one adapter. It is acknowledged for as long as the backend exists.
struct Backend {
    adapter: PathBuf,
    address: u32,
    file: Option<File>,
    contents: Registers,
}

impl Backend {
    fn new(node: &str, image: Image) -> io::Result<Self> {
        let node = fs::canonicalize(node).unwrap_or_else(|_| node.into());
        let adapter = Path::new("/sys/bus/i2c/devices").join(node.file_name().unwrap_or_default());
        adapter.metadata()?;
        Ok(Self { adapter, address: OWN_ADDRESS + image.address, file: None, contents: [0; SIZE] })
    }

    fn path(&self) -> PathBuf {
        let name = self.adapter.file_name().unwrap_or_default().to_string_lossy();
        self.adapter.join(format!("{}-{:04x}", name.trim_start_matches("i2c-"), self.address))
    }

    fn create(&mut self) -> io::Result<()> {
        self.remove()?;
        fs::write(self.adapter.join("new_device"), format!("slave-24c02 {:#x}", self.address))?;
        let (path, began) = (self.path().join("slave-eeprom"), Instant::now());
        let file = loop {
            match File::options().read(true).write(true).open(&path) {
                Err(_) if began.elapsed() < PERMISSION_TIMEOUT => {
                    std::thread::sleep(Duration::from_millis(10))
                }
                opened => break opened?,
            }
        };
        file.read_exact_at(&mut self.contents, 0)?;
        self.file = Some(file);
        Ok(())
    }

    fn remove(&mut self) -> io::Result<()> {
        self.file = None;
        if self.path().exists() {
            fs::write(self.adapter.join("delete_device"), format!("{:#x}", self.address))
        } else {
            Ok(())
        }
    }

    /// Writes only what the model changed, so that a write by the controller since the last look survives.
    fn publish(&mut self, image: Option<Registers>) -> io::Result<()> {
        let Some(image) = image else { return if self.file.is_some() { self.remove() } else { Ok(()) } };
        if self.file.is_none() {
            self.create()?;
        }
        if let Some(file) = &self.file {
            for range in differences(&self.contents, &image) {
                file.write_all_at(&image[range.clone()], range.start as u64)?;
            }
        }
        self.contents = image;
        Ok(())
    }

    fn compare(&mut self, image: Image) -> io::Result<Comparison> {
        let before = self.contents;
        if let Some(file) = &self.file {
            file.read_exact_at(&mut self.contents, 0)?;
        }
        Ok(Comparison { image, before, after: self.contents })
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.remove().ok();
    }
}

/// Removes the backends that a killed bridge left, which would otherwise go on answering.
pub fn remove_backends(node: &str, images: &[Image]) -> io::Result<()> {
    images.iter().try_for_each(|&image| Backend::new(node, image)?.remove())
}

pub struct I2cTarget(Worker<Option<Registers>, Comparison>);

impl I2cTarget {
    pub fn open(node: &str, images: Vec<Image>, poll: Duration, priority: u8) -> io::Result<Self> {
        let mut backends =
            images.iter().map(|&image| Backend::new(node, image)).collect::<io::Result<Vec<_>>>()?;
        // Find out now whether the kernel can do this, and not when a unit is first switched on.
        backends.iter_mut().try_for_each(Backend::remove)?;
        Backend::new(node, Image { address: PROBE_ADDRESS, length: 0 })?.create().map_err(
            |error| match error.kind() {
                io::ErrorKind::NotFound => io::Error::other(
                    "the adapter has no target mode, or the kernel no CONFIG_I2C_SLAVE_EEPROM",
                ),
                _ => error,
            },
        )?;
        let work = move |endpoint: &mut WorkerEndpoint<Option<Registers>, Comparison>| loop {
            for (backend, &image) in backends.iter_mut().zip(&images) {
                endpoint.respond(backend.compare(image)?);
                let Some(registers) = endpoint.next_command() else { return Ok(()) };
                backend.publish(registers)?;
            }
            std::thread::park_timeout(poll);
        };
        Worker::spawn("i2c-target", priority, work).map(Self)
    }
}

impl Driver for I2cTarget {
    fn register(&self, _: bool, poll_set: &mut PollSet) {
        self.0.register(poll_set);
    }

    fn service(&mut self, _: Option<&mut Inbox>, _: Time, _: &mut Health) -> Result<(), Lost> {
        self.0.acknowledge()
    }

    fn serve(&mut self, units: &mut dyn Units, _: Time, _: &mut Health) -> Result<(), Lost> {
        let Some(Comparison { image, before, after }) = self.0.next_response() else { return Ok(()) };
        for range in differences(&before, &after) {
            let write: heapless::Vec<u8, { 1 + SIZE }> =
                [range.start as u8].into_iter().chain(after[range].iter().copied()).collect();
            units.transact(image.address, &write, &mut []);
        }
        let mut registers = [0; SIZE];
        let is_present = units.image(image.address, &mut registers[..image.length]);
        self.0.send(is_present.then_some(registers));
        units.report_armed(is_present);
        Ok(())
    }
}
