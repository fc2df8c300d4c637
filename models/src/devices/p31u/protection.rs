//! What the power system does by itself: battery modes, latch-up protection and watchdogs.
//!
//! ```text
//!          below `safe`          below `critical`
//! normal ──────────────► safe ───────────────────► critical        each applies its own outputs
//!        ◄──────────────      ◄───────────────────
//!          at `normal`           at `safe`
//! ```

use core::time::Duration;

use super::commands::{put_words, thousandths, words};
use super::{BATTERY_THRESHOLDS, CONFIG_OUTPUTS, CONFIG_SAFE_OUTPUTS, P31u};
use crate::Context;
use crate::protocols::p31u::{OUTPUTS, RAILS};

const HARD_RESET_TIME: Duration = Duration::from_millis(400);
/// Indices of the two watchdogs.
pub const I2C: usize = 0;
pub const GROUND: usize = 1;

pub const CRITICAL: u32 = 1;
const SAFE: u32 = 2;
const NORMAL: u32 = 3;
const FULL: u32 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    GroundWatchdog = 1,
    I2cWatchdog = 2,
    HardReset = 3,
    SoftReset = 4,
    PowerOn = 7,
}

impl P31u {
    pub(super) fn reset(&mut self, cx: &mut Context, cause: Cause) {
        self.state.next_boot_cause = Some(cause as u8);
        cx.reboot((cause != Cause::SoftReset).then_some(HARD_RESET_TIME));
    }

    pub(super) fn follow_battery(&mut self, cx: &mut Context) {
        let (millivolts, before) = (thousandths(cx.get(self.battery_voltage)), cx.get(self.battery_mode));
        let [full, safe, critical, normal] = words(&self.state.battery_config);
        let mode = match before {
            _ if millivolts < critical => CRITICAL,
            CRITICAL if millivolts < safe => CRITICAL,
            CRITICAL | SAFE if millivolts < normal => SAFE,
            _ if millivolts < safe => SAFE,
            _ if millivolts < full => NORMAL,
            _ => FULL,
        };
        cx.set(self.battery_mode, mode);
        if mode.min(NORMAL) != before.min(NORMAL) && cx.is_running() {
            self.apply_outputs(cx);
        }
    }

    /// Switches the outputs as the stored configuration says for the battery's mode.
    pub(super) fn apply_outputs(&mut self, cx: &mut Context) {
        let table = if cx.get(self.battery_mode) == SAFE { CONFIG_SAFE_OUTPUTS } else { CONFIG_OUTPUTS };
        for output in 0..OUTPUTS {
            self.switch(cx, output, self.state.config[table + output] != 0, 0);
        }
    }

    pub(super) fn protect(&mut self, cx: &mut Context) {
        for rail in 0..RAILS {
            if cx.get(self.outputs[rail]) && cx.get(self.currents[rail]) > self.current_limit {
                cx.set(self.latch_ups[rail], cx.get(self.latch_ups[rail]).wrapping_add(1));
                cx.set(self.outputs[rail], false);
                self.state.retry_at[rail] = Some(cx.now() + self.retry_time);
            } else if self.state.retry_at[rail].take_if(|due| *due <= cx.now()).is_some() {
                cx.set(self.outputs[rail], true);
            }
        }
        for (watchdog, cause) in [(I2C, Cause::I2cWatchdog), (GROUND, Cause::GroundWatchdog)] {
            if !self.watchdogs[watchdog].is_zero()
                && cx.now() - self.state.watchdog_kicked_at[watchdog] >= self.watchdogs[watchdog]
            {
                self.state.watchdog_kicked_at[watchdog] = cx.now();
                self.state.watchdog_resets[watchdog] = self.state.watchdog_resets[watchdog].wrapping_add(1);
                // The ground watchdog restores the factory settings, in case they have cut off the radio.
                if watchdog == GROUND {
                    self.state.config.clone_from(&self.factory_config);
                    put_words(&mut self.state.battery_config, BATTERY_THRESHOLDS);
                }
                self.reset(cx, cause);
            }
        }
    }
}
