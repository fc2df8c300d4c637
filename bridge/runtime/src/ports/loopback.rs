//! A round trip between two real ports that are wired to each other, through the drivers that a bench uses.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use flatbridge_engine::{Layout, PerPort, PortId};
use flatbridge_models::{BusKind, CanFrame, Time, Wire};

use super::{Driver, Health, Inbox, Lost, PollSet, PortConfig, explain, open};
use crate::realtime::monotonic;

const MAX_TRIPS: usize = 1000;
const MAX_TEST_TIME: Duration = Duration::from_secs(3);
/// How long a probe may take, on top of its wire time.
const TIMEOUT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(1);
const PROBE: [u8; 8] = *b"loopback";
/// The CAN identifier of lowest priority, so that the probe yields to all other traffic.
const PROBE_ID: u32 = 0x1FFF_FFFF;

/// Why a loopback could not be set up, or did not complete.
#[derive(Debug, thiserror::Error)]
pub enum LoopbackError {
    #[error("this bench has no real UART or CAN port `{0}`")]
    NoSuchPort(String),
    #[error("a loopback needs two ports of one kind, with the same rate and framing")]
    Mismatched,
    #[error("cannot open port `{port}`: {}", explain(.cause))]
    Open { port: String, cause: io::Error },
    #[error(transparent)]
    Poll(io::Error),
    #[error("a port was lost: {0}")]
    Lost(Lost),
    #[error("what was sent did not arrive; check the wires both ways, and the ground")]
    TimedOut,
}

pub struct Loopback {
    ends: [(Box<dyn Driver>, Health); 2],
    /// The probe, if it goes on CAN.
    frame: Option<CanFrame>,
    /// The wire time of one round trip.
    pub wire_time: Duration,
    opened: Instant,
    poll_set: PollSet,
}

impl Loopback {
    pub fn open(
        ports: &PerPort<PortConfig>,
        layout: &Layout,
        names: [&str; 2],
    ) -> Result<Self, LoopbackError> {
        let is_fit = |&port: &PortId| {
            let config = &ports[port];
            config.backing.device().is_some() && matches!(config.bus.kind, BusKind::Uart | BusKind::Can)
        };
        let [near, far] = names.map(|name| {
            let port = ports.find(|port| port.name == name);
            port.filter(is_fit).ok_or_else(|| LoopbackError::NoSuchPort(name.into()))
        });
        let (near, far) = (near?, far?);
        let bus = ports[near].bus;
        if near == far || bus != ports[far].bus {
            return Err(LoopbackError::Mismatched);
        }
        let end = |port: PortId| match open(&ports[port], layout, port, Path::new(""), 0) {
            Ok(driver) => Ok((driver, Health::default())),
            Err(cause) => Err(LoopbackError::Open { port: ports[port].name.clone(), cause }),
        };
        let frame = CanFrame { id: PROBE_ID, extended: true, data: PROBE.into(), ..CanFrame::default() };
        let frame = (bus.kind == BusKind::Can).then_some(frame);
        let wire_time = 2 * bus.wire_time(probe(&frame));
        let poll_set = PollSet::new().map_err(LoopbackError::Poll)?;
        Ok(Self { ends: [end(near)?, end(far)?], frame, wire_time, opened: Instant::now(), poll_set })
    }

    pub fn round_trips(&mut self) -> Result<Vec<Duration>, LoopbackError> {
        let mut trips = Vec::with_capacity(MAX_TRIPS);
        while trips.is_empty() || (trips.len() < MAX_TRIPS && self.opened.elapsed() < MAX_TEST_TIME) {
            let began = Instant::now();
            for from in [0, 1] {
                if !self.cross(from).map_err(LoopbackError::Lost)? {
                    return Err(LoopbackError::TimedOut);
                }
            }
            trips.push(began.elapsed());
        }
        Ok(trips)
    }

    /// Sends the probe from one end, and returns whether it reached the other.
    fn cross(&mut self, from: usize) -> Result<bool, Lost> {
        let now = || Time::ZERO + self.opened.elapsed();
        let (mut inbox, mut received, deadline) =
            (Inbox::default(), Vec::new(), now() + self.wire_time + TIMEOUT);
        let (driver, health) = &mut self.ends[from];
        driver.transmit(probe(&self.frame), now(), health)?;
        while !received.ends_with(&PROBE) && now() < deadline {
            for end in &self.ends {
                end.0.register(true, &mut self.poll_set);
            }
            self.poll_set.sleep_until(monotonic() + POLL);
            for (end, (driver, health)) in self.ends.iter_mut().enumerate() {
                driver.service(Some(&mut inbox), now(), health)?;
                inbox.drain(|wire| {
                    if end != from && !received.ends_with(&PROBE) {
                        received.extend(wire.payload());
                    }
                });
            }
        }
        Ok(received.ends_with(&PROBE))
    }
}

fn probe(frame: &Option<CanFrame>) -> Wire<'_> {
    frame.as_ref().map_or(Wire::Bytes(&PROBE), Wire::Can)
}
