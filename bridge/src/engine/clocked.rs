//! SPI and I2C, where the controller's clock leaves a unit no time to think. Time stands still throughout.

use flatbridge_models::{Direction, Wire};

use super::layout::{Member, Role};
use super::{Pass, Seen};

impl Pass<'_> {
    /// The unit that would answer at `address` now.
    fn selected(&self, port: usize, address: u32) -> Option<Member> {
        let member = self.layout.ports[port]
            .members()
            .find(|&member| self.layout.link(member).address == Some(address))?;
        (self.is_active(port) && self.is_running(member.unit)).then_some(member)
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

        self.call(member.unit, |model, cx| model.transact(cx, member.link, written, read));
        let frame = |bytes| Seen::Frame {
            channel: self.layout.link(member).channel,
            member: Some(member),
            bytes,
            damage: None,
        };
        self.out.saw(now, port, Direction::ToUnit, frame(written));
        if !read.is_empty() {
            self.out.saw(now, port, Direction::FromUnit, Seen::Wire(Wire::Bytes(read)));
            self.out.saw(now, port, Direction::FromUnit, frame(read));
        }
        self.deliver_events();
        true
    }

    pub(super) fn image(&mut self, port: usize, address: u32, image: &mut [u8]) -> bool {
        let member = self.selected(port, address);
        member.map(|member| self.call(member.unit, |model, cx| model.image(cx, member.link, image))).is_some()
    }

    pub(super) fn publish_armed(&mut self, port: usize, is_armed: bool) {
        if let Role::Target { ready, ready_when } = self.layout.ports[port].role {
            let has_data = ready_when.is_none_or(|signal| self.state.signals.get(signal) != 0.0);
            self.state.signals.set(ready, (is_armed && has_data).into());
            self.deliver_events();
        }
    }
}
