//! A 1553 terminal that times the valves of cold-gas thrusters. Its subaddresses are this project's own.

use alloc::boxed::Box;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::protocols::mil1553::{Burst, Command, MAX_DATA_WORDS, Terminal, TerminalState, words};
use crate::quantity::PRESSURE;
use crate::{
    Bits, BusKind, Context, Fields, Frame, Input, Intent, Link, Model, Setup, Signal, Snapshot, Stored,
    Timer, Value, Vocabulary,
};

const VALVES: usize = 8;
/// The subaddress that arms or disarms on a receive command, and gives the state on a transmit command.
const CONTROL: u8 = 1;
const FIRE: u8 = 2;
const LOOP_BACK: u8 = 30;
const ARMING_KEY: u16 = 0xA55A;
const ARMED: u16 = 1 << 15;

pub struct PropulsionTerminal {
    address: u8,
    terminal: Terminal,
    tank: Input,
    timers: [Timer; VALVES],

    armed: Signal<bool>,
    valves: [Signal<bool>; VALVES],
    pressure: Signal,
    pulses: Signal<u32>,

    state: State,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    terminal: TerminalState,
    loop_back_words: [[u8; 2]; MAX_DATA_WORDS],
}

pub fn build(unit: &mut Setup) -> PropulsionTerminal {
    let address = unit.params.integer("address", "5", 0..=30, "Its terminal address") as u8;
    let (terminal, _) =
        Terminal::declare(unit, &[BusKind::Can, BusKind::Uart], address, Box::new(decode_data), vocabulary());
    unit.electrical("10 ms", "8 us", "1 W");
    unit.reports(&["armed", "pressure", "pulses", "vector", "service_request"]);
    let tank = unit.params.text("tank", "The tank whose pressure it reports");
    let model = PropulsionTerminal {
        address,
        terminal,
        tank: unit.optional_input("tank", tank.map(|tank| tank + ".pressure"), PRESSURE),
        timers: [(); VALVES].map(|()| unit.timer()),
        armed: unit.flag("armed", "Whether it takes orders to fire"),
        valves: core::array::from_fn(|valve| {
            unit.flag(&alloc::format!("valve{valve}"), "A line for a thruster's `valve`")
        }),
        pressure: unit.real("pressure", PRESSURE, "Of the tank"),
        pulses: unit.count("pulses", "Since it booted"),
        state: State::default(),
    };
    unit.settable(model.armed, 0.0..=1.0);
    model
}

fn vocabulary() -> Vocabulary {
    let mut known = Vocabulary::default();
    known.flags(&["armed"]).integers(&["valves", "pulses"]).reals(&["pressure"], PRESSURE);
    known
}

fn decode_data(command: Command, data: &[u8], fields: &mut Fields) {
    match (command.subaddress(), command.transmits(), data) {
        (CONTROL, false, key @ [_, _]) => fields.add("armed", Value::Flag(key == ARMING_KEY.to_be_bytes())),
        (CONTROL, true, &[state, valves, _, _, _, _, a, b]) => {
            fields.add("armed", Value::Flag(state & 0x80 != 0));
            fields.incidental("valves", Value::Code(valves.into()));
            fields.stored(
                "pressure",
                Stored::at(data, 16, Bits { width: 32, ..Bits::BYTE }, 1.0, 0.0),
                PRESSURE,
            );
            fields.add("pulses", Value::Integer(u16::from_be_bytes([a, b]).into()));
        }
        _ => fields.rest(data),
    }
}

impl PropulsionTerminal {
    /// Returns what it transmits, or `None` for an illegal command.
    fn execute(&mut self, cx: &mut Context, command: Command, data: &[u8]) -> Option<Frame> {
        let mut reply = Frame::new();
        match (command.subaddress(), command.transmits(), command.count()) {
            (CONTROL, false, 1) => {
                cx.set(self.armed, data == ARMING_KEY.to_be_bytes());
                self.adopt(cx);
            }
            (CONTROL, true, ..=4) => {
                let open = (0..VALVES)
                    .filter(|&valve| cx.get(self.valves[valve]))
                    .fold(0, |open, valve| open | 1 << valve);
                reply.put(&(open | if cx.reported(self.armed) { ARMED } else { 0 }).to_be_bytes());
                reply.put(&(libm::round(cx.reported(self.pressure)) as u32).to_be_bytes());
                reply.put(&(cx.reported(self.pulses) as u16).to_be_bytes());
            }
            (FIRE, false, ..=VALVES) if cx.get(self.armed) => {
                for (valve, milliseconds) in words(data).enumerate().filter(|pulse| pulse.1 > 0) {
                    cx.set(self.valves[valve], true);
                    cx.set(self.pulses, cx.get(self.pulses).wrapping_add(1));
                    cx.after(self.timers[valve], Duration::from_millis(milliseconds.into()));
                }
            }
            (LOOP_BACK, false, _) => {
                self.state.loop_back_words.as_flattened_mut()[..data.len()].copy_from_slice(data)
            }
            (LOOP_BACK, true, _) => _ = reply.put(self.state.loop_back_words.as_flattened()),
            _ => return None,
        }
        reply.truncate(2 * command.count());
        Some(reply)
    }
}

impl Model for PropulsionTerminal {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.step(cx, 0.0);
    }

    fn halt(&mut self, cx: &mut Context) {
        self.state = State::default();
        cx.set(self.pulses, 0);
        self.adopt(cx);
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        cx.set(self.pressure, cx.read(self.tank));
    }

    fn receive(&mut self, cx: &mut Context, _: Link, frame: &[u8]) {
        if let Some(transfer) = self.terminal.receive(&mut self.state.terminal, cx, frame) {
            let data = self.execute(cx, transfer.command, transfer.data);
            self.terminal.finish(&mut self.state.terminal, cx, transfer, data.as_deref());
        }
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        cx.set(self.valves[timer.0 - self.timers[0].0], false);
    }

    /// Disarming shuts every valve.
    fn adopt(&mut self, cx: &mut Context) {
        if !cx.get(self.armed) || !cx.is_running() {
            cx.set(self.armed, false);
            for valve in self.valves {
                cx.set(valve, false);
            }
        }
    }

    fn command_real(&self, cx: &mut Context, link: Link, intent: Intent) {
        let key = if intent == Intent::Match && cx.get(self.armed) { ARMING_KEY } else { 0 };
        cx.send(link, &Burst::write(0, [Command::new(self.address, false, CONTROL, 1).0, key]));
    }

    fn read_real(&self, cx: &mut Context, link: Link, _: Intent, _: bool) {
        cx.send(link, &Burst::write(0, [Command::new(self.address, true, CONTROL, 4).0]));
    }
}
