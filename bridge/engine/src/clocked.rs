//! SPI and I2C transactions. The controller's clock allows no reply delay, so each is served in one instant.

use flatbridge_models::scheduler::Host;
use flatbridge_models::{Damage, Direction, Wire};

use super::layout::{Endpoint, Role};
use super::{Event, Monitored, Pass, PortId, UnitId};

impl Pass<'_> {
    /// The unit that would answer at `address` now.
    fn selected(&self, port: PortId, address: u32) -> Option<Endpoint> {
        let endpoint = self.layout.ports[port]
            .endpoints()
            .find(|&endpoint| self.layout.link(endpoint).address == Some(address))?;
        let unit = endpoint.unit;
        // A real unit is served by its model, with the values that it gave when it was last polled.
        let is_served = !self.mode(unit).is_real() || self.state.reals[unit].answers_polls;
        let is_connected = self.is_active(port) && !self.state.ports[port].faults.is_cut;
        (is_connected && is_served && self.is_running(unit) && self.is_listening(unit)).then_some(endpoint)
    }

    pub(super) fn transact(&mut self, port: PortId, address: u32, written: &[u8], read: &mut [u8]) -> bool {
        read.fill(0xFF);
        let endpoint = self.selected(port, address);
        let now = self.state.now;
        self.out.on_traffic(now, port, Direction::ToUnit, Monitored::Wire(Wire::Bytes(written)));
        let counters = &mut self.state.ports[port].counters;
        counters.frames_in += 1;
        counters.bytes_in += written.len() as u64;
        let Some(endpoint) = endpoint else {
            counters.unanswered += 1;
            self.out.on_traffic(now, port, Direction::ToUnit, Monitored::Foreign(Wire::Bytes(written)));
            return false;
        };
        counters.frames_out += u64::from(!read.is_empty());
        counters.bytes_out += read.len() as u64;
        let status = &mut self.state.units[endpoint.unit].status;
        status.frames_in += 1;
        status.frames_out += u64::from(!read.is_empty());

        let (is_answered, damage) = self.exchange(endpoint, written, read);
        let frame = |bytes, damage| Monitored::Frame { channel: 0, endpoint: Some(endpoint), bytes, damage };
        self.out.on_traffic(now, port, Direction::ToUnit, frame(written, None));
        if !read.is_empty() {
            self.out.on_traffic(now, port, Direction::FromUnit, Monitored::Wire(Wire::Bytes(read)));
            self.out.on_traffic(now, port, Direction::FromUnit, frame(read, damage));
        }
        self.deliver_events();
        is_answered
    }

    /// Faults can corrupt or drop either half of a transaction, but not move it in time. Returns whether the unit
    /// answered, and the damage that they did to its answer.
    fn exchange(&mut self, endpoint: Endpoint, written: &[u8], read: &mut [u8]) -> (bool, Option<Damage>) {
        let (unit, link) = (endpoint.unit, self.layout.link(endpoint));
        let corrupted = self.apply_frame_faults(endpoint, Direction::ToUnit, written, false);
        if corrupted.as_ref().is_some_and(|verdict| verdict.copies == 0) {
            return (false, None);
        }
        let written = corrupted.as_ref().map_or(written, |verdict| &verdict.frame);
        if self.mode(unit).is_real() && !link.protocol.expects_reply(written) {
            self.write_to_twin(unit, written, read);
            self.write_to_real(unit, written);
        }
        self.call(unit, |model, cx| model.transact(cx, link.model_link, written, read));

        let verdict = if read.is_empty() {
            None
        } else {
            self.apply_frame_faults(endpoint, Direction::FromUnit, read, true)
        };
        // A controller may read less or more than a whole frame, which is no damage.
        let was_sound = verdict.is_some() && self.damage_of(endpoint, Direction::FromUnit, read).is_none();
        match verdict {
            Some(verdict) if verdict.copies == 0 => read.fill(0xFF),
            Some(verdict) => {
                read.iter_mut().zip(verdict.frame.iter()).for_each(|(byte, &corrupted)| *byte = corrupted)
            }
            None => {}
        }
        (true, if was_sound { self.damage_of(endpoint, Direction::FromUnit, read) } else { None })
    }

    /// Returns false if it is too long to pass on.
    pub(super) fn write_to_real(&mut self, unit: UnitId, written: &[u8]) -> bool {
        let Ok(bytes) = written.try_into() else {
            self.state.units[unit].status.overflows += 1;
            return false;
        };
        self.out.on_event(self.state.now, Event::WriteForReal { unit, bytes });
        true
    }

    pub(super) fn image(&mut self, port: PortId, address: u32, image: &mut [u8]) -> bool {
        let endpoint = self.selected(port, address);
        if let Some(endpoint) = endpoint {
            let link = self.layout.link(endpoint).model_link;
            self.call(endpoint.unit, |model, cx| model.image(cx, link, image));
        }
        endpoint.is_some()
    }

    /// Sets the port's `ready` signal. Returns false if it did not change.
    pub(super) fn publish_armed(&mut self, port: PortId, is_armed: bool) -> bool {
        let Role::Target { ready, ready_when, .. } = self.layout.ports[port].role else { return false };
        let has_data = ready_when.is_none_or(|signal| self.state.signals.get(signal) != 0.0);
        let level = f64::from(is_armed && has_data);
        let has_changed = self.state.signals.get(ready) != level;
        if has_changed {
            self.state.signals.set(ready, level);
            self.deliver_events();
        }
        has_changed
    }
}
