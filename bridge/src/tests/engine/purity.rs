//! The engine is a function of its inputs: repeatable, restorable, and free of allocation and panics.

use flatbridge_engine::Truth;
use flatbridge_models::{Rng, SignalId, SnapshotError};
use flatbridge_runtime::sys::heap_calls;

use super::*;

const ORBIT: &str = include_str!("../../../../config/orbit.toml");
const BUS: usize = 0;
const WHEELS: usize = 1;
const IMU_PORT: usize = 2;

pub enum Input {
    Wait(Duration),
    Stall(Duration),
    Bytes(usize, Vec<u8>),
    Can(CanFrame),
    Set(f64),
}

/// Good requests, broken ones, noise, floods, stalls and power cycles for the example bench.
pub fn script(seed: u64, length: usize) -> Vec<Input> {
    let mut rng = Rng::new(seed, "script");
    let mut input = || {
        let [kind, a, b, c, ..] = rng.next_u64().to_le_bytes();
        let noise: Vec<u8> = (0..a).map(|_| rng.next_u64() as u8).collect();
        let (address, short) = (0x20 + a % 4, &noise[..noise.len().min(usize::from(c % 3))]);
        match kind % 20 {
            0 => Input::Can(csp(9, &[if b < 220 { 0x0F } else { c }])),
            1 => Input::Can(csp(8, &[b % 6])),
            2 => Input::Can(csp(b % 20, short)),
            3 => Input::Can(CanFrame { id: (rng.next_u64() >> 35) as u32, ..csp(b % 64, short) }),
            4 => Input::Bytes(WHEELS, wheel_init(address)),
            5 | 6 => Input::Bytes(
                WHEELS,
                wheel_command(
                    address,
                    [SPEED, TORQUE, MOMENTUM][usize::from(b % 3)],
                    f32::from_bits(rng.next_u64() as u32),
                ),
            ),
            7 => Input::Bytes(WHEELS, nsp(address, b % 32, &noise)),
            8 => Input::Bytes(WHEELS, nsp(address, 0x07, &[0x15, 0x1B, 0x00])),
            9 => Input::Bytes(WHEELS + usize::from(b % 2), noise),
            10 => Input::Bytes(IMU_PORT, vec![if b < 20 { b'R' } else { b"NIC"[usize::from(c % 3)] }, b'\r']),
            11 if b < 10 => Input::Bytes(WHEELS, PING.repeat(700)),
            12 => Input::Set(f64::from(b) / 100.0),
            13 => Input::Stall(ms(b.into())),
            _ => Input::Wait(Duration::from_micros(u64::from(b) * 200)),
        }
    };
    (0..length).map(|_| input()).collect()
}

pub fn play(engine: &mut Engine, script: &[Input], out: &mut dyn Output) {
    let rate = engine.layout().find_signal("plant.rate.x").unwrap();
    for input in script {
        match input {
            Input::Wait(span) => engine.advance(engine.now() + *span, out),
            Input::Stall(span) => engine.catch_up(engine.now() + *span, usize::MAX, out),
            Input::Bytes(port, bytes) => engine.receive(PortId(*port), Wire::Bytes(bytes), out),
            Input::Can(frame) => engine.receive(PortId(BUS), Wire::Can(frame), out),
            Input::Set(value) => _ = engine.execute(Command::Set(rate, *value), out),
        }
    }
}

fn output(engine: &mut Engine, script: &[Input]) -> Sent {
    let mut capture = Sent::default();
    play(engine, script, &mut capture);
    capture
}

#[test]
fn the_same_seed_and_inputs_give_the_same_bytes() {
    let script = script(1, 3000);
    let first = output(&mut engine(CUBESAT), &script);
    for port in [BUS, WHEELS, IMU_PORT] {
        assert!(first.0.iter().filter(|wire| wire.0 == port).count() > 100, "port {port} was hardly used");
    }
    assert!(first == output(&mut engine(CUBESAT), &script));
    assert!(first != output(&mut engine(&CUBESAT.replace("seed = 1", "seed = 2")), &script));
}

#[test]
fn another_unit_leaves_the_noise_of_the_first_alone() {
    let second = IMU.replace(".imu", ".before").replace("'imu'", "'before'");
    let (mut alone, mut together) = (Rig::new(IMU), Rig::new(&(second + IMU)));
    assert_eq!(alone.wait(ms(500)).take(0), together.wait(ms(500)).take(1));
}

#[test]
fn restoring_and_running_on_is_the_same_as_never_stopping() {
    let mut original = engine(CUBESAT);
    for part in script(2, 3000).chunks(37) {
        let mut copy = engine(CUBESAT).restored(&original.snapshot()).unwrap();
        assert!(output(&mut copy, part) == output(&mut original, part));
        assert!(copy.snapshot() == original.snapshot());
    }
}

#[test]
fn a_snapshot_of_another_bench_or_a_cut_one_is_refused() {
    let mut snapshot = engine(WHEEL).snapshot();
    assert_eq!(engine(IMU).restored(&snapshot).err(), Some(SnapshotError::Mismatch));
    snapshot.state.truncate(snapshot.state.len() / 2);
    assert_eq!(engine(WHEEL).restored(&snapshot).err(), Some(SnapshotError::Mismatch));
}

#[test]
fn a_capture_takes_a_full_flash_in_small_parts_and_follows_writes_meanwhile() {
    const FLASH: &str = "ports.spi.kind = 'spi'\nunits.flash = { model = 'w25q32', port = 'spi' }";
    let write =
        |engine: &mut Engine, page, byte| engine.memories().next().unwrap().1.page_mut(page).fill(byte);
    let (mut original, mut blank) = (engine(FLASH), engine(FLASH));
    (0..1024).for_each(|page| write(&mut original, page, page as u8));
    let (mut room, mut parts) = (SnapshotBuffer::new(original.layout()), 0);
    while !original.capture(&mut room) {
        parts += 1;
        write(&mut original, 0, parts);
    }
    assert_eq!(parts, 68, "15 new pages, and the one that was written again, in each");
    assert!(room.take().unwrap().memories[0] == original.memories().next().unwrap().1.bytes());

    original.swap_with(&mut blank);
    while !original.capture(&mut room) {}
    assert!(room.take().unwrap().memories[0].iter().all(|&byte| byte == 0xFF));
}

#[test]
fn no_input_makes_the_engine_allocate_panic_or_lose_a_number() {
    for seed in 0..12 {
        let bench = if seed % 2 == 0 {
            CUBESAT.into()
        } else {
            CUBESAT.replace("connector", "pacing = false\nconnector")
        };
        let (script, mut engine) = (script(seed, 2000), engine(&bench));
        if seed % 3 == 0 {
            engine = self::engine(&bench).restored(&engine.snapshot()).unwrap();
        }
        let (mut view, mut room) = (View::new(engine.layout()), SnapshotBuffer::new(engine.layout()));

        let before = heap_calls();
        play(&mut engine, &script, &mut ());
        engine.observe(&mut view);
        while !engine.capture(&mut room) {}
        assert_eq!(heap_calls(), before, "seed {seed}");
        assert!(view.truth.iter().all(|value| value.is_finite()), "seed {seed}");
    }
}

#[test]
fn the_allocation_counter_sees_an_allocation() {
    let before = heap_calls();
    drop(std::hint::black_box(Box::new(1)));
    assert_eq!(heap_calls(), before + 2);
}

#[test]
fn no_values_from_a_host_make_the_engine_allocate_or_lose_a_number() {
    for policy in ["hold", "extrapolate", "plant"] {
        let inputs = "['plant.rate', 'plant.attitude', 'plant.position', 'plant.velocity', 'plant.inertia', 'plant.dipole']";
        let bench = format!("{ORBIT}[host]\npeer = 'pc:1'\nwhen_quiet = '{policy}'\nin = {inputs}");
        let (mut engine, mut rng, mut taken) = (engine(&bench), Rng::new(1, policy), 0);
        let ins = engine.layout().host.as_ref().unwrap().ins.clone();
        let (mut view, layout) = (View::new(engine.layout()), engine.layout().clone());
        for _ in 0..200 {
            let value = |id: &SignalId| {
                let wild = rng.normal() * [0.0, 1e-300, 1e-3, 1.0, 7e6, 1e29][rng.next_u64() as usize % 6];
                layout.signals[id.0]
                    .settable
                    .as_ref()
                    .map_or(wild, |range| wild.clamp(*range.start(), *range.end()))
            };
            let mut values: Vec<f64> = ins.iter().map(value).collect();
            values[3..7].copy_from_slice(&[0.5, -0.5, 0.5, 0.5]);
            let before = heap_calls();
            let truth = Truth { time: engine.now(), idle_until: Time::ZERO, values: &values };
            taken += u32::from(engine.take_truth(truth, &mut ()).is_ok());
            engine.advance(engine.now() + ms(rng.next_u64() % 800), &mut ());
            engine.observe(&mut view);
            assert_eq!(heap_calls(), before);
            let lost = view.truth.iter().position(|value| !value.is_finite());
            assert_eq!(lost.map(|id| &layout.signals[id].name), None, "{policy}: {values:?}");
        }
        assert_eq!(taken, 200);
        let mut copy = self::engine(&bench).restored(&engine.snapshot()).unwrap();
        [&mut copy, &mut engine]
            .into_iter()
            .for_each(|engine| engine.advance(engine.now() + ms(2500), &mut ()));
        assert!(copy.snapshot() == engine.snapshot());
    }
}
