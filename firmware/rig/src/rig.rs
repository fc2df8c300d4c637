//! The chip, the cable and the bridge on one clock.

use flatbridge_link::pins::{I2C_SDA, SPI_MOSI, SPI_SELECTS};

use crate::cable::Cable;
use crate::{Bridge, Chip, MS, Pin, Terminal, US, Waveform};

/// What the bridge sends unasked is noticed this much later at most.
const TURN: u64 = 250 * US;

pub struct Rig {
    pub chip: Chip,
    pub bridge: Bridge,
    pub waveform: Waveform,
    /// While this is set the bridge gets no turn, as if it were stopped.
    pub is_bridge_stalled: bool,
    terminal: Option<Terminal>,
    to_chip: Cable,
    to_bridge: Cable,
}

impl Rig {
    /// Starts a bench whose front end is `pico`, with the link's delay each way, and waits until its units have booted.
    pub fn start(bench: &str, delay: u64) -> Self {
        let (folder, mut chip) = (tempfile::tempdir().unwrap(), Chip::boot());
        for pin in I2C_SDA.into_iter().flat_map(|sda| [sda, sda + 1]).chain(SPI_SELECTS).chain([SPI_MOSI + 1])
        {
            chip.set(pin, Pin::PulledUp);
        }
        let terminal = Some(Terminal::plug_in(&folder.path().join("pico")));
        let bridge = Bridge::start(folder, &Self::with_front_end(bench), "linux");
        let (to_chip, to_bridge, waveform) =
            (Cable::new(delay, 1), Cable::new(delay, 2), Waveform::default());
        let mut rig = Self { chip, bridge, waveform, is_bridge_stalled: false, terminal, to_chip, to_bridge };
        rig.wait(50 * MS);
        rig
    }

    /// The same bench with virtual ports.
    pub fn desk(bench: &str) -> Bridge {
        Bridge::start(tempfile::tempdir().unwrap(), &Self::with_front_end(bench), "virtual")
    }

    fn with_front_end(bench: &str) -> String {
        format!("{bench}\n[front_ends.pico]\ndevice = \"PICO\"")
    }

    pub fn now(&self) -> u64 {
        self.chip.now()
    }

    pub fn set_link(&mut self, delay: u64, spoil_rate: f64) {
        for cable in [&mut self.to_chip, &mut self.to_bridge] {
            (cable.delay, cable.spoil_rate) = (delay, spoil_rate);
        }
    }

    /// Takes the cable out, while the chip keeps its power.
    pub fn unplug(&mut self) {
        std::fs::remove_file(self.bridge.folder.path().join("pico")).unwrap();
        self.terminal = None;
    }

    pub fn plug_in(&mut self) {
        self.terminal = Some(Terminal::plug_in(&self.bridge.folder.path().join("pico")));
    }

    /// Ends the bridge as a user would. The chip goes on.
    pub fn stop_bridge(&mut self) {
        self.bridge.stop();
        self.is_bridge_stalled = true;
        let last_words = self.terminal.as_ref().map(Terminal::read).unwrap_or_default();
        self.to_chip.send(&last_words, self.chip.now());
    }

    pub fn set(&mut self, pin: u8, state: Pin) {
        self.chip.set(pin, state);
        self.waveform.note(self.chip.now(), self.chip.levels);
    }

    pub fn wait(&mut self, span: u64) {
        self.wait_until(span, |_| false);
    }

    /// Returns whether `holds` came true within `span`. It is asked whenever a pin changes.
    pub fn wait_until(&mut self, span: u64, holds: impl Fn(&Chip) -> bool) -> bool {
        let end = self.now() + span;
        while !holds(&self.chip) {
            if self.now() >= end {
                return false;
            }
            let turn = match self.is_bridge_stalled {
                true => u64::MAX,
                false => self.to_bridge.next_arrival().min(self.bridge.now + TURN),
            };
            self.chip.run(end.min(turn).min(self.to_chip.next_arrival().max(self.now() + 1)));
            let now = self.now();
            self.waveform.note(now, self.chip.levels);
            self.to_bridge.send(&self.chip.take(), now);
            self.to_chip.deliver(now, |packet| self.chip.give(packet));
            if turn <= now {
                self.take_turn(now);
            }
        }
        true
    }

    fn take_turn(&mut self, now: u64) {
        let mut arrived = Vec::new();
        self.to_bridge.deliver(now, |packet| {
            arrived.extend(packet);
            true
        });
        self.bridge.run_to(now);
        let Some(terminal) = &self.terminal else { return };
        if !arrived.is_empty() {
            terminal.write(&arrived);
            self.bridge.run_to(now);
        }
        self.to_chip.send(&terminal.read(), now);
    }

    /// Waits until the bridge has heard of all that has happened, and the chip has its reply.
    pub fn settle(&mut self) {
        self.wait(2 * self.to_chip.delay + MS);
    }
}
