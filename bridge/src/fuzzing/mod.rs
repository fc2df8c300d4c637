//! What the targets in fuzz/ do with their input. Each must return, whatever it is given.

mod boards;
mod links;
mod programs;

use std::cell::RefCell;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use flatbridge_engine::{Command, Engine, EngineSnapshot, Framing, Output, Piece, PortId, Truth};
use flatbridge_files::Source;
use flatbridge_models::{BusKind, CanFrame, Direction, Fields, Frame, Registry, Rng, Time, Wire};
use flatbridge_record::export::{Export, Format};
use flatbridge_record::{Checkpoint, Note, convert, replay};
use flatbridge_runtime::exec::ExecServer;
use flatbridge_runtime::realtime::{LockstepServer, Loop, LoopConfig, link};
use flatbridge_runtime::sys::heap_calls;
use flatbridge_runtime::{ports, run_folder};

pub use self::boards::boards;
pub use self::links::links;
pub use self::programs::programs;
use crate::config::{Bench, Builder, Settings};
pub use crate::learn::learn_from_anything as captures;
pub use crate::report::report_on_anything as results;
use crate::scenario::Scenario;

const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../config");
const BENCHES: [&str; 3] = ["full.toml", "payloads.toml", "pci.toml"];

/// An example bench, with every unit running.
struct Booted {
    settings: Settings,
    engine: Engine,
    snapshot: EngineSnapshot,
}

thread_local! {
    static BOOTED: RefCell<[Option<Booted>; BENCHES.len()]> = RefCell::default();
}

fn boot(file: &str) -> Booted {
    let path = format!("{CONFIG}/{file}");
    let source = Source::read(path.as_ref()).expect("the example is there");
    let Bench { settings, mut engine } = parse(&source).expect("the example is sound");
    engine.force_power();
    engine.advance(Time::ZERO + Duration::from_secs(3), &mut ());
    // Putting the flash back would take most of each run.
    Booted { snapshot: engine.snapshot_without_memories(), settings, engine }
}

fn parse(source: &Source) -> Option<Bench> {
    Bench::parse(source, &Default::default(), &Registry::built_in()).ok()
}

fn with_bench(choice: u8, work: impl FnOnce(&Settings, &mut Engine)) {
    let which = usize::from(choice) % BENCHES.len();
    BOOTED.with_borrow_mut(|all| {
        let Booted { settings, mut engine, snapshot } =
            all[which].take().unwrap_or_else(|| boot(BENCHES[which]));
        work(&settings, &mut engine);
        all[which] =
            Some(Booted { settings, engine: engine.restored(&snapshot).expect("it is its own"), snapshot });
    });
}

/// Steps of a kind, a target, a length and that many bytes. Some get their checksum mended, to reach the models.
fn play(engine: &mut Engine, mut steps: &[u8]) {
    let layout = engine.layout().clone();
    let links: Vec<_> = layout.units.iter().flat_map(|unit| &unit.links).collect();
    while let (&[kind, target, length, ref rest @ ..], false) = (steps, links.is_empty()) {
        let (link, bytes);
        (link, (bytes, steps)) =
            (links[usize::from(target) % links.len()], rest.split_at(rest.len().min(length.into())));
        for direction in [Direction::ToUnit, Direction::FromUnit] {
            link.protocol.decode(bytes, direction, &mut Fields(&mut |_| {}));
        }
        link.protocol.decode_reply(&bytes[bytes.len() / 2..], bytes, &mut Fields(&mut |_| {}));

        let (before, bus) = (heap_calls(), layout.ports[link.port].bus.kind);
        match (kind % 4, bytes.split_first_chunk()) {
            _ if bus.is_clocked() => {
                let read = &mut [0; 256][..if bus == BusKind::Spi { bytes.len() } else { kind.into() }];
                let [resumes, continues, holds] =
                    [0, 1, 2].map(|bit| bus != BusKind::Pci && kind >> bit & 1 != 0);
                let (address, framing) = (link.address.unwrap_or(0), Framing { resumes, continues, holds });
                engine.transfer(
                    link.port,
                    Piece { address, written: bytes, framing, ..Piece::default() },
                    read,
                    &mut (),
                );
            }
            (0, Some((&id, data))) if bus == BusKind::Can => {
                let (id, data) = (u32::from_le_bytes(id) >> 3, data.iter().copied().take(8).collect());
                let frame = CanFrame { id, extended: id > 0x7FF, data, ..CanFrame::default() };
                engine.receive(link.port, Wire::Can(&frame), &mut ());
            }
            (0, _) if bus == BusKind::Uart => engine.receive(link.port, Wire::Bytes(bytes), &mut ()),
            _ => {
                let mut frame = Frame::from(bytes);
                link.protocol.repair(&mut frame, Direction::ToUnit);
                link.protocol.encode(&frame, Direction::ToUnit, 0, &mut |wire| {
                    engine.receive(link.port, wire, &mut ())
                });
            }
        }
        engine.advance(engine.now() + Duration::from_millis(1 << (kind >> 5)), &mut ());
        assert_eq!(heap_calls(), before, "the engine used the heap");
    }
}

/// Every protocol's framer and decoder, and the model behind it.
pub fn wires(input: &[u8]) {
    if let Some((&choice, steps)) = input.split_first() {
        with_bench(choice, |_, engine| play(engine, steps));
    }
}

/// Keys, commands, conditions and faults. A fault that is accepted is put to work.
pub fn commands(input: &[u8]) {
    with_bench(input.len() as u8, |settings, engine| {
        crate::control::parse_as_anything(engine.layout(), input);
        let text = String::from_utf8_lossy(input);
        if let Ok(fault) = crate::control::parse_fault(engine.layout(), &settings.ports, &text) {
            engine.execute(Command::AddFault(fault), &mut ()).ok();
            play(engine, &noise(300));
        }
    });
}

/// The mirror, the ground link, slcan, KISS and the head of an HTTP request.
pub fn packets(input: &[u8]) {
    crate::web::check_as_request(input);
    if let Ok((header, values)) = flatbridge_runtime::mirror::Header::parse(input) {
        let mut engine =
            parse(&Source::new("bench.toml", "host.peer = 'host:1'")).expect("it is sound").engine;
        let values: Vec<f64> = values.chain([0.0; 7]).take(7).collect();
        let truth = Truth { time: header.time, idle_until: header.until, values: &values };
        engine.take_truth(truth, &mut ()).ok();
        engine.advance(Time::ZERO + Duration::from_millis(3), &mut ());
    }
    if let Some(command) = crate::ground::Telecommand::parse(input, 2000) {
        command.line(None).ok();
        command.line(crate::token::Token::new(&[7; 16]).as_ref()).ok();
    }
    flatbridge_runtime::ports::SlcanParser::default().feed(input, |_| {});
    let (mut kiss, mut inbox, mut rest) = (ports::KissParser::default(), ports::Inbox::default(), input);
    while !rest.is_empty() {
        rest = &rest[kiss.feed(rest, &mut inbox, &mut Default::default())..];
        inbox.drain(|_| {});
    }
}

const SOCKET_BENCH: &str = "
    lockstep = { with = ['flight'], when_lost = 'wait' }
    [ports]
    spi.kind = 'spi'
    i2c.kind = 'i2c'
    line = { kind = 'gpio', direction = 'in', appears_as = 'gpiochip0:0' }
    can = { kind = 'can', appears_as = 'can0' }
    uart = { kind = 'uart', appears_as = '/dev/ttyS0' }
    pci = { kind = 'pci', desk = 'spi' }
    bell.kind = 'pci'
    [units]
    mag = { model = 'rm3100', port = 'spi' }
    adc = { model = 'ads1115', port = 'i2c' }
    node = { model = 'canopen-wheel', port = 'can', boot_time = 0 }
    wheel = { model = 'nsp-wheel', port = 'uart', boot_time = 0 }
    timer = { model = 'pci-timer', port = 'pci', address = 0 }
    memory = { model = 'pci-memory', port = 'pci', address = 1 }";

/// The loop itself and its sockets: steps of a socket, a length and that many bytes. No bytes is a new client.
pub fn sockets(mut steps: &[u8]) {
    let Bench { settings, engine } = parse(&Source::new("bench.toml", SOCKET_BENCH)).expect("it is sound");
    let folder = scratch("sockets");
    std::fs::create_dir(&folder).expect("the temporary folder has room");
    let open = |port| {
        ports::open(&settings.ports[port], engine.layout(), port, &folder, settings.scheduling.priority)
            .expect("it is virtual")
    };
    let drivers = settings.ports.ids().map(open).collect();
    let listener = run_folder::listen(&folder.join("lockstep")).expect("the folder is ours");
    let lockstep_server = settings.lockstep.map(|lockstep| LockstepServer::new(listener, lockstep.slice));
    let plan = LoopConfig { lockstep: settings.lockstep, lockstep_server, ..LoopConfig::default() };
    let mut bench = link::pair().and_then(|link| Loop::new(engine, drivers, link.1, plan)).expect("it opens");
    let listener = run_folder::listen(&folder.join("exec")).expect("the folder is ours");
    bench.serve_exec_on(ExecServer::new(listener, settings.manifest, None).expect("the manifest is small"));

    let names = ["pci", "spi", "i2c", "line", "bell", "lockstep", "exec"];
    let connect = |name| {
        let client = run_folder::connect_socket(&folder.join(name)).expect("it listens");
        client.set_nonblocking(true).map(|()| client).expect("it is open")
    };
    let mut clients = names.map(connect);
    // Fewer than a listener's queue holds, so that connecting never blocks.
    for _ in 0..100 {
        let &[choice, length, ref rest @ ..] = steps else { break };
        let (which, bytes);
        (which, (bytes, steps)) =
            (usize::from(choice) % names.len(), rest.split_at(rest.len().min(length.into())));
        match bytes {
            [] => clients[which] = connect(names[which]),
            _ if choice == 0 => _ = clients[which].write(&ports::seal_pci_request(bytes)),
            // Chance alone would seldom get a message's length right.
            _ if names[which] == "exec" && choice < 128 => {
                _ = clients[which].write(&[&(bytes.len() as u32).to_le_bytes(), bytes].concat());
            }
            _ => _ = clients[which].write(bytes),
        }
        let before = heap_calls();
        (0..4).try_for_each(|_| bench.pass_at_once()).expect("nothing that a client sends ends this bench");
        assert_eq!(heap_calls(), before, "the loop used the heap");
    }
    std::fs::remove_dir_all(folder).ok();
}

fn scratch(name: &str) -> PathBuf {
    std::env::temp_dir().join(format!("flatbridge-fuzz-{}-{name}", std::process::id()))
}

fn noise(length: usize) -> Vec<u8> {
    let mut rng = Rng::new(1, "noise");
    (0..length).map(|_| rng.next_u64() as u8 % 24).collect()
}

/// A device file, or a DBC file whose node is `Battery`, on each bus that takes it.
pub fn devices(input: &[u8]) {
    let text = String::from_utf8_lossy(input).into_owned();
    let (name, node) = if text.contains("BO_") { ("a.dbc", "node = 'Battery'") } else { ("a.toml", "") };
    for bus in ["uart", "can", "spi", "i2c"] {
        let bench = format!(
            "bench.tick = 10\nports.p.kind = '{bus}'\n[units.u]\nport = 'p'\nmodel = '{name}'\n{node}"
        );
        if let Some(mut bench) =
            parse(&Source::new("bench.toml", &bench).with_files([(name.into(), text.clone())].into()))
        {
            bench.engine.advance(Time::ZERO + Duration::from_millis(600), &mut ());
            play(&mut bench.engine, &noise(200));
        }
    }
}

/// An EDS or DCF file. Whatever follows a zero byte is traffic for its node.
pub fn data_sheets(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
    flatbridge_files::device::check(&Source::new("a.eds", &text), &Registry::default(), Bench::load_engine)
        .ok();
    let bench = "bench.tick = 10\nports.p.kind = 'can'\n\
                 units.u = { port = 'p', model = 'a.eds', address = 1, autostart = true }";
    if let Some(mut bench) =
        parse(&Source::new("bench.toml", bench).with_files([("a.eds".into(), text)].into()))
    {
        bench.engine.advance(Time::ZERO + Duration::from_millis(100), &mut ());
        play(&mut bench.engine, parts.next().unwrap_or(&noise(200)));
    }
}

/// A bench file, or a scenario.
pub fn benches(input: &[u8]) {
    let source = Source::new(format!("{CONFIG}/a.toml"), &String::from_utf8_lossy(input));
    if let Some(mut bench) = parse(&source) {
        bench.engine.advance_within(Time::ZERO + Duration::from_secs(1), 100, &mut ());
    } else if Scenario::is_one(&source) {
        let bench = format!("{CONFIG}/cubesat.toml");
        Scenario::parse(&source, Some(bench.as_ref()), &Default::default(), &Registry::built_in()).ok();
    }
}

/// A schema in JSON with a value on the next line, or bytes to write over a part of a stored state.
pub fn states(input: &[u8]) {
    let mut lines = input.splitn(2, |&byte| byte == b'\n');
    if let (Some(Ok(schema)), Some(mut bytes)) = (lines.next().map(serde_json::from_slice), lines.next()) {
        if let Ok(value) = convert::decode(&schema, &mut bytes) {
            convert::Encoder::default().encode(&schema, &value, None).ok();
        }
        return;
    }
    let [choice, low, high, patch @ ..] = input else { return };
    let folder = |format| PathBuf::from(format!("{CONFIG}/../tests/data/format{format}/swaps"));
    let mut checkpoint =
        Checkpoint::read(&folder(1 + choice % 2).join("middle.checkpoint")).expect("the fixture is there");
    let state = &mut checkpoint.snapshot.state;
    let start = usize::from(u16::from_le_bytes([*low, *high])) % state.len();
    for (byte, new) in state[start..].iter_mut().zip(patch) {
        *byte = *new;
    }
    let source = Source::read(&folder(1).join("bench.toml")).expect("the fixture is there");
    checkpoint.restore(parse(&source).expect("the fixture is sound").engine).ok();
}

struct Blind;

impl Output for Blind {
    fn transmit(&mut self, _: PortId, _: Wire) {}
}

impl replay::Viewer for Blind {
    fn begin(&mut self, bench: &replay::Bench, _: Vec<(Time, Note)>) -> bool {
        self.confirm(bench)
    }

    fn confirm(&mut self, _: &replay::Bench) -> bool {
        true
    }

    fn end(&mut self, _: Time) {}
}

/// A recording, or a checkpoint.
pub fn recordings(input: &[u8]) {
    let covered = &input[..input.len().saturating_sub(4)];
    Checkpoint::decode(&[covered, &crc32fast::hash(covered).to_le_bytes()].concat()).ok();
    let path = scratch("run.mcap");
    std::fs::write(&path, input).expect("the temporary folder has room");
    let until = Some(Time::ZERO + Duration::from_secs(3));
    let paths = vec![path.clone()];
    crate::config::replay(&paths, &replay::Options { bench: None, until }, &Registry::built_in()).ok();
    flatbridge_record::diff::diff([&paths, &paths], Duration::ZERO).ok();
    let builder = Builder { registry: &Registry::built_in(), pinned: None };
    replay::excerpt(
        &paths,
        Time::ZERO + Duration::from_secs(1)..=Time::ZERO + Duration::from_secs(3),
        &builder,
        &mut Blind,
    )
    .ok();
    for format in [Format::Csv, Format::Candump, Format::Pcapng, Format::Html, Format::Ch10, Format::Mcap] {
        Export::new(paths.clone(), &[], &[])
            .map(|mut export| export.write(format, &mut Vec::new()).ok())
            .ok();
    }
    std::fs::remove_file(path).ok();
}

#[test]
fn every_target_takes_the_examples_noise_and_all_that_fuzzing_has_found() {
    let folders =
        ["devices", "scenarios", "../tests/data/format1", "../tests/data/results1", "../fuzz/finds"];
    let files =
        folders.iter().flat_map(|folder| std::fs::read_dir(format!("{CONFIG}/{folder}")).unwrap()).flatten();
    let inputs: Vec<_> = files
        .filter(|file| file.path().is_file())
        .map(|file| std::fs::read(file.path()).unwrap())
        .chain([noise(3000)])
        .collect();
    assert!(inputs.len() > 15);
    for input in &inputs {
        wires(&input[..input.len().min(4096)]);
        [
            commands,
            packets,
            sockets,
            devices,
            data_sheets,
            benches,
            recordings,
            states,
            links,
            boards,
            captures,
            programs,
            results,
        ]
        .iter()
        .for_each(|target| target(input));
    }
}
