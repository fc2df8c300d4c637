//! Discrete lines and clocked buses.

use super::*;

const LOW: u8 = Drive::Inactive as u8;
const HIGH: u8 = Drive::Active as u8;
const RELEASED: u8 = Drive::Released as u8;

/// The interrupt line is port 0, and the PPS port 1.
const CLOCK: &str = "[units.clock]\nmodel = 'timing-source'\n[ports]\n\
    irq = { kind = 'gpio', direction = 'out', signal = 'clock.tick' }\n\
    pps = { kind = 'gpio', direction = 'out', signal = 'clock.pps' }\n";

/// An I2C bus is port 0, DRDY port 1, and the sensor's power port 2.
const SENSOR: &str = "[units.mag]\nmodel = 'rm3100'\nport = 'bus'\npower = 'rail'\nnoise = 0\n[ports]\n\
    bus = { kind = 'i2c' }\n\
    drdy = { kind = 'gpio', direction = 'out', signal = 'mag.data_ready' }\n\
    rail = { kind = 'gpio', direction = 'in' }\n";

impl Rig {
    fn transact(&mut self, written: &[u8], to_read: usize) -> Option<Vec<u8>> {
        let mut read = vec![0; to_read];
        self.engine.transact(PortId(0), 0x20, written, &mut read, &mut self.sent).then_some(read)
    }
}

#[test]
fn an_hour_has_exactly_its_interrupts_and_seconds() {
    let mut rig = Rig::new(&format!("[bench]\ntick = '10 Hz'\n{CLOCK}"));
    rig.wait(ms(3_600_000));
    assert_eq!(
        [0, 1].map(|port| rig.take(port).iter().filter(|edge| edge[0] == HIGH).count()),
        [64 * 3600, 3600]
    );
}

#[test]
fn missed_interrupts_do_not_come_in_a_burst() {
    let mut rig = Rig::new(CLOCK);
    rig.engine.catch_up(Time::ZERO + ms(1005), usize::MAX, &mut rig.sent);
    assert_eq!((rig.take(0).concat(), rig.view().ports[PortId(0)].late), (vec![HIGH, LOW], 63));
}

#[test]
fn a_level_that_rose_during_a_stall_is_driven_afterwards() {
    let mut rig = Rig::new(SENSOR);
    rig.set("port.rail", 1.0).wait(ms(10)).transact(&[0x01, 0x79], 0);
    rig.take(1);
    rig.engine.catch_up(Time::ZERO + ms(1000), usize::MAX, &mut rig.sent);
    assert_eq!(rig.take(1).concat(), [HIGH]);
}

#[test]
fn a_pulse_shorter_than_a_tick_acts_at_its_own_times() {
    let mut rig = Rig::new(SENSOR);
    rig.engine.receive_edge(PortId(2), true, Time(10_100), &mut ());
    rig.engine.receive_edge(PortId(2), false, Time(10_700), &mut ());
    assert_eq!(
        [10_099, 10_100, 10_699, 10_700].map(|time| rig.until(Time(time)).get("mag.powered")),
        [0.0, 1.0, 1.0, 0.0]
    );
    assert_eq!(rig.get("port.rail.changed_at"), 10_700e-9);
}

#[test]
fn an_unpowered_unit_releases_its_line_and_its_bus() {
    let mut rig = Rig::new(SENSOR);
    assert_eq!((rig.engine.driven(PortId(1)), rig.transact(&[0x36], 1)), (Some(Drive::Released), None));
    assert_eq!(rig.set("port.rail", 1.0).wait(ms(10)).transact(&[0x36], 1), Some(vec![0x22]));
    assert_eq!(rig.set("port.rail", 0.0).take(1).concat(), [LOW, RELEASED]);
}

#[test]
fn a_measurement_takes_its_time_and_a_transaction_takes_none() {
    let mut rig = Rig::new(SENSOR);
    rig.set("port.rail", 1.0).wait(ms(10)).transact(&[0x00, 0x70], 0);
    assert_eq!(rig.until(Time(17_199_999)).transact(&[0x34], 1), Some(vec![0x00]));
    assert_eq!(rig.until(Time(17_200_000)).transact(&[0x34], 1), Some(vec![0x80]));
}

#[test]
fn no_transaction_or_edge_makes_the_engine_allocate_or_panic() {
    for bus in ["i2c", "spi"] {
        let mut engine = engine(&SENSOR.replace("i2c", bus).replace("noise", "address = 0x20\nnoise"));
        let (mut rng, mut answered) = (flatbridge_models::Rng::new(1, bus), 0);
        let before = flatbridge_runtime::sys::heap_calls();
        for _ in 0..50_000 {
            let bytes = rng.next_u64().to_le_bytes();
            let (written, mut read) = ([bytes[0] % 0xB8, bytes[1], bytes[2], bytes[3]], [0; 256]);
            let length = usize::from(bytes[4] % 5);
            let read = &mut read[..if bus == "spi" { length } else { bytes[5].into() }];
            answered += u32::from(engine.transact(PortId(0), 0x20, &written[..length], read, &mut ()));
            engine.receive_edge(PortId(2), bytes[6] > 0, engine.now() + ms(1), &mut ());
            engine.advance(engine.now() + Duration::from_micros(20 * u64::from(bytes[7])), &mut ());
        }
        assert_eq!((flatbridge_runtime::sys::heap_calls(), answered > 40_000), (before, true));
    }
}
