//! PCI boards. Their registers are this project's own; docs/pci.md lists them.
//!
//! [`Board`] has what they share: the configuration header, the interrupt and two DMA channels. A [`Card`] adds
//! what one of them is for.

pub mod bus_controller;
pub mod memory;
pub mod serial;
pub mod timer;

use alloc::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::protocols::pci::{self, Burst, LONGEST_BURST, Pci};
use crate::{BusKind, Context, Control, Link, Memory, Model, Setup, Signal, Snapshot, Timer, Wire};

/// Of the one memory window.
const WINDOW: u32 = 0x1000;

const IDS: u32 = 0x00;
const COMMAND: u32 = 0x04;
const CLASS: u32 = 0x08;
const BAR: u32 = 0x10;
const INTERRUPT_LINE: u32 = 0x3C;
const DECODES_MEMORY: u32 = 1 << 1;
const IS_BUS_MASTER: u32 = 1 << 2;
const INTERRUPT_DISABLED: u32 = 1 << 10;
const IS_INTERRUPTING: u32 = 1 << 19;
const PIN_A: u32 = 1 << 8;

const NAMES: [&str; 6] = ["CAUSES", "ENABLES", "IN_ADDRESS", "IN_LENGTH", "OUT_ADDRESS", "OUT_LENGTH"];
const CAUSES: u32 = 0x00;
const ENABLES: u32 = 0x04;
/// Each channel has an address and then a length, and the bit of its number among the causes.
const CHANNELS: u32 = 0x08;
const TO_HOST: usize = 0;
const FROM_HOST: usize = 1;
const OWN_REGISTERS: u32 = 0x20;
const OWN_CAUSE: u32 = 1 << 2;

/// A card's methods that return a `bool` say with it whether to raise its interrupt.
#[expect(unused_variables, reason = "the defaults ignore their arguments")]
pub trait Card: Send + 'static {
    /// What a reset clears.
    type State: Default + Serialize + DeserializeOwned + Send;
    const DEVICE_ID: &str;
    const CLASS: u32;
    /// Of its registers, in order.
    const NAMES: &[&str];

    fn read(&mut self, state: &mut Self::State, cx: &mut Context, register: u32) -> u32;

    fn write(&mut self, state: &mut Self::State, cx: &mut Context, register: u32, value: u32);

    /// How many bytes DMA could move now: to the host, and from it.
    fn readiness(&self, state: &Self::State) -> [usize; 2] {
        [0; 2]
    }

    fn give(&mut self, state: &mut Self::State, data: &mut [u8]) {}

    fn take(&mut self, state: &mut Self::State, cx: &mut Context, data: &[u8]) {}

    fn timer(&mut self, state: &mut Self::State, cx: &mut Context, was_raised: bool) -> bool {
        false
    }

    fn overhear(&mut self, state: &mut Self::State, cx: &mut Context, control: Control, wire: Wire) -> bool {
        false
    }

    fn memories(&mut self) -> &mut [Memory] {
        &mut []
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Channel {
    address: u32,
    left: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct Function {
    command: u32,
    bar: u32,
    line: u32,
    causes: u32,
    enables: u32,
    channels: [Channel; 2],
}

pub struct Board<C: Card> {
    card: C,
    ids: u32,
    interrupt: Signal<bool>,
    dma_request: Signal<bool>,
    state: (Function, C::State),
}

impl<C: Card> Board<C> {
    fn declare(unit: &mut Setup, card: impl FnOnce(&mut Setup) -> C) -> Self {
        let name_of = |address| match address % WINDOW {
            offset @ ..OWN_REGISTERS => NAMES.get(offset as usize / 4).copied(),
            offset => C::NAMES.get((offset - OWN_REGISTERS) as usize / 4).copied(),
        };
        let link = unit.link("port", &[BusKind::Pci], |params, _| {
            (
                Arc::new(Pci(name_of)),
                Some(params.integer("address", "0", 0..=pci::SLOTS - 1, "Its slot") as u32),
            )
        });
        unit.electrical("0 s", "0 s", "1 W");
        let vendor = unit.params.integer("vendor_id", "0xFB1D", 0..=0xFFFE, "In its configuration header");
        let device = unit.params.integer("device_id", C::DEVICE_ID, 0..=0xFFFF, "Likewise");
        let interrupt = unit.flag("interrupt", "Whether it asserts its interrupt");
        let dma_request = unit.flag("dma_request", "Whether it has data to move");
        unit.asks_for_service(link, [interrupt, dma_request]);
        Self {
            card: card(unit),
            ids: (device << 16 | vendor) as u32,
            interrupt,
            dma_request,
            state: Default::default(),
        }
    }

    fn configuration(&self, offset: u32) -> u32 {
        let function = &self.state.0;
        match offset {
            IDS => self.ids,
            COMMAND => {
                function.command | if function.causes & function.enables != 0 { IS_INTERRUPTING } else { 0 }
            }
            CLASS => C::CLASS << 8 | 1,
            BAR => function.bar,
            INTERRUPT_LINE => PIN_A | function.line,
            _ => 0,
        }
    }

    fn configure(&mut self, offset: u32, value: u32) {
        let function = &mut self.state.0;
        match offset {
            COMMAND => function.command = value & (DECODES_MEMORY | IS_BUS_MASTER | INTERRUPT_DISABLED),
            BAR => function.bar = value & !(WINDOW - 1),
            INTERRUPT_LINE => function.line = value & 0xFF,
            _ => {}
        }
    }

    /// Reads the register at a bus address, or writes it. `None` if this board does not decode it.
    fn access(&mut self, cx: &mut Context, address: u32, value: Option<u32>) -> Option<u32> {
        let (function, own) = &mut self.state;
        let is_decoded = function.command & DECODES_MEMORY != 0 && address.is_multiple_of(4);
        let offset = address.checked_sub(function.bar).filter(|&offset| offset < WINDOW && is_decoded)?;
        let register = match (offset, value) {
            (CAUSES, _) => {
                function.causes &= !value.unwrap_or(0);
                return Some(function.causes);
            }
            (ENABLES, _) => &mut function.enables,
            (CHANNELS..0x18, _) => {
                let channel = &mut function.channels[(offset - CHANNELS) as usize / 8];
                if offset.is_multiple_of(8) { &mut channel.address } else { &mut channel.left }
            }
            (..OWN_REGISTERS, _) => return Some(0),
            (_, None) => return Some(self.card.read(own, cx, offset)),
            (_, Some(value)) => {
                self.card.write(own, cx, offset, value);
                return None;
            }
        };
        *register = value.unwrap_or(*register);
        Some(*register)
    }

    /// A channel waits until a whole burst can move, or all that is left.
    fn burst(&self, channel: usize) -> Option<Burst> {
        let (function, own) = &self.state;
        let Channel { address, left } = function.channels[channel];
        let length = LONGEST_BURST.min(left as usize);
        let is_ready = function.command & IS_BUS_MASTER != 0
            && (1..=self.card.readiness(own)[channel]).contains(&length);
        is_ready.then_some(Burst { is_to_host: channel == TO_HOST, length, address })
    }

    fn moved(&mut self, index: usize, length: usize) {
        let function = &mut self.state.0;
        let channel = &mut function.channels[index];
        *channel = Channel {
            address: channel.address.wrapping_add(length as u32),
            left: channel.left - length as u32,
        };
        function.causes |= u32::from(channel.left == 0) << index;
    }

    fn publish(&mut self, cx: &mut Context, raises: bool) {
        let function = &mut self.state.0;
        function.causes |= if raises { OWN_CAUSE } else { 0 };
        cx.set(
            self.interrupt,
            function.causes & function.enables != 0 && function.command & INTERRUPT_DISABLED == 0,
        );
        cx.set(self.dma_request, self.burst(TO_HOST).or(self.burst(FROM_HOST)).is_some());
    }
}

impl<C: Card> Model for Board<C> {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn memories(&mut self) -> &mut [Memory] {
        self.card.memories()
    }

    fn halt(&mut self, cx: &mut Context) {
        self.state = Default::default();
        self.publish(cx, false);
    }

    fn transact(&mut self, cx: &mut Context, _: Link, written: &[u8], read: &mut [u8]) {
        let Some((&operation, rest)) = written.split_first() else { return };
        let mut result = None;
        match (operation, pci::word(rest), rest.get(4..).and_then(pci::word)) {
            (pci::CONFIG_READ, Some(offset), _) => result = Some(self.configuration(offset)),
            (pci::CONFIG_WRITE, Some(offset), Some(value)) => self.configure(offset, value),
            (pci::READ, Some(address), _) => result = self.access(cx, address, None),
            (pci::WRITE, Some(address), value @ Some(_)) => _ = self.access(cx, address, value),
            (pci::DMA_FETCH, ..) if read.len() >= Burst::SIZE + LONGEST_BURST => {
                let burst = self.burst(TO_HOST).or(self.burst(FROM_HOST)).unwrap_or_default();
                read.fill(0);
                read[..Burst::SIZE].copy_from_slice(&burst.to_bytes());
                if burst.is_to_host {
                    self.card.give(&mut self.state.1, &mut read[Burst::SIZE..][..burst.length]);
                    self.moved(TO_HOST, burst.length);
                }
            }
            (pci::DMA_GIVE, ..) if self.burst(FROM_HOST).is_some_and(|burst| burst.length == rest.len()) => {
                self.card.take(&mut self.state.1, cx, rest);
                self.moved(FROM_HOST, rest.len());
            }
            _ => {}
        }
        read.iter_mut()
            .zip(result.into_iter().flat_map(u32::to_le_bytes))
            .for_each(|(byte, value)| *byte = value);
        self.publish(cx, false);
    }

    fn timer(&mut self, cx: &mut Context, _: Timer) {
        let raises = self.card.timer(&mut self.state.1, cx, self.state.0.causes & OWN_CAUSE != 0);
        self.publish(cx, raises);
    }

    fn overhear(&mut self, cx: &mut Context, control: Control, wire: Wire) {
        let raises = self.card.overhear(&mut self.state.1, cx, control, wire);
        self.publish(cx, raises);
    }
}
