//! SPI and I2C as streams of bytes: held transfers, multiplexers, reset lines, and the faults of those buses.

use flatbridge_engine::{
    BusStatus, Event, Framing, Input, MAX_HELD_LEN, Monitored, Obstacle, Piece, StretchPolicy,
};
use flatbridge_models::protocols::clocked::{Clocked, Layout};
use flatbridge_models::{
    BusKind, Context, Direction, Link, Model, Rng, Setup, Signal, Snapshot, Target, Transfer,
};
use flatbridge_runtime::sys::heap_calls;

use super::*;

const BUS: PortId = PortId(0);

/// A latch whose byte can be read back, and whose low bits are two outputs. It counts the calls that it gets.
struct Latch {
    outputs: [Signal<bool>; 2],
    selects: Signal<u32>,
    deselects: Signal<u32>,
    byte: u8,
}

impl Latch {
    /// The byte that it does not acknowledge.
    const REFUSED: u8 = 0xEE;

    fn build(unit: &mut Setup) -> Self {
        let layout = Layout::Registers(&[]);
        let link = unit.link("port", &[BusKind::I2c, BusKind::Spi], |params, bus| {
            Clocked::read(params, bus.kind, layout, "0x70")
        });
        if let Some(address) = unit.params.optional_integer("also", "", 0..=0x77, "") {
            unit.also_answers_at(link, address as u32);
        }
        unit.electrical("1 ms", "0 s", "0 W");
        let outputs = ["ch0", "ch1"].map(|name| unit.flag(name, ""));
        Self { outputs, selects: unit.count("selects", ""), deselects: unit.count("deselects", ""), byte: 0 }
    }
}

impl Model for Latch {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.byte
    }

    fn boot(&mut self, cx: &mut Context) {
        self.write(cx, 0);
    }

    fn target(&mut self) -> Option<&mut dyn Target> {
        Some(self)
    }
}

impl Target for Latch {
    fn select(&mut self, cx: &mut Context, _: Link, _: u32, _: Transfer) -> bool {
        cx.set(self.selects, cx.get(self.selects) + 1);
        true
    }

    fn read(&mut self, _: &mut Context) -> u8 {
        self.byte
    }

    fn write(&mut self, cx: &mut Context, byte: u8) -> bool {
        if byte != Self::REFUSED {
            self.byte = byte;
            for (bit, output) in self.outputs.into_iter().enumerate() {
                cx.set(output, byte >> bit & 1 != 0);
            }
        }
        byte != Self::REFUSED
    }

    fn deselect(&mut self, cx: &mut Context) {
        cx.set(self.deselects, cx.get(self.deselects) + 1);
    }
}

fn parse(text: &str) -> Result<Bench, String> {
    let mut registry = Registry::built_in();
    registry.add("latch", 1, "", Latch::build);
    Bench::parse(&Source::new("test.toml", text), &Default::default(), &registry).map_err(|it| it.to_string())
}

/// What monitors and the recorder are told.
#[derive(Default)]
struct Seen {
    frames: Vec<(Direction, Vec<u8>)>,
    wire: Vec<(Direction, Vec<u8>)>,
    events: Vec<Event>,
    inputs: Vec<Vec<u8>>,
}

impl Output for Seen {
    fn transmit(&mut self, _: PortId, _: Wire) {}

    fn on_event(&mut self, _: Time, event: Event) {
        self.events.push(event);
    }

    fn on_traffic(&mut self, _: Time, _: PortId, direction: Direction, seen: Monitored) {
        match seen {
            Monitored::Frame { bytes, .. } => self.frames.push((direction, bytes.into())),
            Monitored::Wire(wire) => self.wire.push((direction, wire.payload().into())),
            Monitored::Foreign(_) => {}
        }
    }

    fn on_input(&mut self, input: &Input) {
        self.inputs.push(serde_json::to_vec(input).unwrap());
    }
}

/// The controller of port 0.
struct Controller {
    bench: Bench,
    seen: Seen,
    holds: bool,
    stretch: StretchPolicy,
}

fn bench_text(bus: &str, units: &[&str]) -> String {
    let lines = "a = { kind = 'gpio', direction = 'in' }\nb = { kind = 'gpio', direction = 'in' }";
    let units: String =
        units.iter().map(|unit| format!("{}, port = 'bus' }}\n", unit.replacen(':', " = {", 1))).collect();
    format!("[ports]\nbus.kind = '{bus}'\n{lines}\n[units]\n{units}")
}

impl Controller {
    /// Each unit is `NAME: KEYS`. The ports `a` and `b` are input lines.
    fn new(bus: &str, units: &[&str]) -> Self {
        let bench = parse(&bench_text(bus, units)).unwrap();
        let stretch = StretchPolicy { timeout: ms(25), is_delayed: false };
        let mut controller = Self { bench, seen: Seen::default(), holds: false, stretch };
        controller.wait(100);
        controller
    }

    fn wait(&mut self, milliseconds: u64) -> &mut Self {
        self.bench.engine.advance(self.bench.engine.now() + ms(milliseconds), &mut self.seen);
        self
    }

    fn piece(
        &mut self,
        address: u32,
        written: &[u8],
        to_read: usize,
        flags: &str,
    ) -> Result<Vec<u8>, BusStatus> {
        let framing = Framing {
            resumes: self.holds,
            continues: flags.contains("continue"),
            holds: flags.contains("hold"),
        };
        let (piece, mut read) =
            (Piece { address, written, framing, stretch: self.stretch, served: None }, vec![0; to_read]);
        let status = self.bench.engine.transfer(BUS, piece, &mut read, &mut self.seen).status;
        self.holds = framing.holds;
        if status == BusStatus::Done { Ok(read) } else { Err(status) }
    }

    fn write(&mut self, address: u32, written: &[u8]) -> Result<(), BusStatus> {
        self.piece(address, written, 0, "").map(drop)
    }

    fn read(&mut self, address: u32) -> Result<u8, BusStatus> {
        self.piece(address, &[], 1, "").map(|read| read[0])
    }

    fn spi(&mut self, written: &[u8], flags: &str) -> Vec<u8> {
        self.piece(0, written, written.len(), flags).unwrap()
    }

    fn get(&self, name: &str) -> f64 {
        self.bench.engine.get(self.bench.engine.layout().find_signal(name).unwrap())
    }

    fn set(&mut self, name: &str, value: bool) -> &mut Self {
        let signal = self.bench.engine.layout().find_signal(name).unwrap();
        self.bench.engine.execute(Command::Set(signal, value.into()), &mut self.seen).unwrap();
        self
    }

    fn add_fault(&mut self, text: &str) {
        let fault = crate::control::parse_fault(self.bench.engine.layout(), &self.bench.settings.ports, text);
        self.bench.engine.execute(Command::AddFault(fault.unwrap()), &mut self.seen).unwrap();
    }

    fn view(&self) -> View {
        let mut view = View::new(self.bench.engine.layout());
        self.bench.engine.observe(&mut view);
        view
    }

    fn fired(&self) -> Vec<u64> {
        self.view().faults.iter().map(|fault| fault.fired).collect()
    }
}

const FLASH: &str = "flash: model = 'w25q32'";
const MAG: &str = "mag: model = 'rm3100', address = 0x20";
const TREE: [&str; 4] = [
    "outer: model = 'latch', address = 0x70, power = 'port.a'",
    "inner: model = 'latch', address = 0x71, behind = 'outer.ch0'",
    "left: model = 'latch', address = 0x48, behind = 'inner.ch0'",
    "right: model = 'latch', address = 0x48, behind = 'inner.ch1'",
];

fn tree() -> Controller {
    let mut bus = Controller::new("i2c", &TREE);
    bus.set("port.a", true).wait(2);
    bus
}

#[test]
fn a_target_is_deselected_only_by_a_stop_or_a_start_for_another_unit() {
    let mut bus =
        Controller::new("i2c", &["one: model = 'latch', also = 0x30", "two: model = 'latch', address = 9"]);
    bus.piece(0x70, &[5], 0, "hold").unwrap();
    bus.piece(0x70, &[6], 0, "hold continue").unwrap();
    assert_eq!(bus.piece(0x30, &[], 2, "hold"), Ok(vec![6, 6]));
    assert_eq!([bus.get("one.selects"), bus.get("one.deselects")], [2.0, 0.0]);
    bus.piece(9, &[1], 0, "hold").unwrap();
    assert_eq!([bus.get("one.deselects"), bus.get("two.deselects")], [1.0, 0.0]);
    bus.piece(9, &[], 0, "continue").unwrap();
    assert_eq!([bus.get("two.selects"), bus.get("two.deselects")], [1.0, 1.0]);
    let frames: Vec<_> = bus.seen.frames.iter().map(|frame| &frame.1[..]).collect();
    assert_eq!(frames, [&[5, 6][..], &[], &[6, 6], &[1]]);
}

#[test]
fn a_refused_byte_ends_the_write_and_the_transfer() {
    let mut bus = Controller::new("i2c", &["one: model = 'latch'"]);
    assert_eq!(bus.piece(0x70, &[1, Latch::REFUSED, 2], 0, "hold"), Err(BusStatus::Nack));
    assert_eq!((bus.get("one.deselects"), bus.seen.frames[0].1.clone()), (1.0, vec![1]));
    assert_eq!(bus.read(0x70), Ok(1));
}

#[test]
fn a_unit_that_restarts_under_chip_select_waits_for_the_next() {
    let mut bus = Controller::new("spi", &["one: model = 'latch', reset = 'port.a'"]);
    assert_eq!(bus.spi(&[7, 8], "hold"), [0, 7]);
    bus.set("port.a", true).set("port.a", false).wait(2);
    assert_eq!(bus.piece(0, &[9], 1, ""), Err(BusStatus::NoAnswer));
    assert_eq!((bus.get("one.deselects"), bus.spi(&[1], "")), (0.0, vec![0]));
}

#[test]
fn a_reset_line_holds_a_unit_until_it_is_released() {
    let mut bus = Controller::new("i2c", &["one: model = 'latch', reset = 'not port.a'"]);
    assert_eq!((bus.read(0x70), bus.get("one.powered")), (Err(BusStatus::NoAnswer), 1.0));
    assert_eq!(bus.set("port.a", true).read(0x70), Err(BusStatus::NoAnswer));
    bus.wait(1).write(0x70, &[3]).unwrap();
    assert_eq!(bus.set("port.a", false).wait(50).read(0x70), Err(BusStatus::NoAnswer));
    assert_eq!(bus.set("port.a", true).wait(1).read(0x70), Ok(0));
}

#[test]
fn units_share_an_address_behind_two_multiplexers_and_keep_their_state() {
    let mut bus = tree();
    assert_eq!(bus.read(0x71), Err(BusStatus::NoAnswer));
    bus.write(0x70, &[1]).unwrap();
    for (channel, byte) in [(1, 0x3C), (2, 0x5A)] {
        bus.write(0x71, &[channel]).and(bus.write(0x48, &[byte])).unwrap();
    }
    bus.write(0x70, &[0]).unwrap();
    assert_eq!((bus.get("inner.ch1"), bus.read(0x48)), (1.0, Err(BusStatus::NoAnswer)));
    bus.write(0x70, &[1]).and(bus.write(0x71, &[1])).unwrap();
    assert_eq!((bus.read(0x48), &bus.seen.events), (Ok(0x3C), &vec![]));

    bus.write(0x71, &[3]).unwrap();
    assert_eq!(bus.read(0x48), Ok(0x3C & 0x5A));
    let left = bus.bench.engine.layout().find_unit("left").unwrap();
    assert_eq!(bus.seen.events[0], Event::TwoResponders { unit: left, port: BUS, times: 1 });

    bus.set("port.a", false);
    assert_eq!((bus.get("outer.ch0"), bus.read(0x48)), (1.0, Err(BusStatus::NoAnswer)));
}

#[test]
fn units_on_a_uart_can_be_behind_a_switch() {
    let second = "[units.spare]\nmodel = 'nsp-wheel'\nport = 'wheels'\nbehind = 'not port.a'\n";
    let line = "[ports.a]\nkind = 'gpio'\ndirection = 'in'\n";
    let mut rig = Rig::new(&format!("{WHEEL}behind = 'port.a'\n{second}{line}"));
    for (level, frames) in [(0.0, [0, 1]), (1.0, [1, 1])] {
        assert!(!rig.set("port.a", level).wait(ms(200)).write(0, PING).wait(ms(20)).take(0).is_empty());
        let unit = |name| rig.engine.layout().find_unit(name).unwrap();
        assert_eq!(["wheel", "spare"].map(|name| rig.engine.status(unit(name)).frames_out), frames);
    }
}

#[test]
fn a_model_keeps_its_own_parameter_called_reset() {
    let mut registry = Registry::built_in();
    registry.add("latch", 1, "", |unit| {
        assert_eq!(unit.params.integer("reset", "0", 0..=9, ""), 7);
        Latch::build(unit)
    });
    let text = bench_text("i2c", &["one: model = 'latch', reset = 7"]);
    assert!(Bench::parse(&Source::new("test.toml", &text), &Default::default(), &registry).is_ok());
}

#[test]
fn wiring_that_cannot_work_is_refused() {
    let refusal = |units: &[&str]| parse(&bench_text("i2c", units)).err().unwrap();
    let same = ["one: model = 'latch', behind = 'port.a'", "two: model = 'latch', behind = 'port.a'"];
    assert!(refusal(&same).contains("already belongs to `one`"));
    let other = ["one: model = 'latch', also = 9", "two: model = 'latch', address = 9"];
    assert!(refusal(&other).contains("address 0x09"));
    let cycle =
        ["one: model = 'latch', behind = 'two.ch0'", "two: model = 'latch', address = 9, behind = 'one.ch0'"];
    assert!(refusal(&cycle).contains("two -> one -> two"));
    assert!(refusal(&["one: model = 'latch', behind = 'plant.rate.x'"]).contains("true-or-false"));
}

#[test]
fn a_model_of_whole_transactions_gives_the_same_bytes_in_any_split() {
    let mut rng = Rng::new(1, "splits");
    for unit in [FLASH, "mag: model = 'rm3100'"] {
        let (mut whole, mut split) = (Controller::new("spi", &[unit]), Controller::new("spi", &[unit]));
        for _ in 0..400 {
            let mut pick = |count: usize| rng.next_u64() as usize % count;
            let mut bytes = vec![[0x00, 0x01, 0x02, 0x03, 0x05, 0x06, 0x9F, 0xA4, 0xB4][pick(9)], 0x70, 0];
            bytes.extend((0..pick(12)).map(|_| pick(256) as u8));
            let pieces = bytes.chunks(1 + pick(5));
            let read: Vec<u8> = pieces.flat_map(|piece| split.spi(piece, "hold")).collect();
            split.spi(&[], "continue");
            assert_eq!(read, whole.spi(&bytes, ""), "{unit}: {bytes:02X?}");
            whole.wait(2);
            split.wait(2);
        }
        assert!(whole.seen.frames == split.seen.frames);
        assert!(whole.bench.engine.snapshot() == split.bench.engine.snapshot());
    }
}

#[test]
fn such_a_model_takes_a_chained_write_and_read_as_one() {
    let mut bus = Controller::new("i2c", &[MAG]);
    bus.piece(0x20, &[0x04], 0, "hold").unwrap();
    assert_eq!(bus.piece(0x20, &[], 1, "hold"), Ok(vec![0x00]));
    assert_eq!(bus.piece(0x20, &[], 2, "hold continue"), Ok(vec![0xC8, 0x00]));
    assert_eq!(bus.read(0x20), Ok(0xC8));
    assert_eq!(bus.seen.frames[..2], [(Direction::ToUnit, vec![4]), (Direction::FromUnit, vec![0, 0xC8, 0])]);
}

#[test]
fn only_such_a_model_has_a_longest_transfer() {
    for (unit, last) in [(FLASH, Err(BusStatus::TooLong)), ("one: model = 'latch'", Ok(vec![3]))] {
        let mut bus = Controller::new("spi", &[unit]);
        for _ in 0..MAX_HELD_LEN / 1024 {
            bus.spi(&[3; 1024], "hold");
        }
        assert_eq!(bus.piece(0, &[3], 1, "hold"), last);
    }
}

#[test]
fn a_frame_fault_counts_bytes_and_frames_across_pieces() {
    let mut bus = Controller::new("spi", &[FLASH]);
    bus.add_fault("flash flip byte=2 bit=0 nth=2");
    for expected in [0x40, 0x41, 0x40] {
        bus.spi(&[0x9F], "hold");
        assert_eq!([bus.spi(&[0], "hold"), bus.spi(&[0, 0], "")], [vec![0xEF], vec![expected, 0x16]]);
    }
    bus.add_fault("flash hang match=JEDEC_ID dir=in");
    bus.spi(&[0x9F], "hold");
    assert_eq!(bus.spi(&[0], ""), [0xEF]);
    assert_eq!((bus.wait(1).piece(0, &[0x9F], 1, ""), bus.fired()), (Err(BusStatus::NoAnswer), vec![1, 1]));
}

#[test]
fn a_held_sda_blocks_everyone_until_it_is_clocked_free() {
    let mut bus = tree();
    bus.add_fault("left stuck-sda clocks=12");
    bus.wait(5).write(0x70, &[1]).unwrap();
    assert_eq!(bus.fired(), [0], "it is cut off");
    bus.write(0x71, &[1]).unwrap();
    assert_eq!((bus.write(0x70, &[0]), bus.fired()), (Err(BusStatus::Stuck), vec![1]));
    assert_eq!([9, 2, 1].map(|pulses| bus.bench.engine.recover(BUS, pulses, &mut ())), [false, false, true]);
    assert_eq!((bus.read(0x70), bus.fired()), (Ok(1), vec![1]));
}

#[test]
fn a_unit_that_ignores_the_clock_lets_go_when_its_power_is_cycled() {
    let mut bus = tree();
    bus.add_fault("outer stuck-sda clocks=never");
    assert!(!bus.bench.engine.recover(BUS, 1000, &mut ()));
    assert_eq!(bus.set("port.a", false).set("port.a", true).wait(2).read(0x70), Ok(0));
}

#[test]
fn a_stretch_fires_only_if_the_controller_feels_it() {
    let mut bus = Controller::new("i2c", &["one: model = 'latch'"]);
    bus.add_fault("one stretch time=10ms");
    assert_eq!((bus.read(0x70), bus.view().faults[0].obstacle), (Ok(0), Some(Obstacle::StretchUnfelt)));
    bus.add_fault("one stretch time=30ms count=1");
    assert_eq!((bus.write(0x70, &[1]), bus.read(0x70)), (Err(BusStatus::TimedOut), Ok(0)));
    assert_eq!(bus.fired(), [0, 1]);
    let piece = Piece {
        address: 0x70,
        stretch: StretchPolicy { timeout: ms(25), is_delayed: true },
        ..Piece::default()
    };
    assert_eq!(
        (bus.bench.engine.transfer(BUS, piece, &mut [], &mut ()).stretch, bus.fired()),
        (ms(10), vec![1, 1])
    );
}

#[test]
fn a_nack_in_mid_write_leaves_the_unit_half_written() {
    let mut bus = Controller::new("i2c", &[MAG, "one: model = 'latch'"]);
    bus.add_fault("mag nack byte=2");
    assert_eq!((bus.piece(0x20, &[4], 2, ""), bus.fired()), (Ok(vec![0x00, 0xC8]), vec![0]));
    assert_eq!(bus.write(0x20, &[4, 1, 2]), Err(BusStatus::Nack));
    assert_eq!((bus.piece(0x20, &[4], 2, ""), bus.fired()), (Ok(vec![0x01, 0xC8]), vec![1]));
    bus.add_fault("one nack");
    assert_eq!((bus.write(0x70, &[Latch::REFUSED, 1]), bus.fired()), (Err(BusStatus::Nack), vec![1, 0]));
}

#[test]
fn a_stuck_miso_spoils_every_chip_select_while_its_unit_has_power() {
    let mut bus = Controller::new("spi", &[FLASH, "one: model = 'latch', address = 1, power = 'port.a'"]);
    bus.add_fault("one stuck-miso level=high");
    assert_eq!(bus.spi(&[0x9F, 0], ""), [0xFF, 0xEF]);
    assert_eq!((bus.set("port.a", true).spi(&[0x06], ""), bus.fired()), (vec![0xFF], vec![0]));
    assert_eq!((bus.spi(&[0x9F, 0], ""), bus.fired()), (vec![0xFF, 0xFF], vec![1]));
}

/// Random pieces, lines and faults. The run must not allocate, and must replay from a checkpoint taken anywhere in it.
#[test]
fn any_traffic_replays_from_the_middle_of_a_transfer() {
    let i2c = ["mag nack rate=0.2", "left stuck-sda count=9 rate=0.01", "right stretch time=1s rate=0.1"];
    let spi = ["mag stuck-miso after=200ms for=20ms", "left ber rate=0.01", "mag drop dir=in rate=0.1"];
    for (kind, faults) in [("i2c", i2c), ("spi", spi)] {
        let units = [MAG, "inner: model = 'latch', address = 0x71, reset = 'port.a'", TREE[2], TREE[3]];
        let [mut bus, mut silent] = [(); 2].map(|()| Controller::new(kind, &units));
        for fault in faults {
            bus.add_fault(fault);
            silent.add_fault(fault);
        }
        let (mut rng, mut checkpoints) = (Rng::new(7, kind), Vec::new());
        for step in 0..3000 {
            let mut pick = |count: usize| rng.next_u64() as usize % count;
            if step % 301 == 0 {
                checkpoints.push((bus.bench.engine.snapshot(), bus.seen.inputs.len(), bus.seen.wire.len()));
            }
            let first_input = bus.seen.inputs.len();
            let written: Vec<u8> = (0..pick(4)).map(|_| pick(256) as u8).collect();
            let to_read = if kind == "spi" { written.len() } else { pick(3) };
            match pick(20) {
                0 => _ = bus.set("port.a", pick(4) == 0),
                1 if kind == "i2c" => _ = bus.bench.engine.recover(BUS, pick(12) as u16, &mut bus.seen),
                2..5 => _ = bus.wait(1),
                _ => {
                    let flags = ["", "hold", "hold continue", "continue"][pick(4)];
                    bus.piece([0x20, 0x20, 0x48, 0x48, 0x71, 3][pick(6)], &written, to_read, flags).ok();
                }
            }
            for input in &bus.seen.inputs[first_input..] {
                let (input, engine) = (serde_json::from_slice(input).unwrap(), &mut silent.bench.engine);
                let before = heap_calls();
                if let Input::Transact { port, address, ref written, to_read, framing, stretch } = input {
                    let piece = Piece { address, written, framing, stretch, served: None };
                    engine.transfer(port, piece, &mut [0; 4][..to_read.into()], &mut ());
                } else {
                    engine.feed(input, &mut ());
                }
                assert_eq!(heap_calls(), before);
            }
        }
        assert!(bus.fired().iter().all(|&fired| fired > 0), "{kind}: {:?}", bus.fired());
        for (snapshot, inputs, wire) in checkpoints {
            let mut engine = parse(&bench_text(kind, &units)).unwrap().engine.restored(&snapshot).unwrap();
            let mut seen = Seen::default();
            for input in &bus.seen.inputs[inputs..] {
                engine.feed(serde_json::from_slice(input).unwrap(), &mut seen);
            }
            assert!(seen.wire == bus.seen.wire[wire..] && engine.snapshot() == bus.bench.engine.snapshot());
        }
    }
}
