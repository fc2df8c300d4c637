//! When a node sends its TPDOs, and takes its RPDOs.

use std::time::Duration;

use flatbridge_models::protocols::canopen::frame;
use flatbridge_models::{Link, Time};
use serde::{Deserialize, Serialize};

use super::dictionary::*;
use super::mapping::{ACYCLIC, FIRST_ON_EVENT, LAST_SYNCHRONOUS, Mapped, Mapping, byte_length};
use super::store::{Reading, Store, little_endian};

/// TPDOs that one call sends, so that they fit in the outbox. The rest follow at once.
const MAX_BURST: usize = 48;

#[derive(Default, Serialize, Deserialize)]
struct Tpdo {
    index: u16,
    /// The true values when it was last sent.
    last_sent: Option<u64>,
    /// The event timer in milliseconds, and when it began.
    period: u16,
    since: Time,
    inhibited_until: Time,
    /// SYNCs until it is sent, once the count has begun.
    syncs_left: Option<u8>,
    is_due: bool,
}

#[derive(Serialize, Deserialize)]
struct Rpdo {
    index: u16,
    /// Data that waits for SYNC.
    held: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Pdos {
    transmit: Vec<Tpdo>,
    receive: Vec<Rpdo>,
}

/// The identifier and the mapping of a PDO that is in use.
fn active(store: &mut Store, pdo: u16) -> Option<(u16, Mapping)> {
    let records = store.records();
    if !records.is_enabled(pdo) {
        return None;
    }
    match (records.id(pdo), records.mapping(pdo)) {
        (_, Ok(mapping)) if mapping.is_empty() => None,
        (Some(id), Ok(mapping)) => Some((id, mapping)),
        _ => {
            store.cx.report_unmodelled("the PDO of object", Some(pdo.into()));
            None
        }
    }
}

fn transmission_type(store: &Store, pdo: u16) -> u64 {
    store.parameter(pdo, TRANSMISSION_TYPE).unwrap_or(FIRST_ON_EVENT)
}

fn pack(store: &Store, mapping: &[Mapped], reading: Reading) -> u64 {
    let bits = |mapped: &Mapped| Some((store.word(mapped.entry?, reading) & mapped.mask()) << mapped.offset);
    mapping.iter().filter_map(bits).fold(0, |data, bits| data | bits)
}

fn unpack(store: &mut Store, mapping: &[Mapped], data: u64) {
    for mapped in mapping {
        if let Some(id) = mapped.entry {
            store.put_word(id, data >> mapped.offset & mapped.mask(), mapped.width);
        }
    }
}

impl Tpdo {
    fn reset(&mut self) {
        *self = Self { index: self.index, ..Self::default() };
    }

    /// When it should next be sent, as things stand.
    fn deadline(&mut self, store: &Store, data: u64) -> Option<Time> {
        let now = store.cx.now();
        if transmission_type(store, self.index) < FIRST_ON_EVENT {
            self.period = 0;
            return self.is_due.then_some(now);
        }
        let period = store.parameter(self.index, EVENT_TIMER).unwrap_or(0) as u16;
        if period != self.period {
            (self.period, self.since) = (period, now);
        }
        let expiry = (period > 0).then(|| self.since + Duration::from_millis(period.into()));
        let event = if self.last_sent == Some(data) { expiry } else { Some(now) };
        event.map(|time| time.max(self.inhibited_until))
    }

    fn note_sent(&mut self, store: &Store, data: u64) {
        let (now, inhibit) = (store.cx.now(), store.parameter(self.index, INHIBIT_TIME).unwrap_or(0) as u16);
        (self.last_sent, self.since, self.is_due) = (Some(data), now, false);
        self.inhibited_until = now + Duration::from_micros(100 * u64::from(inhibit));
    }

    fn count_sync(&mut self, store: &mut Store, counter: Option<u8>) {
        let every = transmission_type(store, self.index);
        if every == ACYCLIC {
            let data = active(store, self.index).map(|(_, mapping)| pack(store, &mapping, Reading::True));
            self.is_due = data != self.last_sent;
        } else if every <= LAST_SYNCHRONOUS {
            let (every, start) = (every as u8, store.parameter(self.index, SYNC_START).unwrap_or(0));
            let left = match (self.syncs_left, counter) {
                (Some(left), _) => left.clamp(1, every),
                (None, Some(counter)) if start > 0 && start != counter.into() => return,
                (None, Some(_)) if start > 0 => 1,
                (None, _) => every,
            };
            self.is_due |= left == 1;
            self.syncs_left = Some(if left == 1 { every } else { left - 1 });
        }
    }
}

impl Pdos {
    pub fn new(dictionary: &Dictionary) -> Self {
        Self {
            transmit: dictionary.pdos(TPDOS).map(|index| Tpdo { index, ..Tpdo::default() }).collect(),
            receive: dictionary.pdos(RPDOS).map(|index| Rpdo { index, held: None }).collect(),
        }
    }

    pub fn reset(&mut self) {
        for pdo in &mut self.transmit {
            pdo.reset();
        }
        for pdo in &mut self.receive {
            pdo.held = None;
        }
    }

    /// Sends the TPDOs that are due, and returns when the next one is.
    pub fn transmit(&mut self, store: &mut Store, link: Link) -> Option<Time> {
        let (mut next, mut sent) = (None, 0);
        for pdo in &mut self.transmit {
            let Some((id, mapping)) = active(store, pdo.index) else {
                pdo.reset();
                continue;
            };
            let data = pack(store, &mapping, Reading::True);
            let mut deadline = pdo.deadline(store, data);
            if deadline.is_some_and(|time| time <= store.cx.now()) && sent < MAX_BURST {
                let bytes = pack(store, &mapping, Reading::Reported).to_le_bytes();
                store.cx.send(link, &frame(id, 0, &bytes[..byte_length(&mapping)]));
                pdo.note_sent(store, data);
                (deadline, sent) = (pdo.deadline(store, data), sent + 1);
            }
            next = next.into_iter().chain(deadline).min();
        }
        next
    }

    /// Takes a frame, if it is an RPDO and is long enough.
    pub fn receive(&mut self, store: &mut Store, id: u16, data: &[u8]) {
        for pdo in &mut self.receive {
            if store.records().id(pdo.index) == Some(id)
                && let Some((_, mapping)) = active(store, pdo.index)
                && data.len() >= byte_length(&mapping)
            {
                match transmission_type(store, pdo.index) {
                    ..=LAST_SYNCHRONOUS => pdo.held = Some(little_endian(data)),
                    _ => unpack(store, &mapping, little_endian(data)),
                }
            }
        }
    }

    pub fn synchronize(&mut self, store: &mut Store, counter: Option<u8>) {
        for pdo in &mut self.receive {
            if let Some(data) = pdo.held.take()
                && let Some((_, mapping)) = active(store, pdo.index)
            {
                unpack(store, &mapping, data);
            }
        }
        for pdo in &mut self.transmit {
            pdo.count_sync(store, counter);
        }
    }
}
