//! SPI and I2C, where the controller's clock leaves a unit no time to think. Time stands still throughout.

use flatbridge_models::{Direction, Wire};

use super::layout::{Member, Role};
use super::{Happening, Pass, Seen};

impl Pass<'_> {
    /// The unit that would answer at `address` now.
    fn selected(&self, port: usize, address: u32) -> Option<Member> {
        let member = self.layout.ports[port]
            .members()
            .find(|&member| self.layout.link(member).address == Some(address))?;
        let unit = member.unit;
        // A real unit is served by its model, with the values that it gave when it was last polled.
        let is_served = !self.mode(unit).is_real() || self.state.reals[unit].answers_polls;
        let is_connected = self.is_active(port) && !self.state.ports[port].faults.is_cut;
        (is_connected && is_served && self.is_running(unit) && self.is_listening(unit)).then_some(member)
    }

    pub(super) fn transact(&mut self, port: usize, address: u32, written: &[u8], read: &mut [u8]) -> bool {
        read.fill(0xFF);
        let member = self.selected(port, address);
        let now = self.state.now;
        self.out.saw(now, port, Direction::ToUnit, Seen::Wire(Wire::Bytes(written)));
        let counters = &mut self.state.ports[port].counters;
        counters.frames_in += 1;
        counters.bytes_in += written.len() as u64;
        let Some(member) = member else {
            counters.unanswered += 1;
            self.out.saw(now, port, Direction::ToUnit, Seen::Foreign(Wire::Bytes(written)));
            return false;
        };
        counters.frames_out += u64::from(!read.is_empty());
        counters.bytes_out += read.len() as u64;
        let status = &mut self.state.units[member.unit].status;
        status.frames_in += 1;
        status.frames_out += u64::from(!read.is_empty());

        let is_answered = self.exchange(member, written, read);
        let frame = |bytes| Seen::Frame { channel: 0, member: Some(member), bytes, damage: None };
        self.out.saw(now, port, Direction::ToUnit, frame(written));
        if !read.is_empty() {
            self.out.saw(now, port, Direction::FromUnit, Seen::Wire(Wire::Bytes(read)));
            self.out.saw(now, port, Direction::FromUnit, frame(read));
        }
        self.deliver_events();
        is_answered
    }

    /// Faults can spoil or lose either half of a transaction, but not move it in time.
    fn exchange(&mut self, member: Member, written: &[u8], read: &mut [u8]) -> bool {
        let (unit, link) = (member.unit, self.layout.link(member));
        let spoiled = self.judge_frame(member, Direction::ToUnit, written, false);
        if spoiled.as_ref().is_some_and(|fate| fate.copies == 0) {
            return false;
        }
        let written = spoiled.as_ref().map_or(written, |fate| &fate.frame);
        if self.mode(unit).is_real() && !link.protocol.expects_reply(written) {
            self.write_to_twin(unit, written, read);
            self.write_to_real(unit, written);
        }
        self.call(unit, |model, cx| model.transact(cx, link.model_link, written, read));

        let fate =
            if read.is_empty() { None } else { self.judge_frame(member, Direction::FromUnit, read, true) };
        match fate {
            Some(fate) if fate.copies == 0 => read.fill(0xFF),
            Some(fate) => read.iter_mut().zip(fate.frame.iter()).for_each(|(byte, &spoiled)| *byte = spoiled),
            None => {}
        }
        true
    }

    pub(super) fn write_to_real(&mut self, unit: usize, written: &[u8]) {
        match written.try_into() {
            Ok(bytes) => self.out.happened(self.state.now, Happening::WriteForReal { unit, bytes }),
            Err(_) => self.state.units[unit].status.overflows += 1,
        }
    }

    pub(super) fn image(&mut self, port: usize, address: u32, image: &mut [u8]) -> bool {
        let member = self.selected(port, address);
        member
            .map(|member| {
                self.call(member.unit, |model, cx| {
                    model.image(cx, self.layout.link(member).model_link, image)
                })
            })
            .is_some()
    }

    /// Returns false if that changed nothing.
    pub(super) fn publish_armed(&mut self, port: usize, is_armed: bool) -> bool {
        let Role::Target { ready, ready_when, .. } = self.layout.ports[port].role else { return false };
        let has_data = ready_when.is_none_or(|signal| self.state.signals.get(signal) != 0.0);
        let level = f64::from(is_armed && has_data);
        let is_news = self.state.signals.get(ready) != level;
        if is_news {
            self.state.signals.set(ready, level);
            self.deliver_events();
        }
        is_news
    }
}
