//! What the power system does by itself: battery modes, heaters, latch-up protection and watchdogs.
//!
//! ```text
//!          below `safe`          below `critical`
//! normal ──────────────► safe ───────────────────► critical        each applies its own outputs
//!        ◄──────────────      ◄───────────────────
//!          at `normal`           at `safe`
//! ```

use core::ops::Range;
use core::time::Duration;

use super::commands::{thousandths, words};
use super::{
    BatteryConfig, CONFIG_HEATER_MODE, CONFIG_OUTPUTS, CONFIG_SAFE_OUTPUTS, P31u, factory_battery_config,
};
use crate::Context;
use crate::protocols::p31u::{OUTPUTS, RAILS};

const HARD_RESET_TIME: Duration = Duration::from_millis(400);
/// A new battery configuration must be confirmed within this span.
const CONFIRM_WINDOW: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(30);
const AUTOMATIC_HEATER: u8 = 1;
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

    /// Uses a battery configuration, which lasts only if it is confirmed in time.
    pub(super) fn try_battery_config(&mut self, cx: &Context, config: BatteryConfig) {
        self.drop_battery_config_trial();
        let stored = core::mem::replace(&mut self.state.battery_config, config);
        self.state.battery_config_trial = Some((stored, cx.now()));
    }

    pub(super) fn confirm_battery_config(&mut self, cx: &mut Context) {
        if let Some((_, since)) = self.state.battery_config_trial.take()
            && cx.now() - since < CONFIRM_WINDOW.start
        {
            cx.report_unmodelled("a confirmation that comes within 1 s", None);
        }
    }

    pub(super) fn drop_battery_config_trial(&mut self) {
        if let Some((stored, _)) = self.state.battery_config_trial.take() {
            self.state.battery_config = stored;
        }
    }

    pub(super) fn draw_for_heaters(&self, cx: &mut Context) {
        cx.draw(self.heater_power * self.state.heaters.map(f64::from).iter().sum::<f64>());
    }

    fn run_thermostat(&mut self, cx: &mut Context) {
        let [AUTOMATIC_HEATER, low, high, ..] = self.state.config[CONFIG_HEATER_MODE..] else { return };
        let celsius = cx.reported(self.temperature.signal);
        let is_cold = celsius <= f64::from(low as i8);
        if is_cold || celsius >= f64::from(high as i8) {
            self.state.heaters = [is_cold; 2];
            self.draw_for_heaters(cx);
        }
    }

    pub(super) fn protect(&mut self, cx: &mut Context) {
        self.run_thermostat(cx);
        if self.state.battery_config_trial.is_some_and(|(_, since)| cx.now() - since >= CONFIRM_WINDOW.end) {
            self.drop_battery_config_trial();
        }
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
                    (self.state.battery_config, self.state.battery_config_trial) =
                        (factory_battery_config(), None);
                }
                self.reset(cx, cause);
            }
        }
    }
}
