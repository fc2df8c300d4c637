//! PCI cards. Their registers are this project's own; docs/pci.md lists them.
//!
//! [`PciFunction`] has what they share: the configuration header, the interrupt and two DMA channels. A [`Card`]
//! adds one card's own registers and behaviour.

pub mod bus_controller;
pub mod memory;
pub mod serial;
pub mod timer;

use alloc::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::protocols::pci::{self, BAR_SIZE, Burst, MAX_BURST_LEN, Pci};
use crate::{BusKind, Context, Control, Link, Memory, Model, Setup, Signal, Snapshot, Timer, Wire};

const VENDOR_DEVICE_ID: u32 = 0x00;
const COMMAND: u32 = 0x04;
const CLASS: u32 = 0x08;
const BAR: u32 = 0x10;
const INTERRUPT_LINE: u32 = 0x3C;
const MEMORY_SPACE_ENABLE: u32 = 1 << 1;
const BUS_MASTER_ENABLE: u32 = 1 << 2;
const INTERRUPT_DISABLE: u32 = 1 << 10;
const INTERRUPT_STATUS: u32 = 1 << 19;
const INTERRUPT_PIN_A: u32 = 1 << 8;

const NAMES: [&str; 6] = ["CAUSES", "ENABLES", "IN_ADDRESS", "IN_LENGTH", "OUT_ADDRESS", "OUT_LENGTH"];
const CAUSES: u32 = 0x00;
const ENABLES: u32 = 0x04;
/// Each DMA channel has an address register, then a length register. Channel N sets bit N of `CAUSES` when done.
const CHANNELS: u32 = 0x08;
const TO_HOST: usize = 0;
const FROM_HOST: usize = 1;
const CARD_REGISTERS: u32 = 0x20;
const CARD_CAUSE: u32 = 1 << 2;

/// One kind of card. A method that returns `true` raises the card's interrupt.
#[expect(unused_variables, reason = "the defaults ignore their arguments")]
pub trait Card: Send + 'static {
    /// What a reset clears.
    type State: Default + Serialize + DeserializeOwned + Send;
    const DEVICE_ID: &str;
    const CLASS: u32;
    /// The names of the card's own registers, in order of address.
    const NAMES: &[&str];

    fn read(&mut self, state: &mut Self::State, cx: &mut Context, register: u32) -> u32;

    fn write(&mut self, state: &mut Self::State, cx: &mut Context, register: u32, value: u32);

    /// How many bytes DMA could move now: to the host, and from it.
    fn dma_available(&self, state: &Self::State) -> [usize; 2] {
        [0; 2]
    }

    fn dma_read(&mut self, state: &mut Self::State, data: &mut [u8]) {}

    fn dma_write(&mut self, state: &mut Self::State, cx: &mut Context, data: &[u8]) {}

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
struct DmaChannel {
    address: u32,
    remaining: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct CommonRegisters {
    command: u32,
    bar: u32,
    interrupt_line: u32,
    interrupt_causes: u32,
    interrupt_enables: u32,
    channels: [DmaChannel; 2],
}

pub struct PciFunction<C: Card> {
    card: C,
    ids: u32,
    interrupt: Signal<bool>,
    dma_request: Signal<bool>,
    state: (CommonRegisters, C::State),
}

impl<C: Card> PciFunction<C> {
    fn declare(unit: &mut Setup, card: impl FnOnce(&mut Setup) -> C) -> Self {
        let name_of = |address| match address % BAR_SIZE {
            offset @ ..CARD_REGISTERS => NAMES.get(offset as usize / 4).copied(),
            offset => C::NAMES.get((offset - CARD_REGISTERS) as usize / 4).copied(),
        };
        let link = unit.link("port", &[BusKind::Pci], |params, _| {
            (
                Arc::new(Pci(name_of)),
                Some(params.integer("address", "0", 0..=pci::SLOTS - 1, "Its slot") as u32),
            )
        });
        unit.electrical("0 s", "0 s", "1 W");
        unit.reports(&[]);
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

    fn read_config(&self, offset: u32) -> u32 {
        let common = &self.state.0;
        match offset {
            VENDOR_DEVICE_ID => self.ids,
            COMMAND => {
                common.command
                    | if common.interrupt_causes & common.interrupt_enables != 0 {
                        INTERRUPT_STATUS
                    } else {
                        0
                    }
            }
            CLASS => C::CLASS << 8 | 1,
            BAR => common.bar,
            INTERRUPT_LINE => INTERRUPT_PIN_A | common.interrupt_line,
            _ => 0,
        }
    }

    fn write_config(&mut self, offset: u32, value: u32) {
        let common = &mut self.state.0;
        match offset {
            COMMAND => common.command = value & (MEMORY_SPACE_ENABLE | BUS_MASTER_ENABLE | INTERRUPT_DISABLE),
            BAR => common.bar = value & !(BAR_SIZE - 1),
            INTERRUPT_LINE => common.interrupt_line = value & 0xFF,
            _ => {}
        }
    }

    /// Reads the register at a bus address, or writes it. `None` if this card does not decode it.
    fn access(&mut self, cx: &mut Context, address: u32, value: Option<u32>) -> Option<u32> {
        let (common, card_state) = &mut self.state;
        let is_decoded = common.command & MEMORY_SPACE_ENABLE != 0 && address.is_multiple_of(4);
        let offset = address.checked_sub(common.bar).filter(|&offset| offset < BAR_SIZE && is_decoded)?;
        let register = match (offset, value) {
            (CAUSES, _) => {
                common.interrupt_causes &= !value.unwrap_or(0);
                return Some(common.interrupt_causes);
            }
            (ENABLES, _) => &mut common.interrupt_enables,
            (CHANNELS..0x18, _) => {
                let channel = &mut common.channels[(offset - CHANNELS) as usize / 8];
                if offset.is_multiple_of(8) { &mut channel.address } else { &mut channel.remaining }
            }
            (..CARD_REGISTERS, _) => return Some(0),
            (_, None) => return Some(self.card.read(card_state, cx, offset)),
            (_, Some(value)) => {
                self.card.write(card_state, cx, offset, value);
                return None;
            }
        };
        *register = value.unwrap_or(*register);
        Some(*register)
    }

    /// A channel waits until a whole burst can move, or all that is left.
    fn burst(&self, channel: usize) -> Option<Burst> {
        let (common, card_state) = &self.state;
        let DmaChannel { address, remaining } = common.channels[channel];
        let length = MAX_BURST_LEN.min(remaining as usize);
        let is_ready = common.command & BUS_MASTER_ENABLE != 0
            && (1..=self.card.dma_available(card_state)[channel]).contains(&length);
        is_ready.then_some(Burst { is_to_host: channel == TO_HOST, length, address })
    }

    fn advance_channel(&mut self, index: usize, length: usize) {
        let common = &mut self.state.0;
        let channel = &mut common.channels[index];
        *channel = DmaChannel {
            address: channel.address.wrapping_add(length as u32),
            remaining: channel.remaining - length as u32,
        };
        common.interrupt_causes |= u32::from(channel.remaining == 0) << index;
    }

    fn publish(&mut self, cx: &mut Context, raises: bool) {
        let common = &mut self.state.0;
        common.interrupt_causes |= if raises { CARD_CAUSE } else { 0 };
        cx.set(
            self.interrupt,
            common.interrupt_causes & common.interrupt_enables != 0
                && common.command & INTERRUPT_DISABLE == 0,
        );
        cx.set(self.dma_request, self.burst(TO_HOST).or(self.burst(FROM_HOST)).is_some());
    }
}

impl<C: Card> Model for PciFunction<C> {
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
            (pci::CONFIG_READ, Some(offset), _) => result = Some(self.read_config(offset)),
            (pci::CONFIG_WRITE, Some(offset), Some(value)) => self.write_config(offset, value),
            (pci::READ, Some(address), _) => result = self.access(cx, address, None),
            (pci::WRITE, Some(address), value @ Some(_)) => _ = self.access(cx, address, value),
            (pci::DMA_FETCH, ..) if read.len() >= Burst::SIZE + MAX_BURST_LEN => {
                let burst = self.burst(TO_HOST).or(self.burst(FROM_HOST)).unwrap_or_default();
                read.fill(0);
                read[..Burst::SIZE].copy_from_slice(&burst.to_bytes());
                if burst.is_to_host {
                    self.card.dma_read(&mut self.state.1, &mut read[Burst::SIZE..][..burst.length]);
                    self.advance_channel(TO_HOST, burst.length);
                }
            }
            (pci::DMA_DELIVER, ..)
                if self.burst(FROM_HOST).is_some_and(|burst| burst.length == rest.len()) =>
            {
                self.card.dma_write(&mut self.state.1, cx, rest);
                self.advance_channel(FROM_HOST, rest.len());
            }
            _ => {}
        }
        for (byte, value) in read.iter_mut().zip(result.into_iter().flat_map(u32::to_le_bytes)) {
            *byte = value;
        }
        self.publish(cx, false);
    }

    fn timer(&mut self, cx: &mut Context, _: Timer) {
        let raises = self.card.timer(&mut self.state.1, cx, self.state.0.interrupt_causes & CARD_CAUSE != 0);
        self.publish(cx, raises);
    }

    fn overhear(&mut self, cx: &mut Context, control: Control, wire: Wire) {
        let raises = self.card.overhear(&mut self.state.1, cx, control, wire);
        self.publish(cx, raises);
    }
}
