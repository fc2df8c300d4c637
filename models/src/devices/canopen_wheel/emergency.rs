//! The wheel's emergency messages (EMCY), and its history of errors.

use serde::{Deserialize, Serialize};

use super::dictionary::HISTORY_LEN;
use super::{CanopenWheel, inhibit_duration};
use crate::Context;
use crate::protocols::canopen::nmt::STOPPED;
use crate::protocols::canopen::sdo::Abort;
use crate::protocols::canopen::{PDO_INVALID, SYNC_OR_EMERGENCY, frame};

const GENERIC_ERROR: u16 = 0x1000;
const ERROR_RESET: u16 = 0x0000;

#[derive(Default, Serialize, Deserialize)]
pub struct Emergencies {
    /// The COB-ID, once a client has written one.
    cob_id: Option<u32>,
    pub inhibit_time: u16,
    is_inhibited: bool,
    /// The error bits of the messages that wait for the inhibit time to pass.
    waiting: heapless::Vec<u32, HISTORY_LEN>,
    /// The newest first: each one's error code, with the low half of the error bits above it.
    pub history: heapless::Vec<u32, HISTORY_LEN>,
}

impl CanopenWheel {
    pub(super) fn emergency_id(&self) -> u32 {
        self.state.emergencies.cob_id.unwrap_or(u32::from(SYNC_OR_EMERGENCY) + u32::from(self.node))
    }

    /// The identifier may change only while EMCY is off, and not to one of NMT, SYNC, SDO or the heartbeat.
    pub(super) fn set_emergency_id(&mut self, cob_id: u32) -> Result<(), Abort> {
        let (before, id) = (self.emergency_id(), cob_id & !PDO_INVALID);
        let is_free = matches!(id, 0x081..0x580 | 0x680..0x700 | 0x780..0x800);
        if cob_id & PDO_INVALID == 0 && !(is_free && (before & PDO_INVALID != 0 || before == id)) {
            return Err(Abort::OutOfRange);
        }
        self.state.emergencies.cob_id = Some(cob_id);
        Ok(())
    }

    /// Tells of a change of the error bits.
    pub(super) fn announce_errors(&mut self, cx: &mut Context) {
        let (Emergencies { history, waiting, .. }, errors) =
            (&mut self.state.emergencies, cx.get(self.errors));
        if errors != 0 {
            history.truncate(HISTORY_LEN - 1);
            history.insert(0, errors << 16 | u32::from(GENERIC_ERROR)).ok();
        }
        // In a full queue the newest message replaces the one before, so that the last one sent is true.
        waiting.truncate(HISTORY_LEN - 1);
        waiting.push(errors).ok();
        self.send_emergencies(cx);
    }

    pub(super) fn end_emergency_inhibit(&mut self, cx: &mut Context) {
        self.state.emergencies.is_inhibited = false;
        self.send_emergencies(cx);
    }

    fn send_emergencies(&mut self, cx: &mut Context) {
        let (cob_id, emergencies) = (self.emergency_id(), &mut self.state.emergencies);
        if cx.get(self.network) == STOPPED || cob_id & PDO_INVALID != 0 {
            emergencies.waiting.clear();
        }
        while !emergencies.is_inhibited && !emergencies.waiting.is_empty() {
            let errors = emergencies.waiting.remove(0);
            let code = if errors == 0 { ERROR_RESET } else { GENERIC_ERROR };
            let mut message = frame(cob_id as u16, 0, &code.to_le_bytes());
            message.put(&[u8::from(errors != 0)]).put(&errors.to_le_bytes()).put(&[0]);
            cx.send(self.link, &message);
            if emergencies.inhibit_time > 0 {
                emergencies.is_inhibited = true;
                cx.after(self.emergency_timer, inhibit_duration(emergencies.inhibit_time));
            }
        }
    }
}
