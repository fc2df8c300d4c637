//! Which faults have not fired, including those that the engine has forgotten since they were cleared or restored away.

use flatbridge_engine::FaultPhase;

use super::faults::FaultEntry;

const MAX_GONE: usize = 4096;

#[derive(Clone)]
pub struct FaultRecord {
    id: u32,
    /// As the user wrote it.
    pub text: String,
    pub is_optional: bool,
    /// Why it changes nothing, if that is known.
    pub obstacle: Option<&'static str>,
    is_by_chance: bool,
    has_begun: bool,
    has_fired: bool,
}

impl FaultRecord {
    /// Whether its `rate` excuses it. That needs its start time to have come.
    pub fn was_left_to_chance(&self) -> bool {
        self.is_by_chance && self.has_begun
    }
}

#[derive(Default)]
pub struct FaultLedger {
    /// The faults that the engine had at the last update.
    live: Vec<FaultRecord>,
    /// Those that went without having fired.
    gone: Vec<FaultRecord>,
}

impl FaultLedger {
    /// Takes the engine's faults as they are now. Call it before anything that may remove one.
    pub fn update(&mut self, entries: &[FaultEntry]) {
        let mut earlier = std::mem::take(&mut self.live);
        for entry in entries {
            // A restore hands out ids again, so the text must match too.
            let known = earlier.iter().position(|it| it.id == entry.id && it.text == entry.fault);
            let known = known.map(|place| earlier.remove(place));
            self.live.push(FaultRecord {
                id: entry.id,
                text: entry.fault.clone(),
                is_optional: entry.optional,
                obstacle: entry.obstacle,
                is_by_chance: entry.by_chance,
                has_begun: entry.phase != FaultPhase::Waiting
                    || known.as_ref().is_some_and(|it| it.has_begun),
                has_fired: entry.fired > 0 || known.is_some_and(|it| it.has_fired),
            });
        }
        self.gone.extend(earlier.into_iter().filter(|record| !record.has_fired));
        if self.gone.len() > MAX_GONE {
            // Those that fail the run are kept first.
            self.gone.sort_by_key(|record| record.is_optional || record.was_left_to_chance());
            self.gone.truncate(MAX_GONE);
        }
    }

    pub fn unfired(&self) -> impl Iterator<Item = &FaultRecord> {
        self.gone.iter().chain(&self.live).filter(|record| !record.has_fired)
    }
}
