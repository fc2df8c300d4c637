//! A line of the GPIO character device.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use flatbridge_engine::Drive;
use flatbridge_models::Time;
use gpiocdev::line::{EdgeDetection, EdgeKind, Value};
use gpiocdev::{Chip, Request};
use gpiocdev_uapi::v2::{self, LineConfig, LineFlags, LineValues};
use rustix::io::Errno;

use crate::ports::{Bias, Driver, Edge, FRAME_BUDGET, Health, Inbox, Line, Lost, PollSet, Watched};

/// Finds a line by its name or as `CHIP:OFFSET`, where `CHIP` is a name or a label.
pub fn find_line(device: &str) -> io::Result<(PathBuf, u32)> {
    let numbered = device
        .rsplit_once(':')
        .and_then(|(chip, offset)| Some((chip.trim_start_matches("/dev/"), offset.parse().ok()?)));
    let mut refusal = None;
    for path in gpiocdev::chip::chips().unwrap_or_default() {
        let Ok(chip) = Chip::from_path(&path) else {
            refusal = File::open(&path).err();
            continue;
        };
        let offset = match numbered {
            Some((name, offset)) => chip
                .info()
                .ok()
                .filter(|info| [&info.name, &info.label].contains(&&name.into()) && offset < info.num_lines)
                .map(|_| offset),
            None => chip.find_line_info(device).map(|line| line.offset),
        };
        if let Some(offset) = offset {
            return Ok((path, offset));
        }
    }
    Err(refusal.unwrap_or_else(|| io::Error::new(io::ErrorKind::NotFound, "no GPIO chip has this line")))
}

pub struct RealLine {
    request: Request,
    /// The request's descriptor, for the uAPI layer: gpiocdev itself allocates to change a line's direction.
    file: Watched<File>,
    line: Line,
    /// The last drive applied, or `None` until the engine first drives the line.
    driven: Option<Drive>,
    /// The last edge's sequence number, or `None` until the initial level has been read.
    last_sequence: Option<u32>,
}

fn lost(error: gpiocdev_uapi::Error) -> Lost {
    if let gpiocdev_uapi::Error::Os(errno) = error { Errno::from_raw_os_error(errno.0) } else { Errno::IO }
}

impl RealLine {
    /// Requests the line. An output starts in its safe state.
    pub fn open(device: &str, line: &Line) -> io::Result<Self> {
        let (chip, offset) = find_line(device)?;
        let request = request(&chip, offset, line).map_err(|error| {
            match Chip::from_path(&chip).and_then(|chip| chip.line_info(offset)) {
                Ok(info) if info.used => io::Error::new(
                    io::ErrorKind::ResourceBusy,
                    format!("it is in use by `{}`", info.consumer),
                ),
                _ => io::Error::other(error),
            }
        })?;
        let file = Watched::new(File::from(request.as_fd().try_clone_to_owned()?));
        rustix::io::ioctl_fionbio(&file, true)?;
        let opened = Self { request, file, line: line.clone(), driven: None, last_sequence: None };
        if line.is_output {
            opened.make_safe()?;
        }
        Ok(opened)
    }

    fn configure(&self, drive: Drive, bias: Bias) -> Result<(), Lost> {
        let mut config = LineConfig::default();
        config.flags.set(LineFlags::ACTIVE_LOW, self.line.active_low);
        config.flags |= match bias {
            Bias::None => LineFlags::BIAS_DISABLED,
            Bias::PullUp => LineFlags::BIAS_PULL_UP,
            Bias::PullDown => LineFlags::BIAS_PULL_DOWN,
        };
        if drive == Drive::Released {
            config.flags |= LineFlags::INPUT;
        } else {
            config.flags |= LineFlags::OUTPUT;
            config.flags.set(LineFlags::OPEN_DRAIN, self.line.open_drain);
            config.add_values(&LineValues { bits: (drive == Drive::Active).into(), mask: 1 });
        }
        v2::set_line_config(&self.file, config).map_err(lost)
    }

    /// Drives the safe level, and pulls towards it too, since most kernels stop driving a line once it is closed.
    fn make_safe(&self) -> Result<(), Lost> {
        let pull = match self.line.safe {
            Drive::Released => self.line.bias,
            level if (level == Drive::Active) != self.line.active_low => Bias::PullUp,
            _ => Bias::PullDown,
        };
        self.configure(self.line.safe, pull)
    }

    fn read_level(&self, inbox: &mut Inbox) -> Result<(), Lost> {
        let mut values = LineValues { bits: 0, mask: 1 };
        v2::get_line_values(&self.file, &mut values).map_err(lost)?;
        inbox.edges.push(Edge { is_active: values.bits == 1, stamp: None }).ok();
        Ok(())
    }
}

fn request(chip: &Path, offset: u32, line: &Line) -> gpiocdev::Result<Request> {
    let mut builder = Request::builder();
    builder.on_chip(chip).with_consumer("flatbridge").with_line(offset);
    if line.active_low {
        builder.as_active_low();
    }
    match line.safe {
        _ if !line.is_output => builder
            .as_input()
            .with_edge_detection(EdgeDetection::BothEdges)
            .with_kernel_event_buffer_size(256),
        Drive::Released => builder.as_input(),
        level => builder.as_output(if level == Drive::Active { Value::Active } else { Value::Inactive }),
    };
    if line.open_drain && line.safe != Drive::Released {
        builder.with_drive(gpiocdev::line::Drive::OpenDrain);
    }
    match line.bias {
        Bias::None => &mut builder,
        Bias::PullUp => builder.with_bias(gpiocdev::line::Bias::PullUp),
        Bias::PullDown => builder.with_bias(gpiocdev::line::Bias::PullDown),
    }
    .request()
}

impl Driver for RealLine {
    fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        poll_set.add(&self.file, wants_input && !self.line.is_output, false);
    }

    fn service(&mut self, inbox: Option<&mut Inbox>, _: Time, health: &mut Health) -> Result<(), Lost> {
        let Some(inbox) = inbox.filter(|_| !self.line.is_output) else { return Ok(()) };
        let Some(last_sequence) = &mut self.last_sequence else {
            self.last_sequence = Some(0);
            return self.read_level(inbox);
        };
        const WORDS: usize = size_of::<v2::LineEdgeEvent>() / 8;
        let mut buffer = [0; WORDS * FRAME_BUDGET];
        let words = match v2::read_event(&self.file, &mut buffer).map_err(lost) {
            Err(Errno::AGAIN | Errno::INTR) => 0,
            result => result?,
        };
        for event in
            buffer[..words].chunks_exact(WORDS).filter_map(|raw| self.request.edge_event_from_slice(raw).ok())
        {
            // A gap in the sequence numbers counts the edges that the kernel dropped.
            health.errors += u64::from(
                event.seqno.wrapping_sub(std::mem::replace(last_sequence, event.seqno)).wrapping_sub(1),
            );
            inbox
                .edges
                .push(Edge { is_active: event.kind == EdgeKind::Rising, stamp: Some(event.timestamp_ns) })
                .ok();
        }
        Ok(())
    }

    fn drive(&mut self, drive: Drive, _: Time, _: &mut Health) -> Result<(), Lost> {
        match (self.driven.replace(drive), drive) {
            (None | Some(Drive::Released), _) | (_, Drive::Released) => self.configure(drive, self.line.bias),
            _ => v2::set_line_values(
                &self.file,
                &LineValues { bits: (drive == Drive::Active).into(), mask: 1 },
            )
            .map_err(lost),
        }
    }
}

impl Drop for RealLine {
    fn drop(&mut self) {
        if self.line.is_output {
            self.make_safe().ok();
        }
    }
}
