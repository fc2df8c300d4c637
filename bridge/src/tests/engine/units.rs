//! Power, addresses, links between units, and the IMU's statistics.

use flatbridge_models::{Context, Link, Model, Signal, Snapshot};

use super::*;

const BUS: usize = 0;
const WHEELS: usize = 1;

fn gyro_counts(datagram: &[u8]) -> [f64; 3] {
    [1, 4, 7]
        .map(|at| f64::from(i32::from_be_bytes([datagram[at], datagram[at + 1], datagram[at + 2], 0]) >> 8))
}

fn deviation(values: impl Iterator<Item = f64> + Clone) -> f64 {
    (values.clone().map(|value| value * value).sum::<f64>() / values.count() as f64).sqrt()
}

#[test]
fn units_are_evaluated_after_those_that_they_read() {
    let engine = engine(CUBESAT);
    let order: Vec<_> = engine
        .layout()
        .order
        .iter()
        .map(|&unit| engine.layout().units[unit].name.as_str())
        .filter(|name| !name.ends_with(".model"))
        .collect();
    assert_eq!(order, ["eps", "wheel_x", "wheel_y", "wheel_z", "plant", "imu"]);
}

#[test]
fn a_unit_is_silent_until_it_has_power_and_has_booted() {
    let mut rig = Rig::new(CUBESAT);
    assert!(rig.wait(ms(200)).write(WHEELS, PING).wait(ms(50)).take(WHEELS).is_empty());
    rig.write_can(BUS, &csp(9, &[0b1])).wait(ms(98));
    assert!(rig.write(WHEELS, PING).wait(ms(50)).take(WHEELS).is_empty());
    assert_eq!(rig.write(WHEELS, PING).wait(ms(50)).take(WHEELS).concat().len(), 71);
    assert!(rig.write(WHEELS, &nsp(0x21, 0, &[])).wait(ms(50)).take(WHEELS).is_empty());
    assert_eq!(rig.view().ports[PortId(WHEELS)].unanswered, 3);
}

#[test]
fn losing_power_cuts_a_reply_short_and_forgets_the_mode() {
    let mut rig = Rig::new(CUBESAT);
    rig.wait(ms(200)).set("eps.out0", 1.0).wait(ms(200));
    rig.write(WHEELS, &wheel_init(0x20))
        .write(WHEELS, &wheel_command(0x20, SPEED, 50.0))
        .wait(ms(3000))
        .take(WHEELS);

    let sent = rig.write(WHEELS, PING).wait(ms(4)).set("eps.out0", 0.0).wait(ms(1000)).take(WHEELS).concat();
    assert!((1..70).contains(&sent.len()), "{} bytes", sent.len());
    assert_eq!(
        [rig.get("wheel_x.power_draw"), rig.get("wheel_x.in_application"), rig.get("wheel_x.mode")],
        [0.0; 3]
    );
    assert!((49.0..50.0).contains(&rig.get("wheel_x.speed")), "it should be coasting");
}

#[test]
fn a_load_reaches_the_supply_one_tick_later_and_drains_its_battery() {
    let mut rig = Rig::new(&CUBESAT.replace("csp_version = 1", "solar_power = 0\ncapacity = '1000 J'"));
    rig.wait(ms(200)).set("eps.out3", 1.0);
    assert_eq!([rig.get("imu.power_draw"), rig.get("eps.out3.load")], [1.5, 0.0]);
    let charge = rig.get("eps.battery.charge");
    assert_near(rig.wait(ms(1)).get("eps.out3.current"), 1.5 / 3.3, 1e-12);
    assert_near(
        charge - rig.wait(ms(9999)).get("eps.battery.charge"),
        (1.5 / 0.9 + 0.12) * 10.0 / 1000.0,
        1e-9,
    );
}

#[test]
fn a_hard_reset_cycles_the_power_of_the_loads() {
    let mut rig = Rig::new(&CUBESAT.replace("# outputs_on", "outputs_on"));
    assert_eq!(rig.wait(ms(200)).get("imu.powered"), 1.0);
    assert_eq!(rig.write_can(BUS, &csp(20, &[])).wait(ms(399)).get("imu.powered"), 0.0);
    assert_eq!([rig.wait(ms(2)).get("imu.powered"), rig.get("eps.boot_count")], [1.0, 2.0]);
}

#[test]
fn each_edge_of_a_line_is_an_event() {
    let mut rig = Rig::new(&CUBESAT.replace("power = \"eps.out3\"", "trigger = 'eps.out5'"));
    rig.wait(ms(1000)).take(2);
    for _ in 0..3 {
        rig.set("eps.out5", 1.0).set("eps.out5", 0.0);
    }
    assert_eq!(rig.wait(ms(1000)).take(2).concat().len(), 3 * 28);
}

#[test]
fn the_imu_senses_through_its_mounting_and_flags_overload() {
    let mounting = "mounting = [[0, 1, 0], [0, 0, 1], [1, 0, 0]]";
    let mut rig = Rig::new(&format!(
        "{IMU}noise = false\n{mounting}\n[plant]\ninertia = [1, 1, 1]\nrate = ['1 deg/s', '2 deg/s', '450 deg/s']"
    ));
    let datagram = rig.wait(ms(1000)).take(0).pop().unwrap();
    assert_eq!(gyro_counts(&datagram).map(|counts| counts / 16384.0), [2.0, 450.0, 1.0]);
    assert_eq!(datagram[10], 0x12);
}

#[test]
fn gyro_noise_and_bias_have_the_sizes_that_were_asked_for() {
    let mut rig = Rig::new(&format!("{IMU}gyro_bias = 0\n[bench]\ntick = '1 Hz'"));
    rig.wait(ms(300)).take(0);
    let datagrams = rig.wait(ms(100_000)).take(0);
    let white = deviation(datagrams.iter().flat_map(|datagram| gyro_counts(datagram))) / 16384.0;
    assert_near(white / (0.15 / 60.0 * 125f64.sqrt()), 1.0, 0.02);

    let mut rig =
        Rig::new(&format!("{IMU}gyro_bias = 0.01\ngyro_bias_time = '100 ms'\n[bench]\ntick = '1 Hz'"));
    let biases: Vec<f64> = (0..1000).flat_map(|_| rig.wait(ms(400)).vector("imu.bias")).collect();
    assert_near(deviation(biases.into_iter()) / 0.01, 1.0, 0.05);
}

#[test]
fn angle_increments_add_up_without_drift() {
    let mut rig = Rig::new(&format!(
        "{IMU}noise = false\ngyro_output = 'increment'\n[plant]\nrate = ['0.01 deg/s', 0, 0]"
    ));
    rig.wait(ms(300)).take(0);
    let total: f64 = rig.wait(ms(100_000)).take(0).iter().map(|datagram| gyro_counts(datagram)[0]).sum();
    assert_near(total, f64::from(1 << 21), 1.0);
}

#[test]
fn an_unpowered_supply_cannot_be_made_to_power_its_loads() {
    let mut rig = Rig::new(&CUBESAT.replace("csp_version = 1", "mode = 'off'"));
    assert_eq!(rig.wait(ms(200)).set("eps.out0", 1.0).wait(ms(200)).get("wheel_x.powered"), 0.0);
}

#[test]
fn a_reset_is_acknowledged_however_slow_and_busy_the_wire() {
    let mut rig = Rig::new(&WHEEL.replace("'uart'", "'uart'\nbaud = 1200"));
    rig.wait(ms(200)).write(0, &[wheel_init(0x20), PING.into(), nsp(0x20, 0x01, &[])].concat());
    assert_eq!(rig.wait(ms(3000)).take(0).concat().len(), 11 + 72 + 7);
    assert_eq!(rig.get("wheel.in_application"), 0.0);
}

/// A wheel's protocol, with a model that only counts wrong checksums.
struct DamageCounter(Signal<u32>, ());

impl Model for DamageCounter {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.1
    }

    fn receive_damaged(&mut self, cx: &mut Context, _: Link, _: &[u8]) {
        cx.set(self.0, cx.get(self.0) + 1);
    }
}

#[test]
fn a_model_hears_of_a_wrong_checksum_only_at_its_own_address() {
    let mut registry = Registry::built_in();
    let wheel = registry.find("nsp-wheel").unwrap().clone();
    registry.add("counter", 1, "", move |unit| {
        wheel.build(unit);
        DamageCounter(unit.count("damaged", ""), ())
    });
    let source = Source::new("test.toml", &WHEEL.replace("nsp-wheel", "counter"));
    let Bench { engine, settings } = Bench::parse(&source, &Default::default(), &registry).unwrap();
    let fault =
        crate::control::parse_fault(engine.layout(), &settings.ports, "wheel flip byte=3 bit=0 dir=in");
    let mut rig = Rig { engine, sent: Sent::default() };
    rig.wait(ms(200)).write(0, PING).write(0, &[0xC0, 0x21, 0x11, 0x80, 0, 0, 0xC0]).wait(ms(10));
    assert_eq!(rig.get("wheel.damaged"), 0.0);
    assert_eq!(rig.write(0, &[0xC0, 0x20, 0x11, 0x80, 0, 0, 0xC0]).wait(ms(10)).get("wheel.damaged"), 1.0);
    rig.engine.execute(Command::AddFault(fault.unwrap()), &mut ()).unwrap();
    assert_eq!(rig.write(0, PING).wait(ms(10)).get("wheel.damaged"), 2.0);
}
