//! The loop's part in serving front ends.

use std::time::Duration;

use flatbridge_engine::{Drive, PortId};
use flatbridge_models::Time;

use super::link::{BenchEvent, Notification};
use super::outputs::Outputs;
use super::{FIRST_FRONT_END, Loop, LoopEvent, Ready};
use crate::front_end::{FrontEndEvent, Host, Staleness};
use crate::ports::Health;

/// The counter has every stale transaction, and the journal at most one in this time.
const STALE_EVENT_INTERVAL: Duration = Duration::from_secs(1);

impl Loop {
    pub(super) fn serve_front_ends(&mut self, ready: Ready) {
        let Self { engine, outputs, config, .. } = self;
        for front_end in &mut config.front_ends {
            let (index, now) = (front_end.session.index(), outputs.clock.now());
            if front_end.serve(ready.has(FIRST_FRONT_END + index), engine, outputs, now).is_err() {
                outputs.poll_set.unregister(|poll_set| front_end.register(poll_set));
                if let Some(stream) = front_end.stream.take() {
                    outputs.link.notify(Notification::FrontEndLost { index, stream });
                }
            }
        }
    }
}

impl Host for Outputs {
    fn health(&mut self, port: PortId) -> &mut Health {
        &mut self.ports[port].health
    }

    fn next_line_change(&mut self, ports: &[PortId]) -> Option<(PortId, Drive, Time)> {
        let place = self.line_changes.iter().position(|change| ports.contains(&change.0))?;
        Some(self.line_changes.remove(place))
    }

    fn announce(&mut self, front_end: usize, event: FrontEndEvent, now: Time) {
        self.link.announce(now, BenchEvent::Loop(LoopEvent::FrontEnd(front_end, event)));
    }

    fn count_stale(&mut self, port: PortId, count: u64, cause: Staleness, now: Time) {
        let slot = &mut self.ports[port];
        slot.health.stale += count;
        self.timing.stale += count;
        if slot.stale_announced_at.is_none_or(|time| !(time..time + STALE_EVENT_INTERVAL).contains(&now)) {
            slot.stale_announced_at = Some(now);
            self.link.announce(now, BenchEvent::Loop(LoopEvent::Stale(port, cause)));
        }
    }
}
