//! Old checkpoints and recordings, opened by models that have changed since.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flatbridge_engine::Engine;
use flatbridge_files::Source;
use flatbridge_models::quantity::RATIO;
use flatbridge_models::schema::{OldState, Schema, Value};
use flatbridge_models::{
    Context, Control, Fields, Input, Intent, Link, Memory, Model, Registry, Signal, SignalId, Snapshot,
    SnapshotError, Timer, Wire,
};
use flatbridge_record::replay::{Options, Replay};
use flatbridge_record::{Checkpoint, CheckpointError, find_segments};
use serde::{Deserialize, Serialize};

use crate::config::{self, Bench};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data");

fn run(engine: &mut Engine, milliseconds: u64) {
    engine.advance(engine.now() + Duration::from_millis(milliseconds), &mut ());
}

fn get(engine: &Engine, name: &str) -> f64 {
    engine.get(engine.layout().find_signal(name).unwrap())
}

/// A model whose state is an `S`, and whose signals show what `step` returns.
struct Counter<S> {
    state: S,
    signals: Vec<Signal>,
    step: fn(&mut S) -> Vec<f64>,
    migrate: fn(&mut OldState),
}

impl<S: Snapshot + Send> Model for Counter<S> {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn migrate(&self, old: &mut OldState) {
        (self.migrate)(old);
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        for (&signal, value) in self.signals.iter().zip((self.step)(&mut self.state)) {
            cx.set(signal, value);
        }
    }
}

fn counter<S: Snapshot + Copy + Send + Sync + 'static>(
    version: u32,
    names: &'static [&str],
    state: S,
    step: fn(&mut S) -> Vec<f64>,
    migrate: fn(&mut OldState),
) -> Engine {
    let mut registry = Registry::built_in();
    registry.add("counter", version, "", move |unit| {
        let signals = names.iter().map(|name| unit.real(name, RATIO, "")).collect();
        Counter { state, signals, step, migrate }
    });
    Bench::load_engine(&Source::new("bench.toml", "units.n.model = 'counter'"), &registry).unwrap()
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct First {
    steps: u16,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Second {
    stride: u32,
    steps: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Renamed {
    ticks: u16,
}

/// The first version of the model after 300 steps, as a file.
fn saved(version: u32) -> Checkpoint {
    let step = |state: &mut First| {
        state.steps += 1;
        vec![state.steps.into()]
    };
    let mut engine = counter(version, &["count"], First { steps: 0 }, step, |_| {});
    run(&mut engine, 300);
    let snapshot = engine.snapshot();
    Checkpoint::decode(&Checkpoint::new(engine.layout(), snapshot, Default::default()).encode()).unwrap()
}

fn second(version: u32) -> Engine {
    let step = |state: &mut Second| {
        state.steps += state.stride;
        vec![state.stride.into(), state.steps.into()]
    };
    counter(version, &["stride", "count"], Second { stride: 7, steps: 0 }, step, |_| {})
}

fn renamed(version: u32, names: &'static [&str]) -> Engine {
    let step = |state: &mut Renamed| {
        state.ticks += 1;
        vec![state.ticks.into()]
    };
    counter(version, names, Renamed { ticks: 0 }, step, |old| {
        let steps = old.state.remove("steps").unwrap();
        old.state.insert("ticks", steps);
        old.rename_signal("count", "total");
    })
}

#[test]
fn a_model_gains_a_field_and_a_signal_and_its_older_checkpoint_restores() {
    for version in [1, 2] {
        let mut engine = saved(1).restore(second(version)).unwrap();
        assert_eq!(
            [get(&engine, "n.count"), get(&engine, "n.stride"), get(&engine, "plant.attitude.w")],
            [300.0, 0.0, 1.0]
        );
        run(&mut engine, 10);
        assert_eq!([get(&engine, "n.count"), get(&engine, "n.stride")], [370.0, 7.0]);
    }
}

#[test]
fn a_new_version_brings_renamed_state_forward() {
    let mut engine = saved(1).restore(renamed(2, &["total"])).unwrap();
    assert_eq!(get(&engine, "n.total"), 300.0);
    run(&mut engine, 10);
    assert_eq!(get(&engine, "n.total"), 310.0);
}

#[test]
fn state_that_would_be_lost_or_misread_is_refused() {
    let refusal = |version, engine| saved(version).restore(engine).err().unwrap();
    assert!(
        matches!(refusal(1, renamed(1, &["total"])), CheckpointError::MissingSignal(name) if name == "n.count")
    );
    assert!(
        refusal(1, renamed(1, &["count"]))
            .to_string()
            .contains("`units/n/model` does not fit this flatbridge: it has a field `steps`")
    );
    assert!(matches!(refusal(3, second(2)), CheckpointError::LaterVersion { stored: 3, current: 2, .. }));
}

/// The next version of a built-in model. Its state has a new field, and a new signal comes before all of its others.
struct Grown {
    inner: RefCell<Box<dyn Model>>,
    added: u32,
    /// Whether it has stopped answering, which stands for a corrected behaviour.
    is_deaf: bool,
}

impl Snapshot for Grown {
    fn save<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a mut [u8], SnapshotError> {
        self.inner.borrow_mut().state().save(self.added.save(buffer)?)
    }

    fn restore<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8], SnapshotError> {
        let rest = self.added.restore(bytes)?;
        assert_eq!(self.added, 42);
        self.inner.get_mut().state().restore(rest)
    }

    fn schema(&self) -> Option<Schema> {
        let inner = self.inner.borrow_mut().state().schema()?;
        Some(Schema::Struct(vec![("added".into(), Schema::Unsigned), ("inner".into(), inner)]))
    }
}

macro_rules! forward {
    ($($method:ident($($argument:ident: $kind:ty),*);)*) => {$(
        fn $method(&mut self, cx: &mut Context, $($argument: $kind),*) {
            self.inner.get_mut().$method(cx, $($argument),*)
        }
    )*};
}

impl Model for Grown {
    fn state(&mut self) -> &mut dyn Snapshot {
        self
    }

    fn memories(&mut self) -> &mut [Memory] {
        self.inner.get_mut().memories()
    }

    fn migrate(&self, old: &mut OldState) {
        self.inner.borrow().migrate(old);
        old.state = Value::Struct(vec![("inner".into(), std::mem::take(&mut old.state))]);
    }

    fn receive(&mut self, cx: &mut Context, link: Link, frame: &[u8]) {
        if !self.is_deaf {
            self.inner.get_mut().receive(cx, link, frame);
        }
    }

    fn target(&mut self) -> Option<&mut dyn flatbridge_models::Target> {
        self.inner.get_mut().target()
    }

    fn image(&self, cx: &Context, link: Link, image: &mut [u8]) {
        self.inner.borrow().image(cx, link, image);
    }

    fn command_real(&self, cx: &mut Context, link: Link, intent: Intent) {
        self.inner.borrow().command_real(cx, link, intent);
    }

    fn interpret(&self, answer: &[u8], fields: &mut Fields) {
        self.inner.borrow().interpret(answer, fields);
    }

    forward! {
        start(); boot(); halt(); adopt(); step(dt: f64); timer(timer: Timer);
        transact(link: Link, written: &[u8], read: &mut [u8]);
        overhear(control: Control, wire: Wire);
        event(line: Input<bool>, level: bool);
    }
}

/// Every model grown, or only the one that is to be `deaf`.
fn grown_models(deaf: Option<&str>) -> Registry {
    let (mut registry, is_deaf) = (Registry::built_in(), deaf.is_some());
    for model in Registry::built_in().iter().filter(|model| deaf.is_none_or(|name| name == model.name())) {
        let model = model.clone();
        let (name, version) = (model.name().to_owned(), model.version() + 1);
        registry.add(&name, version, "", move |unit| {
            unit.count("added", "");
            Grown { inner: model.build(unit).into(), added: 42, is_deaf }
        });
    }
    registry.mark_built_in();
    registry
}

/// The folders of every stored format that hold `file`.
fn fixtures_with(file: &str) -> Vec<PathBuf> {
    let list = |folder: &Path| folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    let formats = ["format1", "format2"].map(|format| Path::new(STORED).join(format));
    let found: Vec<_> =
        formats.iter().flat_map(|format| list(format)).filter(|folder| folder.join(file).exists()).collect();
    assert!(found.len() >= 12);
    found
}

fn replay(folder: &Path, registry: &Registry) -> Replay {
    let segments = find_segments(&[folder.into()]).unwrap();
    config::replay(&segments, &Options::default(), registry).unwrap_or_else(|error| panic!("{error}"))
}

#[test]
fn every_built_in_model_grows_and_the_stored_checkpoints_run_on_alike() {
    for folder in fixtures_with("middle.checkpoint") {
        let [plain, grown] = [Registry::built_in(), grown_models(None)].map(|registry| {
            let bench =
                Path::new(STORED).join("format1").join(folder.file_name().unwrap()).join("bench.toml");
            let fresh = Bench::load_engine(&Source::read(&bench).unwrap(), &registry).unwrap();
            let mut engine =
                Checkpoint::read(&folder.join("middle.checkpoint")).unwrap().restore(fresh).unwrap();
            run(&mut engine, 300);
            engine
        });
        assert!(grown.layout().signals.len() > plain.layout().signals.len());
        for (index, signal) in plain.layout().signals.iter().enumerate() {
            let values =
                |engine: &Engine, id| [engine.get(id), engine.signals().reported(id)].map(f64::to_bits);
            let same = grown.layout().find_signal(&signal.name).unwrap();
            assert_eq!(values(&grown, same), values(&plain, SignalId(index)), "{folder:?}: {}", signal.name);
        }
    }
}

#[test]
fn every_built_in_model_grows_and_the_stored_recordings_replay() {
    for folder in fixtures_with("run0001-002.mcap") {
        let replay = replay(&folder, &grown_models(None));
        assert!(replay.divergence.is_none() && replay.drift.is_none() && replay.samples > 0, "{folder:?}");
        assert!(replay.caveats.iter().any(|note| note.starts_with("`plant` was recorded with version")));
    }
}

#[test]
fn a_corrected_model_is_named_where_the_replay_parts_from_the_recording() {
    let replay = replay(&Path::new(STORED).join("format1/cubesat"), &grown_models(Some("st16")));
    let divergence = replay.divergence.unwrap();
    // The wheels share its port, and their model has changed since the recording too.
    assert_eq!(divergence.changed_units, ["wheel_x", "wheel_y", "tracker"]);
    assert!(divergence.recorded.starts_with("port nsp < C0") && divergence.replayed.starts_with("nothing"));
}
