//! What only a broken model can show.

use std::io::Read;

use flatbridge_engine::PortId;
use flatbridge_files::Source;
use flatbridge_models::{Context, Model, Registry, Snapshot};
use flatbridge_runtime::realtime::{Loop, LoopConfig, link};

use crate::config::Bench;

struct Panics(());

impl Model for Panics {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.0
    }

    fn step(&mut self, _: &mut Context, _: f64) {
        panic!("on purpose");
    }
}

#[test]
fn a_panic_leaves_outputs_in_their_safe_state() {
    let mut registry = Registry::built_in();
    registry.add("panics", 1, "", |_| Panics(()));
    let text =
        "[units.u]\nmodel = 'panics'\n[ports.inhibit]\nkind = 'gpio'\ndirection = 'out'\nsafe = 'active'";
    let Bench { settings, engine } =
        Bench::parse(&Source::new("bench.toml", text), &Default::default(), &registry).unwrap();
    let folder = std::env::temp_dir().join(format!("flatbridge-panic-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    let driver = flatbridge_runtime::ports::open(
        &settings.ports[PortId(0)],
        engine.layout(),
        PortId(0),
        &folder,
        settings.scheduling.priority,
    )
    .unwrap();
    let mut line = flatbridge_runtime::run_folder::connect_socket(&folder.join("inhibit")).unwrap();
    std::fs::remove_dir_all(folder).unwrap();

    let mut realtime =
        Loop::new(engine, vec![driver], link::pair().unwrap().1, LoopConfig::default()).unwrap();
    assert!(std::thread::spawn(move || realtime.run(None)).join().is_err());
    let mut levels = String::new();
    line.read_to_string(&mut levels).unwrap();
    assert_eq!(levels, "0 0\n1 0\n");
}
