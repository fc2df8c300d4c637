//! What only a broken model can show.

use std::io::{Read, Write};

use flatbridge_engine::{Outcome, PortId};
use flatbridge_files::Source;
use flatbridge_models::{Context, Model, Registry, Snapshot};
use flatbridge_runtime::realtime::{Loop, LoopConfig, StopReason, link};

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
    assert!(matches!(realtime.run(None), StopReason::Panicked));
    drop(realtime);
    let mut levels = String::new();
    line.read_to_string(&mut levels).unwrap();
    assert_eq!(levels, "0 0\n1 0\n");
}

#[test]
fn a_panic_does_not_keep_a_real_unit_from_being_told_to_rest() {
    let mut registry = Registry::built_in();
    registry.add("panics", 1, "", |_| Panics(()));
    let text = "[ports]\nflight = { kind = 'uart' }\nreal = { kind = 'uart' }\n[units]\nbroken = { model = 'panics' }\n\
        wheel = { model = 'nsp-wheel', port = 'flight', real_port = 'real', mode = 'real', real_timeout = '1 min' }";
    let Bench { settings, engine } =
        Bench::parse(&Source::new("bench.toml", text), &Default::default(), &registry).unwrap();
    let folder = std::env::temp_dir().join(format!("flatbridge-panic-rest-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    let open = |port| {
        flatbridge_runtime::ports::open(&settings.ports[port], engine.layout(), port, &folder, 0).unwrap()
    };
    let drivers = engine.layout().ports.ids().map(open).collect();
    let mut wheel = std::fs::File::options().read(true).write(true).open(folder.join("real")).unwrap();
    std::fs::remove_dir_all(&folder).unwrap();

    // The request for idle, and a real wheel's refusal of it. The reads that follow go unanswered.
    let refuse = std::thread::spawn(move || {
        let mut request = [0; 13];
        wheel.read_exact(&mut request).unwrap();
        wheel.write_all(&[0xC0, 0x11, 0x20, 0x88, 0, 0, 0, 0, 0, 0, 0x70, 0x12, 0xC0]).unwrap();
        (request, wheel)
    });
    let mut realtime = Loop::new(engine, drivers, link::pair().unwrap().1, LoopConfig::default()).unwrap();
    assert!(matches!(realtime.run(None), StopReason::Panicked));
    let unit = realtime.engine().layout().find_unit("wheel").unwrap();
    assert_eq!(realtime.engine().status(unit).outcome, Some(Outcome::Refused));
    assert_eq!(refuse.join().unwrap().0, [0xC0, 0x20, 0x11, 0x88, 0, 0, 0, 0, 0, 0, 0x17, 0x3B, 0xC0]);
}
