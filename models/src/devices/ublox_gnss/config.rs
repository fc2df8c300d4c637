//! One layer of settings, held as its differences from the defaults.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::keys::{self, *};
use super::outputs::{self, OUTPUTS};
use crate::Context;
use crate::schema::Value;

const MAX_CHANGES: usize = 256;
const MAX_WHOLE_MESSAGES: usize = 16;
const MAX_WHOLE_LEN: usize = 108;

/// A CFG message that is kept as it came, since nothing in it is simulated.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct WholeMessage {
    id: u8,
    index: Option<u8>,
    payload: heapless::Vec<u8, MAX_WHOLE_LEN>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Config {
    changes: heapless::Vec<(u32, u64), MAX_CHANGES>,
    messages: heapless::Vec<WholeMessage, MAX_WHOLE_MESSAGES>,
}

impl Config {
    fn find(&self, defaults: &Defaults, key: u32) -> Option<u64> {
        self.changes.iter().find(|item| item.0 == key).map(|item| item.1).or_else(|| defaults.get(key))
    }

    pub fn get(&self, defaults: &Defaults, key: u32) -> u64 {
        self.find(defaults, key).unwrap_or(0)
    }

    /// For an answer to a poll: a value that is made up is reported.
    pub fn read(&self, cx: &mut Context, defaults: &Defaults, key: u32) -> u64 {
        self.find(defaults, key).unwrap_or_else(|| {
            cx.report_unmodelled("a poll of the default of key", Some(key));
            0
        })
    }

    /// `None` is a refusal.
    pub fn set(&mut self, defaults: &Defaults, key: u32, value: u64) -> Option<()> {
        let value = if key >> 28 == 1 { value & 1 } else { value };
        self.unset(|other| other == key);
        match defaults.get(key) == Some(value) {
            true => Some(()),
            false => keys::allows(key, value).then(|| self.changes.push((key, value)).ok())?,
        }
    }

    pub fn unset(&mut self, is_chosen: impl Fn(u32) -> bool) {
        self.changes.retain(|item| !is_chosen(item.0));
    }

    /// Every key whose value is known.
    pub fn keys(&self, defaults: &Defaults) -> impl Iterator<Item = u32> {
        let has_no_default = |&key: &u32| defaults.all().all(|item| item.0 != key);
        let others = self.changes.iter().map(|item| item.0).filter(has_no_default);
        defaults.all().map(|item| item.0).chain(others)
    }

    pub fn copy_from(&mut self, other: &Self, defaults: &Defaults, keys: &[u32]) -> Option<()> {
        keys.iter().try_for_each(|&key| self.set(defaults, key, other.get(defaults, key)))
    }

    pub fn message(&self, id: u8, index: Option<u8>) -> Option<&[u8]> {
        self.messages.iter().find(|it| (it.id, it.index) == (id, index)).map(|it| &it.payload[..])
    }

    pub fn keep_message(&mut self, id: u8, index: Option<u8>, payload: &[u8]) -> Option<()> {
        self.messages.retain(|it| (it.id, it.index) != (id, index));
        self.messages.push(WholeMessage { id, index, payload: payload.try_into().ok()? }).ok()
    }

    /// Reports what has changed since `before`, and has no effect.
    pub fn report_unmodelled(&self, cx: &mut Context, before: &Self) {
        for &(key, _) in self.changes.iter().filter(|item| !before.changes.contains(item)) {
            match outputs::all().find(|message| message.1 == key) {
                _ if is_simulated(key) => {}
                Some((id, _)) => {
                    cx.report_unmodelled("a rate for message", Some(u16::from_be_bytes(id).into()))
                }
                None => cx.report_unmodelled("key", Some(key)),
            }
        }
        for message in self.messages.iter().filter(|message| !before.messages.contains(message)) {
            cx.report_unmodelled("CFG message", Some(message.id.into()));
        }
    }

    pub fn epoch_ms(&self, defaults: &Defaults) -> u32 {
        (self.get(defaults, RATE_MEAS) as u32).wrapping_mul(self.get(defaults, RATE_NAV) as u32).max(1)
    }

    /// Converts a layer of version 1, which had a field for each of a few settings.
    pub fn migrate(old: &mut Value, defaults: &Defaults) {
        const NAMES: &str =
            "NAV-POSECEF NAV-VELECEF NAV-DOP NAV-TIMEGPS NAV-PVT RMC VTG GGA GSA GSV GLL ZDA NAV-EOE";
        let fields = [
            ("period_ms", RATE_MEAS),
            ("measurements_per_epoch", RATE_NAV),
            ("sends_ubx", UART1OUTPROT_UBX),
            ("sends_nmea", UART1OUTPROT_NMEA),
            ("dynamic_model", NAVSPG_DYNMODEL),
            ("baud", UART1_BAUDRATE),
        ];
        let mut items: Vec<_> =
            fields.iter().filter_map(|&(name, key)| Some((key, old.remove(name)?))).collect();
        if let Some(Value::List(rates)) = old.remove("message_rates") {
            let keys =
                NAMES.split(' ').filter_map(|name| OUTPUTS.iter().find(|it| it.1 == name).map(|it| it.2));
            items.extend(keys.zip(rates));
        }
        let changes = items.into_iter().filter_map(|(key, value)| {
            let number = match value {
                Value::Bool(flag) => flag.into(),
                Value::Integer(number) => number,
                _ => return None,
            };
            (defaults.get(key).map(i128::from) != Some(number))
                .then(|| Value::List([key.into(), number].map(Value::Integer).into()))
        });
        old.insert("changes", Value::List(changes.collect()));
    }
}
