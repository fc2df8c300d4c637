//! What the power system does with a request, on CSP and on I2C.

use core::array::from_fn;

use super::protection::{Cause, GROUND, I2C};
use super::{CONFIG_HEATER_MODE, CONFIG_LENGTH, P31u, factory_battery_config};
use crate::protocols::csp::services::{self, Node, Served};
use crate::protocols::csp::{Carrier, Packet, Version};
use crate::protocols::p31u::*;
use crate::{Context, Frame, Link};

const IDENTITY: [&str; 5] = ["nanopower", "P31u", "1.0", "Jan  1 2020", "00:00:00"];
const RESET_COUNTERS_KEY: u8 = 0x42;
const KICK_WATCHDOG_KEY: u8 = 0x78;
const REFUSED: u8 = 1;
/// The arguments of the two configuration commands.
const RESTORE: u8 = 1;
const CONFIRM: u8 = 2;
const AUTOMATIC_TRACKING: u8 = 1;
/// The battery configuration goes on from its four thresholds to the watchdogs' settings.
const BATTERY_CONFIG_WATCHDOGS: usize = 8;

pub fn words<const N: usize>(bytes: &[u8]) -> [u16; N] {
    from_fn(|index| u16::from_be_bytes([bytes[2 * index], bytes[2 * index + 1]]))
}

pub fn put_words<const N: usize>(bytes: &mut [u8], words: [u16; N]) {
    bytes[..2 * N].copy_from_slice(words.map(u16::to_be_bytes).as_flattened());
}

pub fn thousandths(value: f64) -> u16 {
    libm::round(value * 1000.0) as u16
}

/// The panels give the same power at any voltage, which is right only while their best point is tracked.
fn report_tracking(cx: &mut Context, mode: u8) {
    if mode != AUTOMATIC_TRACKING {
        cx.report_unmodelled("power-point tracking mode", Some(mode.into()));
    }
}

impl P31u {
    pub(super) fn serve_csp(
        &mut self,
        cx: &mut Context,
        link: Link,
        (carrier, version): (Carrier, Version),
        frame: &[u8],
    ) {
        let Some(request) = Packet::parse(version, carrier.open(frame)).filter(Packet::is_plain) else {
            return;
        };
        let uptime_seconds = (cx.now() - self.state.booted_at).as_secs() as u32;
        let node = Node { identity: IDENTITY, free_memory: 2048, free_buffers: 8, uptime_seconds };
        let (number, mut payload) = (request.header.destination_port, Frame::new());
        let replies = match services::serve(&node, number, request.payload, &mut payload) {
            Some(Served::Replied) => true,
            Some(Served::Reboot) => return self.reset(cx, Cause::SoftReset),
            None if matches!(number, services::MANAGEMENT | services::PROCESSES) => {
                return cx.report_unmodelled("a request to CSP service port", Some(number.into()));
            }
            None => self.execute(cx, number, request.payload, &mut payload).is_some() && !payload.is_empty(),
        };
        if replies {
            cx.reply(link, &carrier.wrap(version, request.reply(self.node, &payload)));
        }
    }

    /// Serves an I2C transaction. The reply is kept, so it can be read after a repeated start or after a stop.
    pub(super) fn serve_i2c(&mut self, cx: &mut Context, written: &[u8], read: &mut [u8]) {
        if let Some((&number, request)) = written.split_first() {
            let mut data = Frame::new();
            let error = self.execute(cx, number, request, &mut data).map_or(REFUSED, |()| 0);
            let reply = [number, error].into_iter().chain(data.iter().copied());
            self.state.reply = reply.take(self.state.reply.capacity()).collect();
            if error == 0 {
                self.state.watchdog_kicked_at[I2C] = cx.now();
            }
        }
        for (byte, &pending) in read.iter_mut().zip(&self.state.reply) {
            *byte = pending;
        }
    }

    /// Carries out a command, and fills in any reply. `None` if it is unknown or malformed.
    fn execute(&mut self, cx: &mut Context, number: u8, request: &[u8], reply: &mut Frame) -> Option<()> {
        match (number, request) {
            (port::HOUSEKEEPING, &[part @ 0..=4]) => {
                reply.put(&self.housekeeping(cx)[HOUSEKEEPING_PARTS[usize::from(part)].clone()]);
            }
            (port::HOUSEKEEPING, []) => self.put_legacy_housekeeping(cx, reply),
            (port::SET_OUTPUTS, &[mask]) => {
                for output in 0..OUTPUTS {
                    self.switch(cx, output, mask >> output & 1 == 1, 0);
                }
            }
            (port::SET_OUTPUT, &[output @ 0..8, on, high, low]) => {
                self.switch(cx, output.into(), on != 0, i16::from_be_bytes([high, low]).max(0) as u16);
            }
            (port::SET_PANEL_VOLTAGES, [_, _, _, _, _, _]) => self.state.panel_millivolts = words(request),
            (port::SET_TRACKING, &[mode @ 0..=2]) => {
                self.state.tracking_mode = mode;
                report_tracking(cx, mode);
            }
            (port::HEATER, [] | [0, 0..=2, _]) => {
                match *request {
                    [0, heater @ 0..=1, on] => self.state.heaters[usize::from(heater)] = on != 0,
                    [0, 2, on] => self.state.heaters = [on != 0; 2],
                    _ => {}
                }
                self.draw_for_heaters(cx);
                reply.put(&self.state.heaters.map(u8::from));
            }
            (port::RESET_COUNTERS, [RESET_COUNTERS_KEY]) => {
                cx.set(self.boot_count, 0);
                for &count in &self.latch_ups {
                    cx.set(count, 0);
                }
                self.state.watchdog_resets = [0; 2];
            }
            (port::KICK_WATCHDOG, [KICK_WATCHDOG_KEY]) => self.state.watchdog_kicked_at[GROUND] = cx.now(),
            (port::GET_CONFIG, _) => _ = reply.put(&self.state.config),
            (port::SET_CONFIG, _) if request.len() == CONFIG_LENGTH => {
                self.state.config.copy_from_slice(request);
                report_tracking(cx, request[0]);
                if request[CONFIG_HEATER_MODE] > 1 {
                    cx.report_unmodelled("heater mode", Some(request[CONFIG_HEATER_MODE].into()));
                }
            }
            (port::CONFIG_COMMAND, [RESTORE]) => self.state.config.clone_from(&self.factory_config),
            // This configuration is stored as soon as it is set.
            (port::CONFIG_COMMAND, [CONFIRM]) => {}
            (port::GET_BATTERY_CONFIG, _) => _ = reply.put(&self.state.battery_config),
            (port::SET_BATTERY_CONFIG, _) => {
                self.try_battery_config(cx, request.try_into().ok()?);
                if request[BATTERY_CONFIG_WATCHDOGS..].iter().any(|&byte| byte != 0) {
                    cx.report_unmodelled("a watchdog in the battery configuration", None);
                }
            }
            (port::BATTERY_CONFIG_COMMAND, [RESTORE]) => {
                self.try_battery_config(cx, factory_battery_config())
            }
            (port::BATTERY_CONFIG_COMMAND, [CONFIRM]) => self.confirm_battery_config(cx),
            (port::RESET, _) if self.csp.is_none() => cx.report_unmodelled("port", Some(number.into())),
            (port::HARD_RESET, [] | [_]) => self.reset(cx, Cause::HardReset),
            (port::REBOOT, _) if request.starts_with(&services::REBOOT_KEY) => {
                self.reset(cx, Cause::SoftReset)
            }
            (port::PING, _) => _ = reply.put(request),
            _ => return None,
        }
        Some(())
    }

    /// The block of the first firmware, which later ones give for a request with no argument.
    fn put_legacy_housekeeping(&self, cx: &Context, reply: &mut Frame) {
        const SOFTWARE_ERRORS: [u8; 2] = [0; 2];
        let block = self.housekeeping(cx);
        for (offset, length) in [
            (at::PANEL_MILLIVOLTS, 6),
            (at::SOLAR_MILLIAMPS, 2),
            (at::BATTERY_MILLIVOLTS, 2),
            (at::SYSTEM_MILLIAMPS, 2),
            (at::TEMPERATURES, 12),
            (at::LATCH_UPS, 12),
            (at::BOOT_CAUSE, 1),
            (at::BOOT_COUNT + 2, 2),
        ] {
            reply.put(&block[offset..][..length]);
        }
        let mask = block[at::OUTPUT_STATES..][..OUTPUTS].iter().rev().fold(0, |mask, &on| mask << 1 | on);
        reply.put(&SOFTWARE_ERRORS).put(&[block[at::TRACKING_MODE], mask]);
    }

    fn housekeeping(&self, cx: &Context) -> [u8; HOUSEKEEPING_LENGTH] {
        let state = &self.state;
        let reading = |signal| thousandths(cx.reported(signal));
        let seconds_to = |on: usize| {
            state
                .switch_at
                .map(|due| due[on].map_or(0, |due| libm::ceil((due - cx.now()).as_secs_f64()) as u16))
        };
        let panel_milliwatts = cx.reported(self.solar_power) * 1000.0 / 3.0;
        let panel_currents =
            state.panel_millivolts.map(|millivolts| thousandths(panel_milliwatts / f64::from(millivolts)));

        let mut block = [0; HOUSEKEEPING_LENGTH];
        put_words(&mut block[at::PANEL_MILLIVOLTS..], state.panel_millivolts);
        put_words(&mut block[at::BATTERY_MILLIVOLTS..], [reading(self.battery_voltage)]);
        put_words(&mut block[at::PANEL_MILLIAMPS..], panel_currents);
        put_words(&mut block[at::SOLAR_MILLIAMPS..], [reading(self.solar_current)]);
        put_words(&mut block[at::SYSTEM_MILLIAMPS..], [reading(self.system_current)]);
        put_words(&mut block[at::OUTPUT_MILLIAMPS..], self.currents.map(reading));
        block[at::OUTPUT_STATES..][..OUTPUTS]
            .copy_from_slice(&self.outputs.map(|output| cx.reported(output).into()));
        put_words(&mut block[at::SECONDS_TO_ON..], seconds_to(1));
        put_words(&mut block[at::SECONDS_TO_OFF..], seconds_to(0));
        put_words(&mut block[at::LATCH_UPS..], self.latch_ups.map(|count| cx.reported(count) as u16));
        let seconds_left = [I2C, GROUND].map(|watchdog| {
            (state.watchdog_kicked_at[watchdog] + self.watchdogs[watchdog] - cx.now()).as_secs() as u32
        });
        block[at::WATCHDOG_SECONDS..][..8].copy_from_slice(seconds_left.map(u32::to_be_bytes).as_flattened());
        block[at::WATCHDOG_RESETS..][..8]
            .copy_from_slice(state.watchdog_resets.map(u32::to_be_bytes).as_flattened());
        block[at::BOOT_COUNT..][..4].copy_from_slice(&cx.reported(self.boot_count).to_be_bytes());
        put_words(
            &mut block[at::TEMPERATURES..],
            [libm::round(cx.reported(self.temperature.signal)) as i16 as u16; 6],
        );
        block[at::BOOT_CAUSE] = state.boot_cause;
        block[at::BATTERY_MODE] = cx.reported(self.battery_mode) as u8;
        block[at::TRACKING_MODE] = state.tracking_mode;
        block
    }
}
