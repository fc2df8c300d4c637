//! The wheel's four TPDOs, whose mappings and identifiers are fixed.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::dictionary::{DEFAULT_EVENT_MS, ON_EVENT, mapped};
use super::{CanopenWheel, inhibit_duration, repeat};
use crate::Context;
use crate::protocols::canopen::nmt::OPERATIONAL;
use crate::protocols::canopen::{PDO_INVALID, TPDOS, frame};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Pdo {
    pub cob_id: u32,
    /// Up to 240, the PDO is sent on every so many SYNCs. Otherwise its event timer sends it.
    pub transmission_type: u8,
    pub event_timer_ms: u16,
    sync_count: u8,
    pub inhibit_time: u16,
    /// If it is not zero, the count begins at the SYNC that carries this counter.
    pub sync_start: u8,
    pub has_started: bool,
}

impl Pdo {
    /// Counts a SYNC, and returns whether the PDO's turn has come.
    fn count_sync(&mut self, counter: Option<u8>) -> bool {
        if self.sync_start > 0 && !self.has_started && counter.is_some() {
            (self.has_started, self.sync_count) = (counter == Some(self.sync_start), 0);
            return self.has_started;
        }
        self.sync_count = self.sync_count.wrapping_add(1) % self.transmission_type.max(1);
        self.sync_count == 0
    }
}

impl CanopenWheel {
    pub(super) fn pdo_id(&self, pdo: usize) -> u32 {
        u32::from(TPDOS[pdo]) + u32::from(self.node)
    }

    pub(super) fn reset_pdos(&mut self, cx: &mut Context) {
        for pdo in 0..TPDOS.len() {
            let (cob_id, transmission_type, event_timer_ms) = (self.pdo_id(pdo), ON_EVENT, DEFAULT_EVENT_MS);
            self.state.pdos[pdo] = Pdo { cob_id, transmission_type, event_timer_ms, ..Pdo::default() };
            self.restart_event_timer(cx, pdo);
        }
    }

    /// The timer is a PDO's only event, so the inhibit time can only lengthen its period.
    pub(super) fn restart_event_timer(&self, cx: &mut Context, pdo: usize) {
        let Pdo { event_timer_ms, inhibit_time, .. } = self.state.pdos[pdo];
        let period = match event_timer_ms {
            0 => Duration::ZERO,
            _ => Duration::from_millis(event_timer_ms.into()).max(inhibit_duration(inhibit_time)),
        };
        repeat(cx, self.pdo_timers[pdo], period);
    }

    pub(super) fn on_event_timer(&self, cx: &mut Context, pdo: usize) {
        if self.state.pdos[pdo].transmission_type >= ON_EVENT {
            self.send_pdo(cx, pdo);
        }
    }

    pub(super) fn synchronize(&mut self, cx: &mut Context, counter: Option<u8>) {
        for index in 0..TPDOS.len() {
            let pdo = &mut self.state.pdos[index];
            let is_due = pdo.count_sync(counter) && pdo.transmission_type < ON_EVENT;
            pdo.has_started &= cx.get(self.network) == OPERATIONAL;
            if is_due {
                self.send_pdo(cx, index);
            }
        }
    }

    fn send_pdo(&self, cx: &mut Context, pdo: usize) {
        if cx.get(self.network) == OPERATIONAL && self.state.pdos[pdo].cob_id & PDO_INVALID == 0 {
            let mut message = frame(TPDOS[pdo], self.node, &[]);
            for entry in mapped(pdo) {
                message.put(&self.number(cx, &entry).to_le_bytes()[..entry.kind.length()]);
            }
            cx.send(self.link, &message);
        }
    }
}
