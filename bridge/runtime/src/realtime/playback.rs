//! The loop of a replay's shell, while it still follows the recording. It may allocate and read files.

use std::time::Duration;

use flatbridge_record::replay::PlaybackEnd;

use super::pace::NEVER;
use super::stepped::LONG_SLEEP;
use super::{EVENTS_PER_PASS, Loop, LoopEvent, Ready, TimeCommand};

/// The most ticks in one pass, so that the shell is served meanwhile.
const TICKS_PER_PASS: u64 = 256;

impl Loop {
    /// One pass. Returns how long to sleep, or `None` if there is no recording to follow.
    pub(super) fn play_back(&mut self, ready: Ready) -> Option<Duration> {
        self.config.playback.as_ref()?;
        let now = self.engine.now();
        self.outputs.clock.hold(now);
        for port in self.outputs.ports.ids() {
            self.service_port(port, ready.has(port.0), now);
        }
        if self.outputs.has_taken_input {
            self.end_playback(PlaybackEnd::Left);
            return None;
        }
        let stop = self.config.pace.stop_at.unwrap_or(NEVER);
        // A probe that drives the bench may stop it on any tick.
        let ticks = if self.outputs.probes.iter().any(|probe| probe.drives) { 1 } else { TICKS_PER_PASS };
        let barrier = stop.min(self.engine.layout().time_of_tick(self.engine.ticks().saturating_add(ticks)));
        let target =
            barrier.min(self.config.pace.allowance(self.engine.next_deadline().min(barrier))).max(now);
        let fed = self.config.playback.as_mut()?.advance(
            &mut self.engine,
            (target, EVENTS_PER_PASS),
            &mut self.outputs,
        );
        (self.outputs.has_taken_input, self.outputs.has_calls) = (false, false);
        Some(match fed {
            Ok(true) if self.engine.now() >= stop => LONG_SLEEP,
            Ok(true) => self.config.pace.sleep_before(self.engine.next_deadline().min(barrier)),
            Ok(false) => Duration::ZERO,
            Err(end) => {
                let is_awaited = self.outputs.probes.iter().any(|probe| probe.span.is_some());
                if self.config.pace.stop_at.is_none() && !is_awaited {
                    self.config.pace.execute(TimeCommand::Pause, self.engine.now(), |_| NEVER);
                }
                self.end_playback(end);
                Duration::ZERO
            }
        })
    }

    pub(super) fn end_playback(&mut self, how: PlaybackEnd) {
        if self.config.playback.take().is_some() {
            self.outputs.is_playing_back = false;
            self.raise(LoopEvent::PlaybackEnded(how));
        }
    }
}
