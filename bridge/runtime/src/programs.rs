//! The sockets of the programs that play units. Another thread starts and ends their processes.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use flatbridge_engine::{Engine, Layout, Output, UnitId};
use flatbridge_models::program::MAX_ANSWER_LEN;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::ports::{PollSet, Watched};

pub const MAX_PROGRAMS: usize = 64;

/// What talking to one program takes. It is made off the real-time thread, and goes back there to be freed.
pub struct Connection {
    pub socket: Watched<OwnedFd>,
    packet: Vec<u8>,
}

impl Connection {
    pub fn new(socket: OwnedFd, max_call_len: usize) -> Box<Self> {
        Box::new(Self {
            socket: Watched::new(socket),
            packet: vec![u8::MAX; max_call_len.max(MAX_ANSWER_LEN + 1)],
        })
    }
}

struct InFlight {
    /// Nobody, once a restore has replaced the engine that asked.
    caller: Option<UnitId>,
    serial: [u8; 4],
    since: Instant,
}

/// One process serves a unit and its twin, since each call carries its caller's state.
pub struct Program {
    pub unit: UnitId,
    twin: Option<UnitId>,
    pub connection: Option<Box<Connection>>,
    in_flight: Option<InFlight>,
    is_twins_turn: bool,
}

/// Why a program can no longer be used.
pub type Loss = &'static str;

impl Program {
    pub fn all(layout: &Layout) -> Vec<Self> {
        let units =
            layout.units.entries().filter(|(_, unit)| unit.program.is_some() && unit.twin_of.is_none());
        let program = |(unit, plan): (UnitId, &flatbridge_engine::UnitLayout)| {
            let twin = plan.real.as_ref().map(|real| real.twin);
            Self { unit, twin, connection: None, in_flight: None, is_twins_turn: false }
        };
        units.map(program).collect()
    }

    /// Returns the former connection. A call that was out on it is made again.
    pub fn replace(
        &mut self,
        next: Option<Box<Connection>>,
        poll_set: &mut PollSet,
    ) -> Option<Box<Connection>> {
        poll_set.unregister(|poll_set| self.register(poll_set));
        self.in_flight = None;
        std::mem::replace(&mut self.connection, next)
    }

    pub fn register(&self, poll_set: &mut PollSet) {
        if let Some(connection) = &self.connection {
            poll_set.add(&connection.socket, true, false);
        }
    }

    pub fn forget_caller(&mut self) {
        if let Some(call) = &mut self.in_flight {
            call.caller = None;
        }
    }

    fn callers(&self) -> impl DoubleEndedIterator<Item = UnitId> + use<> {
        [self.unit].into_iter().chain(self.twin)
    }

    pub fn is_in_call(&self) -> bool {
        self.in_flight.is_some()
    }

    pub fn has_work(&self, engine: &Engine) -> bool {
        self.is_in_call() || self.callers().any(|unit| engine.has_call(unit))
    }

    /// Sends the next call, if there is one and the program is free.
    pub fn call(&mut self, engine: &mut Engine) -> Result<(), Loss> {
        let mut waiting = self.callers().filter(|&unit| engine.has_call(unit));
        let next = if self.is_twins_turn { waiting.next_back() } else { waiting.next() };
        let Some(caller) = next.filter(|_| !self.is_in_call()) else { return Ok(()) };
        let Connection { socket, packet } =
            &mut **self.connection.as_mut().ok_or("its program is not running")?;
        engine.write_call(caller, packet);
        let serial = packet.first_chunk().copied().unwrap_or_default();
        self.in_flight = Some(InFlight { caller: Some(caller), serial, since: Instant::now() });
        self.is_twins_turn = caller == self.unit;
        send(socket, packet, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
            .map(drop)
            .map_err(|_| "its program has ended")
    }

    /// Gives the engine the program's answer. Returns whether one had come.
    pub fn receive(&mut self, engine: &mut Engine, out: &mut dyn Output) -> Result<bool, Loss> {
        let Some(Connection { socket, packet }) = self.connection.as_deref_mut() else { return Ok(false) };
        packet.clear();
        match recv(socket, rustix::buffer::spare_capacity(packet), RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
            Err(_) | Ok((0, _)) => return Err("its program has ended"),
            Ok((_, length)) if length > MAX_ANSWER_LEN => return Err("its answer is over 16384 bytes"),
            Ok(_) => {}
        }
        let call = self.in_flight.take_if(|call| packet.starts_with(&call.serial));
        if let Some(caller) = call.ok_or("its program has answered a call that was not made")?.caller {
            engine.take_answer(caller, packet, out);
        }
        Ok(true)
    }

    /// How much longer the call that is out may take.
    pub fn time_left(&self, layout: &Layout) -> Result<Duration, Loss> {
        let timeout = layout.units[self.unit].program.as_ref().map_or(Duration::ZERO, |it| it.timeout);
        let taken = self.in_flight.as_ref().map_or(Duration::ZERO, |call| call.since.elapsed());
        timeout.checked_sub(taken).ok_or("its program has not answered within `model_timeout`")
    }

    /// Tells the engine that the unit is dead, and its twin too if that is in use.
    pub fn fail(&self, cause: Loss, engine: &mut Engine, out: &mut dyn Output) {
        for unit in self.callers() {
            if unit == self.unit || engine.has_call(unit) {
                engine.lose_program(unit, cause, out);
            }
        }
    }
}
