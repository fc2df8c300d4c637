//! The running and the stored settings, and the messages that address them by key.

use serde::{Deserialize, Serialize};

use super::config::Config;
use super::keys::{self, Defaults};
use super::legacy;
use crate::protocols::ubx::*;
use crate::{Context, Frame};

const MAX_ITEMS: usize = 64;
const MAX_TRANSACTION_KEYS: usize = 256;
const RAM: u8 = 1;
/// Battery-backed RAM and flash, which are one layer here.
const STORAGE: u8 = 6;
const DEFAULT_LAYER: u8 = 7;
const START: u8 = 1;
const APPLY: u8 = 3;

/// Changes that are gathered from several messages, and made together.
#[derive(Default, Serialize, Deserialize)]
struct Transaction {
    id: Id,
    layers: u8,
    keys: heapless::Vec<u32, MAX_TRANSACTION_KEYS>,
    values: Config,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Layers {
    pub running: Config,
    /// What it boots with.
    stored: Config,
    transaction: Option<Transaction>,
}

/// Whether `key` is `pattern`, in which all ones stand for any item or any group.
fn is_matched(pattern: u32, key: u32) -> bool {
    let is_in_group = pattern >> 16 & 0xFFF == 0xFFF || keys::group(pattern) == keys::group(key);
    pattern == key || (is_wildcard(pattern) && is_in_group)
}

fn is_wildcard(key: u32) -> bool {
    key as u16 == u16::MAX
}

fn listed_keys(bytes: &[u8]) -> Option<impl Iterator<Item = u32> + Clone> {
    let (keys, []) = bytes.as_chunks() else { return None };
    let keys = keys.iter().map(|&key| u32::from_le_bytes(key));
    let is_known = |key| is_wildcard(key) || keys::value_length(key).is_some();
    (keys.len() <= MAX_ITEMS && keys.clone().all(is_known)).then_some(keys)
}

impl Layers {
    pub fn boot(&mut self) {
        (self.running, self.transaction) = (self.stored.clone(), None);
    }

    /// Carries out a message of the CFG class, with the answer to a poll in `answer`. `None` is a refusal, and then
    /// no setting has changed.
    pub fn execute(
        &mut self,
        cx: &mut Context,
        defaults: &Defaults,
        id: Id,
        payload: &[u8],
        answer: &mut Frame,
    ) -> Option<()> {
        match (id, payload) {
            (CFG_CFG, _) if matches!(payload.len(), 12 | 13) => {
                let [clear, save, load] = [0, 4, 8].map(|at| payload[at..at + 4] != [0; 4]);
                if save || clear {
                    self.stored = if save { self.running.clone() } else { Config::default() };
                }
                if load {
                    self.running = self.stored.clone();
                }
            }
            (CFG_VALSET | CFG_VALDEL, &[version @ (0 | 1), layers, action, _, ref items @ ..]) => {
                self.change(defaults, id, layers, version * (action & 3), items)?
            }
            (CFG_VALGET, &[0, layer @ (0..=2 | DEFAULT_LAYER), low, high, ref keys @ ..]) => {
                let factory = Config::default();
                let config = [&self.running, &self.stored, &self.stored].get(usize::from(layer)).copied();
                let config = config.unwrap_or(&factory);
                let expanded = listed_keys(keys)?.flat_map(|pattern| {
                    let matched = config
                        .keys(defaults)
                        .filter(move |&key| is_wildcard(pattern) && is_matched(pattern, key));
                    matched.chain(Some(pattern).filter(|&key| !is_wildcard(key)))
                });
                answer.put(&[1, layer, low, high]);
                for key in expanded.skip(u16::from_le_bytes([low, high]).into()).take(MAX_ITEMS) {
                    let value = config.read(cx, defaults, key).to_le_bytes();
                    answer.put(&key.to_le_bytes()).put(&value[..keys::value_length(key)?]);
                }
            }
            _ => {
                let mut changed = self.running.clone();
                legacy::execute(&mut changed, defaults, id, payload, answer, cx)?;
                self.running = changed;
            }
        }
        Some(())
    }

    /// Serves CFG-VALSET and CFG-VALDEL. A message with no `action` is a transaction of its own.
    fn change(&mut self, defaults: &Defaults, id: Id, layers: u8, action: u8, items: &[u8]) -> Option<()> {
        let begun = self.transaction.take();
        let mut open = match action {
            ..=START => Transaction { id, layers, ..Transaction::default() },
            _ => begun.filter(|open| (open.id, open.layers) == (id, layers))?,
        };
        match id {
            CFG_VALDEL => listed_keys(items)?.try_for_each(|key| open.keys.push(key).ok())?,
            _ => open.add_values(defaults, items)?,
        }
        if !matches!(action, 0 | APPLY) {
            self.transaction = Some(open);
            return Some(());
        }
        let (mut running, mut stored) = (self.running.clone(), self.stored.clone());
        if id == CFG_VALDEL {
            (layers & STORAGE != 0).then_some(())?;
            stored.unset(|key| open.keys.iter().any(|&pattern| is_matched(pattern, key)));
        } else {
            (layers & (RAM | STORAGE) != 0).then_some(())?;
            for (config, _) in
                [(&mut running, RAM), (&mut stored, STORAGE)].into_iter().filter(|it| layers & it.1 != 0)
            {
                config.copy_from(&open.values, defaults, &open.keys)?;
            }
        }
        (self.running, self.stored) = (running, stored);
        Some(())
    }
}

impl Transaction {
    fn add_values(&mut self, defaults: &Defaults, mut items: &[u8]) -> Option<()> {
        for _ in 0..MAX_ITEMS {
            let Some(key) = items.split_off(..4) else { break };
            let key = u32::from_le_bytes(key.try_into().ok()?);
            let value = legacy::little_endian(items.split_off(..keys::value_length(key)?)?);
            self.values.set(defaults, key, value)?;
            if !self.keys.contains(&key) {
                self.keys.push(key).ok()?;
            }
        }
        items.is_empty().then_some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;
    use crate::{Bus, BusKind};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_value_is_read_back_or_else_refused_with_no_change(
            size in 0..7u32,
            group in prop::sample::select(&[0x11, 0x21, 0x52, 0x91, 0xEE][..]),
            item in 0..6u32,
            value in prop::collection::vec(any::<u8>(), 0..9),
        ) {
            let defaults = Defaults { is_sent: [false; _], period_ms: 1000, bus: Bus::new(BusKind::Uart, 9600) };
            let (mut layers, key) = (Layers::default(), size << 28 | group << 16 | item);
            let outcome = layers.change(&defaults, CFG_VALSET, RAM, 0, &[&key.to_le_bytes()[..], &value].concat());
            let expected = match outcome {
                Some(()) => legacy::little_endian(&value) & if size == 1 { 1 } else { u64::MAX },
                None => defaults.get(key).unwrap_or(0),
            };
            prop_assert_eq!(layers.running.get(&defaults, key), expected);
        }
    }
}
