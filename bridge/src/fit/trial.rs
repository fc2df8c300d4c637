//! Replaying a recording with other parameters, to see what a unit's twin would then have said.

use std::path::PathBuf;

use flatbridge_engine::{Command, Compared, Engine, Mode, Output, PortId, UnitId};
use flatbridge_files::Source;
use flatbridge_models::{Registry, Time, Wire};
use flatbridge_record::{BenchSources, RecordingError, replay};

use crate::config::{Builder, Tunings};

/// Every value that the real unit gave for one field, and the twin's at the same moments.
#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub unit: String,
    /// The step of its encoding.
    pub resolution: f64,
    pub real: Vec<f64>,
    pub model: Vec<f64>,
}

#[derive(Clone, Default)]
pub struct Trace {
    pub fields: Vec<Field>,
    /// In seconds.
    pub latencies: Vec<f64>,
}

struct Collector {
    unit: UnitId,
    trace: Trace,
}

impl Output for Collector {
    fn transmit(&mut self, _: PortId, _: Wire) {}

    fn on_comparison(&mut self, _: Time, compared_unit: UnitId, compared: Compared) {
        let Trace { fields, latencies } = &mut self.trace;
        match compared {
            _ if compared_unit != self.unit => {}
            Compared::Latency(latency) => latencies.push(latency.as_secs_f64()),
            Compared::Number { real, .. } if !real.is_finite() => {}
            Compared::Number { name, unit, real, model, resolution } => {
                let place = fields
                    .iter()
                    .position(|field| field.name == name && field.unit == unit)
                    .unwrap_or_else(|| {
                        fields.push(Field {
                            name: name.into(),
                            unit: unit.into(),
                            resolution,
                            real: Vec::new(),
                            model: Vec::new(),
                        });
                        fields.len() - 1
                    });
                fields[place].real.push(real);
                fields[place].model.push(if model.is_finite() { model } else { 0.0 });
            }
        }
    }
}

pub struct Trials<'a> {
    pub paths: &'a [PathBuf],
    pub sources: &'a BenchSources,
    pub registry: &'a Registry,
    pub unit: UnitId,
    pub name: &'a str,
    /// What was tuned when the recording ended.
    pub tuned: Tunings,
}

impl Trials<'_> {
    /// A unit that was `real` is shadowed in the replay, so that its twin runs.
    pub fn run(&self, tuned: Tunings, seed: u64) -> Result<Trace, RecordingError> {
        let (unit, BenchSources { file_name, text, files, .. }) = (self.unit, self.sources);
        let options = replay::Options {
            bench: Some(Source::new(file_name, text).with_files(files.clone())),
            until: None,
        };
        let prepare = |engine: &mut Engine, is_new| {
            if let Some(twin) =
                engine.layout().units[unit].real.as_ref().map(|real| real.twin).filter(|_| is_new)
            {
                engine.reseed(twin, seed);
            }
            if engine.mode(unit) == Mode::Real {
                engine.execute(Command::Swap { unit, to: Mode::Shadow, sync: false }, &mut ()).ok();
            }
        };
        let (builder, mut collector) = (
            Builder {
                registry: self.registry,
                pinned: Some((self.name, self.tuned.clone().into_iter().chain(tuned).collect())),
            },
            Collector { unit, trace: Trace::default() },
        );
        replay::feed(self.paths, (&options, &builder), &mut collector, prepare)?;
        Ok(collector.trace)
    }
}
