//! What every registered model must do, on each bus that it can use.

use std::collections::BTreeSet;
use std::sync::Arc;

use flatbridge_engine::{BitChange, Effect, Fault, FrameFault, Layout, Monitored};
use flatbridge_models::{BusKind, Declaration, Direction, Fields, ModelType, Rng};
use flatbridge_runtime::sys::heap_calls;

use super::*;
use crate::config::describe_model;
use crate::control::parse_fault;

const PORT: usize = 0;
const CSP_REQUESTS: &str =
    "82206000 01020304, 82222000 00, 82226000 0F, 82222001 02 00000000, 8222A000 01 01 0001, 82252000";
const ANTENNA_REQUESTS: &str = "82706000 0102, 8272A000 41524D, 8272E000 01, 82732000, 82712000 80078007";
/// One for each way of framing.
const DEVICE_FILES: [&str; 16] = [
    "config/devices/camera.toml",
    "config/devices/antenna.toml",
    "config/devices/charger.eds",
    "config/devices/gyro.toml",
    "config/devices/pressure-sensor.toml",
    "config/devices/radio.toml",
    "config/devices/sun-sensor.toml",
    "config/devices/thermometer.toml",
    "tests/data/devices/cobs.toml",
    "tests/data/devices/cubeadcs.toml",
    "tests/data/devices/fifo.toml",
    "tests/data/devices/ina226.toml",
    "tests/data/devices/nsp-wheel.toml",
    "tests/data/devices/smart-battery.toml",
    "tests/data/devices/spi-commands.toml",
    "tests/data/devices/xbee.toml",
];

/// Frames that each model understands, with their checksums left to the protocol. The first is always answered alike.
fn requests(model: &str, bus: BusKind) -> Vec<Vec<u8>> {
    let kiss = CSP_REQUESTS.replace(',', " 00000000,") + " 00000000";
    let text = match (model, bus) {
        ("ads1115", _) => "01, 01 C383, 00, 01 42E4, 03 8000, 02 0000, 01 5298",
        ("canopen-wheel", _) => {
            "063C 4008100000000000, 063C 6000000000000000, 0000 013C, 063C 2F04400105000000, 063C 2305400100002041, \
             063C 2F01180201000000, 0080, 063C 2B0018050A000000, 063C 2F0440010D000000, \
             063C 2110200008000000, 063C 0001020304050607, 063C 1D08000000000000, 063C C4501F0100000000, \
             063C 8101020304050607, 063C C100000000000000, 063C A40810007F000000, 063C A300000000000000, \
             063C A2047F0000000000, 063C 2B15100064000000, 063C 2F01180602000000, 0080 02, 063C 2F04400107000000, \
             0000 8200"
        }
        ("charger.eds", _) => {
            "0605 4008100000000000, 0605 6000000000000000, 0000 0105, 0205 E80301, 0305 0700, 0080, 0605 2B01200164000000, \
             0605 2100210008000000, 0605 0001020304050607, 0605 1D08000000000000, 0605 C000210000000000, \
             0605 8101020304050607, 0605 C100000000000000, 0605 A40021007F000000, 0605 A300000000000000, \
             0605 A2017F0000000000, 0605 2300180185010080, 0605 2F001A0000000000, 0605 23001A0140000220, \
             0605 2F001A0001000000, 0605 2300180185010000, 0605 8000000000000000, 0000 8200"
        }
        ("imtq", _) => {
            "02, 04, 43, 06 E803 30F8 0000 F401, 07 E803 0000 18FC 0000, 09 0200, 4A, 41, 48, 49, 03, 08 00, 47, \
             81 0020, 82 00A0 FFFFFFFFFFFFEF7F, 82 01A0 FFFFFFFFFFFFEF7F, 83 0020, AA A5"
        }
        ("ina226", _) => "FE, 05 0200, 03, 00 4E03, 06 8401, 07 0001, 06, 00 8000",
        ("nsp-wheel", _) => {
            "201180 0000, 201181 00000520 0000, 201188 0003 0000C842 0000, 201187 151B00 0000, \
             201188 28 0000803F 0000, 201183 00100000 0102 0000, 201182 00100000 00 0000, 201181 0000"
        }
        ("p31u", BusKind::Can) => CSP_REQUESTS,
        ("p31u", BusKind::Uart) => &kiss,
        ("p31u", _) => "01 55, 08 00, 09 0F, 0A 01 01 0001, 0D 00 02 01, 12, 08, 11 01, 15 01, 15 02, 14",
        ("rm3100", BusKind::Spi) => "B6 00, 00 70, 01 79, A4 000000000000000000, B4 00, 33 8F, 04 0032",
        ("rm3100", _) => "36, 00 70, 01 79, 24, 34, 33 8F, 04 0032",
        ("sd-card", _) => {
            "40 00000000 95 FFFF, 48 000001AA 87 FFFFFFFFFFFF, 41 40000000 01 FFFF, 7A 00000000 01 FFFFFFFFFFFF, 49 00000000 01 FFFF, \
             52 00000001 01 FFFFFFFF, 4C 00000000 01 FFFF, 60 00000000 01 FFFF, 61 000000FF 01 FFFF, 66 00000000 01 FFFFFF"
        }
        ("st16", _) => {
            "0E1180 0000, 0E1181 00200000 0000, 0E1192 0B7F0000 0000, 0E118B 0B 0000, 0E118D 0000 2C01 0000, 0E1189 0400 20 0000, \
             0E1192 13FF0F00 0000, 0E118A 6000 01 0000"
        }
        ("stim300", _) => {
            "4E0D, 430D, 490D, 540D, 450D, 534552564943454D4F44450D, 610D, 6420372C310D, 7520612C340D, \
             730D, 590D, 78204E0D, 5554494C4954594D4F44450D, 247366732C312C37300D, \
             24786E2C3135300D, 520D"
        }
        ("sx1262", _) => {
            "1D 0320 00 000000, 8A 01, 8B 07 04 01 00, 8C 0008 00 02 01 00, 08 FFFF 0203 0000 0000, 0E 00 A55A, 83 000000, \
             12 000000, 02 FFFF, 82 000100, C5, 1E 00 00 0000, 14 00000000, 0D 0740 3444, 80 00, 84 04"
        }
        ("sx1276", _) => {
            "42 00, 81 80, 81 81, 8D 80, 80 A55A, A2 02, 81 83, 12 00, 92 FF, 81 85, 81 86, 81 87, C0 40, 00 0000, 18 00000000"
        }
        ("trxvu", _) => "21, 22, 24, 1A, 40, CC, AA, AB",
        ("ublox-gnss", _) => {
            "B562 0A04 0000 0000, B562 0601 0300 010701 0000, B562 0608 0600 6400 0100 0100 0000, B562 0107 0000 0000, \
             B562 068A 0900 00070000 25009120 01 0000, B562 068B 0800 00000000 01002130 0000, B562 0604 0400 00000200 0000, \
             B562 068A 0900 01010100 01002120 01 0000, B562 068C 0800 00060000 FFFFFF0F 0000, B562 068B 0800 00000000 FFFFFF0F 0000, \
             B562 0600 0100 01 0000, B562 0624 0000 0000, B562 0631 0200 0001 0000, B562 0631 0100 00 0000, B562 0135 0000 0000, \
             24 505542582C34302C5A44412C302C31 2A 3030 0D0A"
        }
        ("w25q32", _) => {
            "9F 000000, 06, 06, 02 001000 A55A, 03 000FFF 000000, 05 00, 20 001000, D8 000000, 66, 99, B9, AB"
        }
        ("propulsion-terminal", _) => {
            "00 01 2C13 0000, 00 02 2821 A55A 0000, 00 03 2842 0005 0100 0000, 02 01 2C24 0000, 04 02 2BC1 FFC1 0000, 05 02 F800 1234 0000, 00 01 FC08 0000"
        }
        ("sun-sensor.toml", _) => "00 01 4C13 0000, 00 01 4C23 0000, 00 02 4841 0BB8 0000, 00 01 4C20 0000",
        ("pci-timer" | "pci-serial" | "pci-1553" | "pci-memory", _) => {
            "01 00000000, 02 04000000 06000000, 04 04000000 07000000, 04 20000000 012C0000, 04 24000000 01010000, 04 28000000 01000000, \
             04 28000000 574D564E, 04 2C000000 01000000, 04 0C000000 41000000, 04 14000000 02000000, 05, 06 0102, 03 24000000, 03 20000000"
        }
        ("antenna.toml", BusKind::Can) => ANTENNA_REQUESTS,
        ("antenna.toml", _) => &(ANTENNA_REQUESTS.replace(',', " 00000000,") + " 00000000"),
        ("gyro.toml", BusKind::Spi) => "8F 00, 20 31, A7 00000000000000, 27 01, 20 80",
        ("gyro.toml", _) => "0F, 20 31, 27, 27 01, 20 80",
        ("nsp-wheel.toml", _) => return requests("nsp-wheel", bus),
        ("ina226.toml", _) => return requests("ina226", bus),
        ("pressure-sensor.toml", _) => {
            "01 03 0000 0006 0000, 01 04 0000 0004 0000, 01 06 0020 0003 0000, 01 10 0010 0002 04 0000 0005 0000, 00 06 0010 0001 0000"
        }
        ("radio.toml", _) => "AA55 0100 0000, AA55 0205 20A70600C8 0000, AA55 0302 C0DB 0000, AA55 0400 0000",
        ("thermometer.toml", _) => "58, 54454D503F",
        ("camera.toml", _) => "AA0D00000000, AA0608000200, AA0401000000, AA0E00000100, AA0E0000F0F0",
        ("cubeadcs.toml", _) => "1F7F 9C, 1F7F 11 000000000000",
        ("fifo.toml", BusKind::Spi) => "B0 00, 02 0102, 81 000000, 80 0000, 40 55",
        ("fifo.toml", _) => "30, 02 0102, 01, 00, 40 55",
        ("smart-battery.toml", _) => "09, 01 2C01, 24 02 0102, 23",
        ("spi-commands.toml", _) => "1E 10 00 0000, 0E FE 010203, 7F 0000, 55 00",
        ("xbee.toml", _) => "7E 0002 23 11 00, 7E 0004 23 7E7D13 00",
        ("drv2605", _) => "00, 01 05, 02 7F, 0C 01, 1D 80, 01 80, 30 01",
        ("ds3231", _) => "07, 00 595923, 02 71, 0E 25, 0F 00, 11, 04 311299",
        ("fm24cl64b", _) => "1234, 0000 0102, 0001",
        ("ina219", _) => "00, 05 1000, 00 399B, 02, 03, 00 8000",
        ("isis-ants", _) => "B0, AD, A5 02, BA 01, C3, C7, B4, A9, AC, AA",
        ("lis2mdl", _) => "45, 60 0C, 63 E3, 65 0100, 64, E7, 60 01, 60 20",
        ("lsm6dso", BusKind::Spi) => {
            "8F 00, 10 60 60, 09 66 06, BA 0000, F8 0000000000000000, A0 0000, 01 80, 01 00, 12 01"
        }
        ("lsm6dso", _) => "0F, 10 60 60, 09 66 06, 3A, 78, 20, 01 80, 01 00, 12 01",
        ("max7310", _) => "02, 01 55, 03 0F, 00",
        ("mb85rs64v", _) => "9F 00000000, 06, 02 1FFF 0102, 03 1FFF 0000, 05 00, 01 04, 04",
        ("mcp23017", _) => "00, 00 00FF, 12 A5, 04 00FF, 0C 00FF, 0E, 0A 20",
        ("mcp9808", _) => "06, 05, 02 0100, 01 0049, 08 01",
        ("rv3028", _) => "28, 00 595923, 0A 0100, 0F 85, 0E 00, 10 3A, 25 0155 21, 27 12",
        ("tca9548a", _) => "01, 80, 00",
        ("tmp112", _) => "02, 00, 01 61B0, 01 E3B0, 03 0100",
        ("veml6031", _) => "14, 00 02 00, 00 1C, 04 1000 2000, 10, 17",
        ("veml7700", _) => "07, 00 0203, 01 1000, 04, 06, 03 0100",
        ("cobs.toml", _) => "01 0000, 02 03 000100 0000, 03 0000",
        _ => panic!("list some requests for {model}"),
    };
    let bytes = |frame: &str| {
        let digits = frame.replace(' ', "");
        (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
    };
    text.split(',').map(bytes).collect()
}

struct Case {
    name: String,
    bench: String,
    bus: Option<BusKind>,
    requests: Vec<Vec<u8>>,
    has_power: bool,
}

/// The unit is `u`, on port 0. The line `rail` powers it, and `line` is every other line that it has.
fn cases() -> Vec<Case> {
    let case = |model: &str, written: &str, declaration: &Declaration, bus: Option<BusKind>| {
        let port = match bus.unwrap_or(BusKind::Can) {
            BusKind::Uart => "kind = 'uart', baud = 1843200".into(),
            other => format!("kind = '{}'", other.name()),
        };
        let lines = declaration.inputs.iter().filter(|input| input.unit.is_none());
        let wiring: String = lines
            .map(|line| format!("{} = '{}'\n", line.key, if line.key == "power" { "rail" } else { "line" }))
            .collect();
        let behind = declaration.controls.iter().map(|control| format!("{} = 'behind'\n", control.key));
        // A clock with a battery would not start afresh.
        let battery = if ["ds3231", "rv3028"].contains(&model) { "battery = false\n" } else { "" };
        let wiring = wiring + &behind.collect::<String>() + battery;
        let bench = format!(
            "[bench]\ntick = 100\n[plant]\naltitude = '500 km'\nrate = [0.01, 0, 0.02]\n[ports]\np = {{ {port}, pacing = false }}\n\
             behind = {{ kind = 'uart' }}\nrail = {{ kind = 'gpio', direction = 'in' }}\nline = {{ kind = 'gpio', direction = 'in' }}\n\
             [units.tank]\nmodel = 'cold-gas-tank'\n[units.u]\nmodel = '{written}'\n{wiring}{}",
            bus.map_or("", |_| "port = 'p'")
        );
        let requests = bus.map(|bus| requests(model, bus)).unwrap_or_default();
        Case {
            name: format!("{model} on {bus:?}"),
            bench,
            bus,
            requests,
            has_power: declaration.electrical.is_some(),
        }
    };
    let of_model = |(model, written): (ModelType, String)| {
        let declaration = describe_model(&model, None).1;
        let buses = declaration
            .links
            .first()
            .map_or(vec![None], |link| link.kinds.iter().copied().map(Some).collect());
        buses.into_iter().map(|bus| case(model.name(), &written, &declaration, bus)).collect::<Vec<_>>()
    };
    let from_file = |name| {
        let path = format!("{}/../{name}", env!("CARGO_MANIFEST_DIR"));
        (flatbridge_files::device::load(&Source::read(path.as_ref()).unwrap()).unwrap(), path)
    };
    let mut registry = Registry::built_in();
    crate::add_parts(&mut registry);
    // A tap never answers.
    let built_in = registry
        .iter()
        .filter(|model| model.name() != "tap")
        .map(|model| (model.clone(), model.name().into()));
    built_in.chain(DEVICE_FILES.map(from_file)).flat_map(of_model).collect()
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a test has few of them")]
enum Input {
    Wait(Duration),
    Bytes(Vec<u8>),
    Can(CanFrame),
    Transaction(u32, Vec<u8>, usize),
    Command(Command),
}

impl Case {
    fn booted(&self) -> Rig {
        let mut rig = Rig::new(&self.bench);
        rig.set("port.rail", 1.0).wait(ms(1000)).take(PORT);
        rig
    }

    /// A frame as the bus carries it, with its checksum right.
    fn on_the_wire(&self, engine: &Engine, frame: &[u8]) -> Vec<Input> {
        let link = &engine.layout().units[UnitId(1)].links[0];
        let (mut frame, mut inputs) = (frame.to_vec(), Vec::new());
        match self.bus {
            Some(BusKind::Spi) => inputs.push(Input::Transaction(0, frame.clone(), frame.len())),
            Some(BusKind::Pci) => inputs.push(Input::Transaction(0, frame, 70)),
            Some(BusKind::I2c) => {
                let address = link.address.unwrap();
                inputs.extend([
                    Input::Transaction(address, frame, 0),
                    Input::Wait(ms(1)),
                    Input::Transaction(address, vec![], 140),
                ]);
            }
            _ => {
                link.protocol.repair(&mut frame, Direction::ToUnit);
                link.protocol.encode(&frame, Direction::ToUnit, 0, &mut |wire| {
                    inputs.push(match wire {
                        Wire::Bytes(bytes) => Input::Bytes(bytes.into()),
                        Wire::Can(frame) => Input::Can(frame.clone()),
                    })
                });
            }
        }
        inputs
    }

    fn noise(&self, engine: &Engine, rng: &mut Rng) -> Vec<Input> {
        let bytes: Vec<u8> = (0..rng.next_u64() % 300).map(|_| rng.next_u64() as u8).collect();
        match self.bus {
            None => Vec::new(),
            // Nothing marks the start of a COBS frame, so its sender must end the noise.
            Some(BusKind::Uart) if self.name.starts_with("cobs") => {
                vec![Input::Bytes([bytes, vec![0]].concat())]
            }
            Some(BusKind::Uart) => vec![Input::Bytes(bytes)],
            Some(BusKind::Can) => {
                let (id, extended) = ((rng.next_u64() >> 35) as u32, bytes.len().is_multiple_of(2));
                let data = bytes.iter().copied().take(bytes.len() % 9).collect();
                vec![Input::Can(CanFrame {
                    id: if extended { id } else { id >> 18 },
                    extended,
                    data,
                    ..CanFrame::default()
                })]
            }
            Some(_) => self.on_the_wire(engine, &bytes),
        }
    }

    /// Requests, spoiled ones that still pass the checksum, noise, lines, power cycles and the model's own failures.
    fn script(&self, seed: u64, length: usize) -> Vec<Input> {
        let (engine, mut rng, mut script) = (engine(&self.bench), Rng::new(seed, &self.name), Vec::new());
        let layout = engine.layout();
        let set =
            |name, level: bool| Input::Command(Command::Set(layout.find_signal(name).unwrap(), level.into()));
        let failures: Vec<&str> =
            layout.signals.iter().filter_map(|signal| signal.name.strip_prefix("u.fault.")).collect();
        for _ in 0..length {
            let [kind, a, b, c, ..] = rng.next_u64().to_le_bytes().map(usize::from);
            let mut request = self.requests.get(a % self.requests.len().max(1)).cloned();
            match (kind % 16, &mut request) {
                (0..6, Some(request)) => script.extend(self.on_the_wire(&engine, request)),
                (6..10, Some(request)) => {
                    let place = b % request.len();
                    request[place] = [c as u8, 0xFF, 0x00, 0x80][kind / 16 % 4];
                    request.truncate(if kind > 220 { place } else { usize::MAX });
                    script.extend(self.on_the_wire(&engine, request));
                }
                (10, _) => script.extend(self.noise(&engine, &mut rng)),
                (11, _) => script.extend([set("port.line", a % 2 == 0), set("port.rail", b > 30)]),
                (12, _) if !failures.is_empty() && a < 100 => {
                    let (failure, value) =
                        (failures[b % failures.len()], ["", "value=3", "value=-1e6", "value=1e12"][c % 4]);
                    let fault =
                        parse_fault(layout, &Default::default(), &format!("u {failure} {value}")).unwrap();
                    script.extend([Command::ClearFault(None), Command::AddFault(fault)].map(Input::Command));
                }
                (12, _) => script.push(Input::Command(Command::ClearFault(None))),
                _ => script.push(Input::Wait(Duration::from_micros(a as u64 * b as u64 * 10))),
            }
        }
        script
    }

    /// What the unit says to its first request.
    fn probe(&self, rig: &mut Rig) -> Vec<u8> {
        let script = [self.on_the_wire(&rig.engine, &self.requests[0]), vec![Input::Wait(ms(5))]].concat();
        // A unit that streams is asked what it adds to that.
        let mut unasked = engine(&self.bench).restored(&rig.engine.snapshot()).unwrap();
        let streamed = output(&mut unasked, &[Input::Wait(ms(5))]).0;
        let pieces = output(&mut rig.engine, &script).0.into_iter().filter(|wire| !streamed.contains(wire));
        // A CAN frame's identifier holds a counter.
        let skipped = if self.bus == Some(BusKind::Can) { 4 } else { 0 };
        pieces
            .take(if self.bus == Some(BusKind::I2c) { 2 } else { 1 })
            .flat_map(|wire| wire.1.into_iter().skip(skipped))
            .collect()
    }
}

fn play(engine: &mut Engine, script: &[Input], out: &mut dyn Output) {
    for input in script {
        match input {
            Input::Wait(span) => engine.advance(engine.now() + *span, out),
            Input::Bytes(bytes) => engine.receive(PortId(PORT), Wire::Bytes(bytes), out),
            Input::Can(frame) => engine.receive(PortId(PORT), Wire::Can(frame), out),
            Input::Transaction(address, written, length) => {
                let read = &mut [0; 512][..*length];
                if engine.transact(PortId(PORT), *address, written, read, out) {
                    out.transmit(PortId(PORT), Wire::Bytes(read));
                }
            }
            Input::Command(order) => _ = engine.execute(order.clone(), out),
        }
    }
}

fn output(engine: &mut Engine, script: &[Input]) -> Sent {
    let mut capture = Sent::default();
    play(engine, script, &mut capture);
    capture
}

#[test]
fn any_split_of_the_input_gives_the_same_output() {
    for case in cases().into_iter().filter(|case| case.bus == Some(BusKind::Uart)) {
        let (script, mut rng) = (case.script(1, 1000), Rng::new(1, "split"));
        let pieces = script.iter().flat_map(|input| match input {
            Input::Bytes(bytes) => {
                bytes.chunks(1 + rng.next_u64() as usize % 5).map(|wire| Input::Bytes(wire.into())).collect()
            }
            other => vec![other.clone()],
        });
        let whole = output(&mut case.booted().engine, &script);
        assert!(whole.0.len() > 30, "{} said little", case.name);
        assert!(whole == output(&mut case.booted().engine, &pieces.collect::<Vec<_>>()), "{}", case.name);
    }
}

#[test]
fn noise_on_a_line_does_not_cost_the_next_request() {
    for case in cases().into_iter().filter(|case| matches!(case.bus, Some(BusKind::Uart | BusKind::Can))) {
        let (expected, mut rig, mut rng) =
            (case.probe(&mut case.booted()), case.booted(), Rng::new(1, "noise"));
        for _ in 0..20 {
            let noise = case.noise(&rig.engine, &mut rng);
            play(&mut rig.engine, &noise, &mut ());
            assert_eq!(case.probe(rig.wait(ms(3))), expected, "{}", case.name);
        }
    }
}

#[test]
fn with_no_power_it_is_silent_and_then_it_starts_afresh() {
    for case in cases().into_iter().filter(|case| case.has_power) {
        let mut rig = case.booted();
        play(&mut rig.engine, &case.script(2, 300), &mut ());
        rig.engine.execute(Command::ClearFault(None), &mut ()).unwrap();
        rig.set("port.rail", 0.0).take(PORT);
        let requests: Vec<_> =
            case.requests.iter().flat_map(|request| case.on_the_wire(&rig.engine, request)).collect();
        assert_eq!(output(&mut rig.engine, &requests), Sent::default(), "{}", case.name);
        assert_eq!((rig.wait(ms(2000)).take(PORT).len(), rig.get("u.power_draw")), (0, 0.0), "{}", case.name);

        assert_eq!(rig.set("port.rail", 1.0).wait(ms(1000)).get("u.powered"), 1.0);
        if case.bus.is_some() {
            let fresh = case.probe(&mut case.booted());
            assert!(fresh.iter().any(|&byte| byte != 0xFF), "{} never answers", case.name);
            assert_eq!(case.probe(&mut rig), fresh, "{}", case.name);
        }
    }
}

#[test]
fn restoring_and_running_on_is_the_same_as_never_stopping() {
    for case in cases() {
        let mut original = case.booted().engine;
        for part in case.script(3, 400).chunks(41) {
            let mut copy = engine(&case.bench).restored(&original.snapshot()).unwrap();
            assert!(output(&mut copy, part) == output(&mut original, part), "{}", case.name);
            assert!(copy.snapshot() == original.snapshot(), "{}", case.name);
        }
    }
}

/// Reads every frame both ways, as `dump` and shadowing would.
struct Decoder(Arc<Layout>);

impl Output for Decoder {
    fn transmit(&mut self, _: PortId, _: Wire) {}

    fn on_traffic(&mut self, _: Time, _: PortId, _: Direction, seen: Monitored) {
        let Monitored::Frame { bytes, .. } = seen else { return };
        for direction in [Direction::ToUnit, Direction::FromUnit] {
            self.0.units[UnitId(1)].links[0].protocol.decode(bytes, direction, &mut Fields(&mut |_| {}));
        }
    }
}

#[test]
fn nothing_makes_it_allocate_panic_or_lose_a_number() {
    for case in cases() {
        let (mut rig, script) = (case.booted(), case.script(4, 4000));
        let mut room = SnapshotBuffer::new(rig.engine.layout());
        let (mut decoder, before) = (Decoder(rig.engine.layout().clone()), heap_calls());
        play(&mut rig.engine, &script, &mut decoder);
        while !rig.engine.capture(&mut room) {}
        assert_eq!(heap_calls(), before, "{}", case.name);
        assert!(rig.view().truth.iter().all(|value| value.is_finite()), "{}", case.name);
    }
}

/// Keeps every intact frame.
#[derive(Default)]
struct Frames(Vec<(Direction, Vec<u8>)>);

impl Output for Frames {
    fn transmit(&mut self, _: PortId, _: Wire) {}

    fn on_traffic(&mut self, _: Time, _: PortId, direction: Direction, seen: Monitored) {
        if let Monitored::Frame { bytes, damage: None, .. } = seen {
            self.0.push((direction, bytes.into()));
        }
    }
}

#[test]
fn every_field_and_word_that_it_decodes_is_declared() {
    let dbc_node = Case {
        name: "a DBC node".into(),
        bench: format!(
            "[bench]\ntick = 100\n[ports]\np = {{ kind = 'can' }}\nrail = {{ kind = 'gpio', direction = 'in' }}\n\
             line = {{ kind = 'gpio', direction = 'in' }}\n[units.tank]\nmodel = 'cold-gas-tank'\n\
             [units.u]\nmodel = '{}/../config/devices/battery.dbc'\nnode = 'Battery'\nport = 'p'",
            env!("CARGO_MANIFEST_DIR")
        ),
        bus: Some(BusKind::Can),
        requests: vec![vec![0, 0, 2, 0, 1]],
        has_power: false,
    };
    for case in cases().into_iter().filter(|case| case.bus.is_some()).chain([dbc_node]) {
        let (mut rig, mut frames) = (case.booted(), Frames::default());
        play(&mut rig.engine, &case.script(5, 1500), &mut frames);
        let protocol = &rig.engine.layout().units[UnitId(1)].links[0].protocol;
        let known = [Direction::ToUnit, Direction::FromUnit].map(|way| protocol.vocabulary(way).unwrap());
        let (mut undeclared, mut checked) = (BTreeSet::new(), 0);
        let mut check = |direction: Direction, request: &[u8], frame: &[u8]| {
            let fields = &mut |field: flatbridge_models::Field| {
                checked += 1;
                if !known[direction as usize].covers(&field) {
                    undeclared.insert(format!("{direction:?} {} = {:?}", field.name, field.value));
                }
            };
            match direction {
                Direction::ToUnit => protocol.decode(frame, direction, &mut Fields(fields)),
                Direction::FromUnit => protocol.decode_reply(request, frame, &mut Fields(fields)),
            }
        };
        let (mut request, mut swept) = (&[][..], BTreeSet::new());
        for (direction, frame) in &frames.0 {
            check(*direction, request, frame);
            // Commands and selectors are near the front. Giving each such byte every value reaches the words that the
            // script does not. It is done for one frame of each length.
            let is_new = swept.len() < 40 && swept.insert((*direction as usize, frame.len()));
            for place in (0..frame.len().min(8)).filter(|_| is_new) {
                let mut changed = frame.clone();
                for byte in 0..=u8::MAX {
                    changed[place] = byte;
                    check(*direction, request, &changed);
                }
            }
            if *direction == Direction::ToUnit && !frame.is_empty() {
                request = frame;
            }
        }
        assert!(
            checked > 1000 && undeclared.is_empty(),
            "{}: {:?} of {checked}",
            case.name,
            undeclared.first()
        );
    }
}

#[test]
fn it_declares_every_signal_that_it_reports() {
    for case in cases() {
        let mut rig = case.booted();
        play(&mut rig.engine, &case.script(5, 500), &mut ());
        let (layout, mut signals) = (rig.engine.layout(), rig.engine.signals().clone());
        for signal in layout.units[UnitId(1)].signals().filter(|&signal| signals.take_reported(signal)) {
            assert!(layout.is_reported(signal), "{}: {}", case.name, layout.signals[signal.0].name);
        }
        assert!(
            !layout.find_signal("u.power_draw").is_some_and(|draw| layout.is_reported(draw)),
            "{}",
            case.name
        );
    }
}

/// Counts the unit's frames that a monitor is told are sound, and those that it is told are damaged.
#[derive(Default)]
struct Verdicts([usize; 2]);

impl Output for Verdicts {
    fn transmit(&mut self, _: PortId, _: Wire) {}

    fn on_traffic(&mut self, _: Time, _: PortId, direction: Direction, seen: Monitored) {
        if let (Direction::FromUnit, Monitored::Frame { damage, .. }) = (direction, seen) {
            self.0[usize::from(damage.is_some())] += 1;
        }
    }
}

#[test]
fn a_monitor_is_told_of_damage_only_when_a_fault_has_broken_a_checksum() {
    let mut checked = Vec::new();
    for case in cases().into_iter().filter(|case| case.bus.is_some()) {
        let [untouched, broken] = [1023, 3].map(|byte| {
            let (mut rig, mut verdicts) = (case.booted(), Verdicts::default());
            let flip = FrameFault::Bit { change: BitChange::Flip, byte, bit: 0, repairs: false };
            let any = parse_fault(rig.engine.layout(), &Default::default(), "u hang").unwrap();
            let fault = Fault { effect: Effect::Frame(UnitId(1), flip), ..any };
            rig.engine.execute(Command::AddFault(fault), &mut ()).unwrap();
            for request in &case.requests {
                let inputs = [case.on_the_wire(&rig.engine, request), vec![Input::Wait(ms(50))]].concat();
                play(&mut rig.engine, &inputs, &mut verdicts);
            }
            verdicts.0
        });
        assert!(untouched[0] > 0 && untouched[1] == 0, "{}: {untouched:?}", case.name);
        checked.extend((broken[1] > 0).then_some(case.name));
    }
    for model in
        ["nsp-wheel", "stim300", "ublox-gnss", "p31u on Some(Uart)", "radio.toml", "pressure-sensor.toml"]
    {
        assert!(checked.iter().any(|name| name.starts_with(model)), "{model} is not among {checked:?}");
    }
}
