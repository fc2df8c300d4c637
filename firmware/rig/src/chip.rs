//! An emulated Pico, and the wires on its pins.

use flatbridge_link::image::{FLASH_START, MAILBOX_ADDRESS, RING_LEN, uf2_page};
use rp2040_emu::{Config, Emulator, EmulatorBuilder};

use crate::US;

const NS_PER_CYCLE: u64 = 5;
const PINS: usize = 23;
const PIO_INTERRUPTS: u8 = 7;
const SRAM: u32 = 0x2000_0000;
const TIMER_ALARMS: u32 = 0x4005_4010;
const TIMER_ARMED: u32 = 0x4005_4020;
const INWARD: u32 = MAILBOX_ADDRESS - SRAM;
const OUTWARD: u32 = INWARD + 8 + RING_LEN as u32;
const IDLE_PASSES: u32 = OUTWARD + 8 + RING_LEN as u32;
/// What the firmware polls the time for can be this much later than on a chip.
const MAX_SKIP: u64 = 200 * US;

/// What the outside does to a pin.
#[derive(Clone, Copy, PartialEq)]
pub enum Pin {
    Floating,
    PulledUp,
    Low,
}

/// How the firmware has set the pins up, with a bit for each.
#[derive(Default)]
struct Pads {
    controls: [u32; PINS],
    sio: u32,
    pio: [u32; 2],
    inputs: u32,
    pulled_up: u32,
    /// Outputs whose level is overridden, and those of them that are then high.
    forced: [u32; 2],
}

pub struct Chip {
    emulator: Emulator,
    /// The emulator's cycle at time 0.
    origin: i64,
    pads: Pads,
    pulled_up: u32,
    pulled_low: u32,
    jumpers: Vec<u32>,
    /// The levels on their way to the chip's logic, oldest first.
    inputs: [u32; 3],
    /// The cycle at which each core's instruction ends.
    busy_until: [u64; 2],
    /// The pins that the chip drives, and those that are high.
    pub driven: u32,
    pub levels: u32,
    /// The count of idle passes when the firmware last had anything new.
    disturbed_at: u32,
}

impl Chip {
    /// A chip that has just booted.
    pub fn boot() -> Self {
        let path = std::env::var("FLATBRIDGE_FIRMWARE").expect("FLATBRIDGE_FIRMWARE names the UF2 file");
        let mut flash = Vec::new();
        for block in std::fs::read(path).unwrap().as_chunks_mut().0 {
            let (address, page) = uf2_page(block).unwrap();
            flash.resize((address - FLASH_START) as usize, 0xFF);
            flash.extend(&*page);
        }
        let emulator = EmulatorBuilder::new(Config::default()).step_quantum(1).flash(flash).build().unwrap();
        let (pads, jumpers, inputs, busy_until) = Default::default();
        let mut chip = Self {
            emulator,
            origin: 0,
            pads,
            pulled_up: 0,
            pulled_low: 0,
            jumpers,
            inputs,
            busy_until,
            driven: 0,
            levels: 0,
            disturbed_at: 0,
        };
        chip.start(0);
        chip
    }

    /// Resets it. The boot takes none of the rig's time.
    pub fn reset(&mut self) {
        self.start(self.now());
    }

    fn start(&mut self, now: u64) {
        self.emulator.reset();
        self.emulator.direct_boot_from_flash(0x100);
        self.emulator.bus.memory.sram_write32(IDLE_PASSES, 0);
        while self.word(IDLE_PASSES) == 0 {
            self.emulator.step().unwrap();
            self.pads = Pads::of(&self.emulator);
            self.settle();
            let pc = self.emulator.cores[0].regs.pc();
            assert!(self.emulator.cycles() < 2_000_000, "the firmware does not boot, and is at {pc:#X}");
            assert_eq!(self.driven, 0, "the firmware drives a pin as it boots");
        }
        assert_eq!(u64::from(self.emulator.bus.sys_clk_hz()) * NS_PER_CYCLE, 1_000_000_000);
        (self.origin, self.disturbed_at) = (self.emulator.cycles() as i64 - (now / NS_PER_CYCLE) as i64, 0);
        self.busy_until = [0; 2];
    }

    pub fn now(&self) -> u64 {
        (self.emulator.cycles() as i64 - self.origin) as u64 * NS_PER_CYCLE
    }

    /// Sends the processor to an address where there is no memory.
    pub fn crash(&mut self) {
        self.emulator.cores[0].regs.set_pc(0x7000_0000);
    }

    /// Traps the main loop in a branch to itself. Interrupts go on.
    pub fn hang(&mut self) {
        const SPARE_RAM: u32 = 0x2004_1000;
        while self.emulator.cores[0].regs.in_handler_mode() {
            self.step();
        }
        self.emulator.poke(SPARE_RAM, 0xE7FE_E7FE);
        self.emulator.cores[0].regs.set_pc(SPARE_RAM);
    }

    pub fn set(&mut self, pin: u8, state: Pin) {
        let others = !(1 << pin);
        self.pulled_up = self.pulled_up & others | u32::from(state == Pin::PulledUp) << pin;
        self.pulled_low = self.pulled_low & others | u32::from(state == Pin::Low) << pin;
        self.settle();
    }

    pub fn join(&mut self, one: u8, other: u8) {
        self.jumpers.push(1 << one | 1 << other);
    }

    pub fn is_high(&self, pin: u8) -> bool {
        self.levels >> pin & 1 == 1
    }

    fn word(&self, offset: u32) -> u32 {
        self.emulator.bus.memory.sram_read32(offset)
    }

    fn waiting_in(&self, ring: u32) -> u32 {
        self.word(ring).wrapping_sub(self.word(ring + 4))
    }

    /// Hands the firmware a packet. Returns false if it has no room yet.
    pub fn give(&mut self, packet: &[u8]) -> bool {
        let (fits, start) = (self.waiting_in(INWARD) as usize + packet.len() <= RING_LEN, self.word(INWARD));
        if fits {
            let memory = &mut self.emulator.bus.memory;
            for (place, &byte) in (start..).zip(packet) {
                memory.sram_write8(INWARD + 8 + place % RING_LEN as u32, byte);
            }
            memory.sram_write32(INWARD, start + packet.len() as u32);
            self.disturbed_at = self.word(IDLE_PASSES);
        }
        fits
    }

    /// What the firmware has sent.
    pub fn take(&mut self) -> Vec<u8> {
        let (places, memory) = (self.word(OUTWARD + 4)..self.word(OUTWARD), &mut self.emulator.bus.memory);
        memory.sram_write32(OUTWARD + 4, places.end);
        places.map(|place| memory.sram_read8(OUTWARD + 8 + place % RING_LEN as u32)).collect()
    }

    /// Runs until `time`, or until a pin changes or the firmware sends something.
    pub fn run(&mut self, time: u64) {
        let pins = (self.levels, self.driven);
        while self.now() < time && (self.levels, self.driven) == pins && self.waiting_in(OUTWARD) == 0 {
            self.step();
            // After a whole pass with nothing to do, only time can give the firmware more.
            if self.word(IDLE_PASSES).wrapping_sub(self.disturbed_at) >= 2 {
                self.skip(time);
            }
        }
    }

    /// Moves the clock on with no emulation, up to just before `time` or the next alarm.
    fn skip(&mut self, time: u64) {
        let cycles = self.emulator.cycles();
        let (armed, microsecond) =
            (self.emulator.mmio_read32(TIMER_ARMED), (cycles * NS_PER_CYCLE / US) as u32);
        let alarms = (0..4).filter(|alarm| armed >> alarm & 1 == 1);
        let ahead =
            alarms.map(|alarm| self.emulator.mmio_read32(TIMER_ALARMS + 4 * alarm).wrapping_sub(microsecond));
        let span = ahead
            .fold(MAX_SKIP, |span, ahead| span.min(u64::from(ahead) * US))
            .min(time.saturating_sub(self.now()));
        self.emulator.clock.cycles += span.saturating_sub(US) / NS_PER_CYCLE;
        self.run_timer();
        self.disturbed_at = self.word(IDLE_PASSES);
    }

    /// One cycle. The emulator's own `step` runs an instruction on each core and then waits for the slower, and its PIO
    /// blocks see the pins only between those. That is too coarse for SPI.
    fn step(&mut self) {
        let cycle = self.emulator.cycles();
        if cycle.is_multiple_of(US / NS_PER_CYCLE) {
            self.run_timer();
            self.pads = Pads::of(&self.emulator);
        }
        let Emulator { cores, bus, clock, .. } = &mut self.emulator;
        // An input takes a cycle in its pad, and two in the synchroniser.
        self.inputs = [self.inputs[1], self.inputs[2], self.levels & self.pads.inputs];
        bus.gpio_in = self.inputs[0];
        for (index, core) in cores.iter_mut().enumerate() {
            bus.wfe_waiting[index] = bus.wfe_waiting[index] && !std::mem::take(&mut bus.event_flag[index]);
            if self.busy_until[index] <= cycle && !bus.wfe_waiting[index] {
                bus.set_active_core(index);
                if index == 1 {
                    bus.begin_core1_step();
                }
                self.busy_until[index] = cycle + u64::from(core.step(bus));
            }
        }
        bus.end_core1_step();
        // The firmware never changes its code once it runs.
        bus.pending_cache_invalidations.clear();
        for (block, pio) in (0..).zip(&mut bus.pio) {
            pio.step(self.inputs[0]);
            // The emulator has these bits in other places than the data sheet does.
            let reporting =
                (0..4).fold(0, |bits, index| bits | u32::from(!pio.sm[index].rx_fifo_empty()) << index);
            for (line, enabled) in (PIO_INTERRUPTS + 2 * block..).zip([pio.int0_inte, pio.int1_inte]) {
                // While its handler runs, a level does not make an interrupt pending again.
                if reporting & enabled != 0 && cores[0].regs.ipsr() != 16 + u32::from(line) {
                    bus.nvics[0].set_pending(line);
                }
            }
        }
        clock.cycles += 1;
        if bus.io_bank0.ctrl[..PINS] != self.pads.controls {
            self.pads = Pads::of(&self.emulator);
        }
        self.settle();
    }

    /// Has the emulator update its timer and raise the alarms, with both cores parked.
    fn run_timer(&mut self) {
        let (bus, cycles) = (&mut self.emulator.bus, self.emulator.clock.cycles);
        let kept = (std::mem::replace(&mut bus.wfe_waiting, [true; 2]), bus.event_flag);
        self.emulator.step().unwrap();
        ((self.emulator.bus.wfe_waiting, self.emulator.bus.event_flag), self.emulator.clock.cycles) =
            (kept, cycles);
    }

    /// Works out the wires. The emulator itself ignores each pin's function and its pad.
    fn settle(&mut self) {
        let (bus, pads) = (&self.emulator.bus, &self.pads);
        let drivers = [
            (bus.sio.gpio_oe & pads.sio, bus.sio.gpio_out),
            (bus.pio[0].pad_oe & pads.pio[0], bus.pio[0].pad_out),
            (bus.pio[1].pad_oe & pads.pio[1], bus.pio[1].pad_out),
        ];
        let (mut low, mut high) = (self.pulled_low, self.pulled_up | pads.pulled_up);
        self.driven = 0;
        for (enabled, out) in drivers.map(|(enabled, out)| (enabled, out & !pads.forced[0] | pads.forced[1]))
        {
            (low, high, self.driven) = (low | enabled & !out, high | enabled & out, self.driven | enabled);
        }
        for &jumper in &self.jumpers {
            [low, high] = [low, high].map(|pins| if pins & jumper == 0 { pins } else { pins | jumper });
        }
        if std::mem::replace(&mut self.levels, high & !low) != self.levels {
            self.disturbed_at = self.word(IDLE_PASSES);
        }
    }
}

impl Pads {
    fn of(emulator: &Emulator) -> Self {
        let controls: [u32; PINS] = std::array::from_fn(|pin| emulator.bus.io_bank0.ctrl[pin]);
        let pins =
            |has: &dyn Fn(usize) -> bool| (0..PINS).fold(0, |pins, pin| pins | u32::from(has(pin)) << pin);
        let with_function = |function| pins(&|pin| controls[pin] & 0x1F == function);
        let with_bit =
            |bit: u32| pins(&|pin| emulator.bus.pads_bank0.read32(4 + 4 * pin as u32) >> bit & 1 == 1);
        Self {
            controls,
            sio: with_function(5),
            pio: [with_function(6), with_function(7)],
            inputs: with_bit(6),
            pulled_up: with_bit(3),
            forced: [pins(&|pin| controls[pin] >> 9 & 1 == 1), pins(&|pin| controls[pin] >> 8 & 3 == 3)],
        }
    }
}
