//! Keeping an answer plan's bytes up to date, by rehearsal.

use flatbridge_models::answer_plan::AnswerPlan;
use flatbridge_models::{BusKind, SignalId};

use super::{MAX_HELD_LEN, Noise, transact_whole};
use crate::layout::Endpoint;
use crate::{Pass, PortId};

impl Pass<'_> {
    /// The first byte is 0 if the unit is on the bus. The others stay as they are while it is not, or is busy.
    pub(crate) fn fill_plan(
        &mut self,
        port: PortId,
        endpoint: Endpoint,
        plan: &AnswerPlan,
        bytes: &mut [u8],
        (is_full, noise): (bool, Noise),
    ) {
        let (unit, link) = (endpoint.unit, self.layout.link(endpoint));
        let place = (BusKind::Spi, link.model_link, link.address.unwrap_or_default());
        bytes[0] = if self.would_answer(port, endpoint, place.2) { 0 } else { 0xFF };
        if bytes[0] != 0
            || self.busy_signal(endpoint, plan).is_some_and(|busy| self.state.signals.get(busy) != 0.0)
        {
            return;
        }
        self.rehearse(unit, false, noise, |model, cx| model.fill_plan(cx, bytes));
        let (mut has_changed, read) = (is_full, &mut [0xFF; MAX_HELD_LEN]);
        for source in &plan.sources {
            if source.is_slow && !has_changed {
                continue;
            }
            self.rehearse(unit, false, noise, |model, cx| {
                for transfer in &source.transfers {
                    let read = &mut read[..transfer.len().min(MAX_HELD_LEN)];
                    read.fill(0xFF);
                    transact_whole(model, cx, place, transfer, read);
                }
            });
            for &(from, to, length) in &source.copies {
                if let (Some(new), Some(old)) =
                    (read.get(from..from + length), bytes.get_mut(to as usize..to as usize + length))
                {
                    has_changed |= old != new;
                    old.copy_from_slice(new);
                }
            }
        }
    }

    pub(crate) fn rehearse_read(
        &mut self,
        port: PortId,
        address: u32,
        written: &[u8],
        read: &mut [u8],
        noise: Noise,
    ) {
        read.fill(0xFF);
        let mut endpoints = self.layout.ports[port].endpoints();
        let Some(endpoint) = endpoints.find(|&endpoint| self.would_answer(port, endpoint, address)) else {
            return;
        };
        let place = (BusKind::I2c, self.layout.link(endpoint).model_link, address);
        self.rehearse(endpoint.unit, false, noise, |model, cx| {
            transact_whole(model, cx, place, written, read);
        });
    }

    fn busy_signal(&self, endpoint: Endpoint, plan: &AnswerPlan) -> Option<SignalId> {
        Some(plan.busy?.id(self.layout.units[endpoint.unit].wiring.first_signal))
    }
}
