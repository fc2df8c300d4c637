//! The bench as it was when one file of a recording began, and how to read that file's tape.

use flatbridge_engine::{Engine, Input, Output};
use flatbridge_models::schema::Schema;

use super::{Loader, Options};
use crate::checkpoint::Upgrade;
use crate::convert::{Encoder, decode};
use crate::manifest::WRITTEN_BY;
use crate::segment::Segment;
use crate::tape::Entry;
use crate::{BenchSources, Checkpoint, FaultTexts, ReplayError, format1};

pub struct Bench {
    pub sources: BenchSources,
    pub engine: Engine,
    pub fault_texts: FaultTexts,
    pub(super) tape: TapeReader,
    /// The pieces so far of a reload's edit.
    edit: String,
}

pub(super) struct TapeReader {
    pub upgrade: Upgrade,
    /// The tape's schema and this build's, unless the tape can be read as it is.
    schemas: Option<(Schema, Schema)>,
}

impl Bench {
    pub(super) fn at_start_of(
        segment: &Segment,
        options: &Options,
        load: &dyn Loader,
    ) -> Result<Self, ReplayError> {
        if segment.checkpoint.is_empty() {
            return Err(ReplayError::NoCheckpoint);
        }
        let (checkpoint, written_by) =
            (Checkpoint::decode(&segment.checkpoint)?, &segment.manifest.written_by);
        Self::restore(segment, checkpoint, options, load).map_err(|cause| match written_by == WRITTEN_BY {
            true => cause,
            false => ReplayError::OfOtherRelease { cause: cause.into(), written_by: written_by.clone() },
        })
    }

    fn restore(
        segment: &Segment,
        mut checkpoint: Checkpoint,
        options: &Options,
        load: &dyn Loader,
    ) -> Result<Self, ReplayError> {
        let sources = segment.manifest.sources.clone();
        let (mut engine, mut fault_texts) =
            load.load(&sources, options.bench.as_ref()).map_err(ReplayError::Bench)?;
        // A checkpoint of the very start would only undo what the other bench file changes about that start.
        let starts_afresh = options.bench.is_some()
            && load
                .load(&sources, None)
                .is_ok_and(|(recorded, _)| is_initial_state(checkpoint.clone(), recorded));
        if checkpoint.has_version1_real_units(engine.layout()) {
            engine.use_version1_rules();
        }
        let mut upgrade = checkpoint.upgrade(&mut engine)?;
        if starts_afresh {
            engine.load_memories(&checkpoint.snapshot);
        } else {
            engine = upgrade.apply(&checkpoint.snapshot, engine)?;
            fault_texts = checkpoint.faults;
        }
        let stored = segment.manifest.tape.clone().unwrap_or_else(format1::tape_schema);
        let current =
            Schema::of::<Entry>().filter(|current| *current != stored || !upgrade.signals.is_identity());
        Ok(Self {
            sources,
            engine,
            fault_texts,
            edit: String::new(),
            tape: TapeReader { upgrade, schemas: current.map(|current| (stored, current)) },
        })
    }

    /// Does the reload that `entry` completes, if any.
    pub(super) fn follow_reload(
        &mut self,
        entry: &Entry,
        options: &Options,
        load: &dyn Loader,
        out: &mut dyn Output,
    ) -> Result<(), ReplayError> {
        let Entry::Input(Input::Reload { piece, is_last }) = entry else { return Ok(()) };
        self.edit.push_str(piece);
        if *is_last {
            let next =
                self.sources.edited(&std::mem::take(&mut self.edit)).ok_or(ReplayError::DamagedTape)?;
            let mut reload =
                load.reload(&self.sources, &next, options.bench.as_ref()).map_err(ReplayError::Bench)?;
            self.engine.reload(&mut reload, out).map_err(|_| ReplayError::DamagedTape)?;
            self.sources = next;
        }
        Ok(())
    }
}

impl TapeReader {
    /// Takes an entry from the front of `tape`.
    pub fn read_entry(&self, tape: &mut &[u8]) -> Result<Entry<'static>, ReplayError> {
        let Some((stored, current)) = &self.schemas else {
            let entry;
            (entry, *tape) = postcard::take_from_bytes(tape).map_err(|_| ReplayError::DamagedTape)?;
            return Ok(entry);
        };
        let encoder = Encoder { signals: Some(&self.upgrade.signals), drops_fields: false };
        let (before, value) = (tape.len(), decode(stored, tape)?);
        let entry = postcard::from_bytes(&encoder.encode(current, &value, None)?).ok();
        // An entry of no bytes would be read for ever.
        entry.filter(|_| tape.len() < before).ok_or(ReplayError::DamagedTape)
    }
}

fn is_initial_state(mut checkpoint: Checkpoint, mut fresh: Engine) -> bool {
    let initial = fresh.snapshot_without_memories();
    checkpoint.restore(fresh).is_ok_and(|mut restored| restored.snapshot_without_memories() == initial)
}
