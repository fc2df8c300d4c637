//! The settings of a bench that lie outside its engine.

use std::path::PathBuf;

use flatbridge_engine::{LEAD, Layout, PerPort, PerUnit, PortId};
use flatbridge_models::{Bus, BusKind, Registry};
use flatbridge_record::{BenchSources, FaultTexts, RecordConfig, RunInfo, TestbedInfo};
use flatbridge_runtime::exec::{Manifest, PowerSignals};
use flatbridge_runtime::front_end::FrontEndConfig;
use flatbridge_runtime::mirror::MirrorConfig;
use flatbridge_runtime::ports::{Backing, Options, PortConfig, Radio, Transport};
use flatbridge_runtime::realtime::{Lockstep, Overrun, Scheduling};

use super::board::Board;
use super::testbed::TestbedConfig;
use super::unit::Parameters;
use crate::budget::Budget;
use crate::ground::GroundConfig;
use crate::web::WebConfig;

pub struct Settings {
    pub name: String,
    pub board: Board,
    pub ports: PerPort<PortConfig>,
    pub front_ends: Vec<FrontEndConfig>,
    pub shell: ShellPort,
    pub overrun: Overrun,
    pub scheduling: Scheduling,
    pub mirror: Option<MirrorConfig>,
    pub lockstep: Option<Lockstep>,
    /// Only while this is one board of several.
    pub testbed: Option<TestbedConfig>,
    /// What `exec` shows to a program.
    pub manifest: Manifest,
    pub flight_power: Option<PowerSignals>,
    /// The bench file's folder, where relative paths begin.
    pub folder: PathBuf,
    /// The faults that it starts with, as written, under their ids.
    pub faults: FaultTexts,
    pub budget: Budget,
    pub record: Option<RecordConfig>,
    pub ground: Option<GroundConfig>,
    pub web: Option<WebConfig>,
    /// Whether the signals' past is kept in memory, for the dashboard.
    pub keeps_history: bool,
    /// Whether units' modes and memories are kept in files.
    pub is_persistent: bool,
    /// Whether the run works on copies of the memory files that the bench names, and leaves those as they are.
    pub copies_memories: bool,
    /// Whether it is a replay's copy of a bench, behind whose real units there is no hardware.
    pub is_unplugged: bool,
    pub sources: BenchSources,
    pub registry: Registry,
    /// Twins have none.
    pub parameters: PerUnit<Parameters>,
}

impl Settings {
    pub fn is_follower(&self) -> bool {
        self.testbed.as_ref().is_some_and(|testbed| testbed.here != LEAD)
    }

    /// Whether a port leads to a real device, on this board or on another.
    pub fn is_real(&self, port: PortId) -> bool {
        self.ports[port].backing.device().is_some()
            || self.testbed.as_ref().is_some_and(|testbed| testbed.remote_real_ports.contains(&port))
    }

    /// The names of the ports that lead to real devices, if there are any.
    pub fn real_ports(&self) -> Option<String> {
        let real = self.ports.entries().filter(|&(port, _)| self.is_real(port));
        Some(real.map(|(_, port)| port.name.as_str()).collect::<Vec<_>>().join(", "))
            .filter(|names| !names.is_empty())
    }

    /// Each front end that carries a port, with its index.
    pub fn front_ends_in_use(&self) -> impl Iterator<Item = (usize, &FrontEndConfig)> {
        self.front_ends.iter().enumerate().filter(|&(index, _)| {
            self.ports
                .iter()
                .any(|port| matches!(port.backing, Backing::FrontEnd { front_end, .. } if front_end == index))
        })
    }

    /// Whether flight software on this machine is to run under `exec`.
    pub fn needs_exec(&self) -> bool {
        !self.manifest.devices.is_empty() || !self.manifest.files.is_empty() || self.flight_power.is_some()
    }

    pub fn run_info(&self) -> RunInfo {
        let testbed = self.testbed.as_ref().map(|it| TestbedInfo {
            session: it.session,
            board: it.boards[it.here].clone(),
            boards: it.boards.to_vec(),
        });
        RunInfo {
            bench: self.name.clone(),
            board: self.board.name.clone(),
            sources: self.sources.clone(),
            testbed,
        }
    }

    /// Whether the bench talks to real hardware, or to a host that is not in lockstep.
    pub fn needs_real_time(&self) -> bool {
        self.real_ports().is_some() || self.mirror.as_ref().is_some_and(|mirror| !mirror.is_in_lockstep)
    }

    /// Whether it uses a device or a network address that a second run could not share.
    pub fn is_exclusive(&self) -> bool {
        let has_address = |port: &PortConfig| match port.options {
            Options::Radio(Radio { listen, transport }) => {
                listen.port() != 0 || matches!(transport, Transport::Udp { peer: Some(_) })
            }
            _ => false,
        };
        self.real_ports().is_some()
            || self.shell.device.is_some()
            || self.mirror.is_some()
            || self.testbed.is_some()
            || self.ground.is_some()
            || self.ports.iter().any(has_address)
    }

    /// Whether every port towards the flight computer is real, so that no program on this machine could stand for it.
    pub fn is_flight_wired(&self, layout: &Layout) -> bool {
        let mut ports = layout
            .ports
            .entries()
            .filter(|port| {
                !port.1.faces_real_units && port.1.card.is_none() && port.1.bus.kind != BusKind::Radio
            })
            .peekable();
        ports.peek().is_some() && ports.all(|port| self.is_real(port.0))
    }

    /// Cuts the bench off from every device, peer and file, so that inspecting a replay cannot disturb real hardware.
    pub fn unplug(&mut self) {
        for port in self.ports.iter_mut().filter(|port| port.backing.device().is_some()) {
            port.backing = Backing::Virtual { paced: false };
        }
        for port in &mut self.ports {
            if let Options::Radio(radio) = &mut port.options {
                radio.unplug();
            }
        }
        (self.shell.device, self.mirror, self.lockstep, self.record, self.ground) = Default::default();
        self.scheduling = Scheduling { priority: 0, cpu: None, lock_memory: false, keep_awake: false };
        (self.is_persistent, self.is_unplugged, self.testbed) = (false, true, None);
    }
}

pub struct ShellPort {
    pub bus: Bus,
    pub connector: Option<String>,
    /// Without one the shell is on a virtual port.
    pub device: Option<String>,
}
