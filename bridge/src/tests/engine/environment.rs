//! Outside torques, thrust, light and heat, against closed forms.

use super::*;

const JET: &str = "[ports.valve]\nkind = 'gpio'\ndirection = 'in'\n[units.tank]\nmodel = 'cold-gas-tank'\n\
                   [units.jet]\nmodel = 'cold-gas-thruster'\nvalve = 'valve'\n";
const ORBIT: &str = "[plant]\naltitude = '500 km'\ngravity = 'two-body'\n";
const RADIUS: f64 = 6_878_137.0;
const MU: f64 = 3.986_004_418e14;
const THRUST: f64 = 1.2345e-6 * 1e5;

fn pulse(rig: &mut Rig, port: PortId, start: Duration, width: Duration) {
    let start = rig.engine.now() + start;
    rig.engine.receive_edge(port, true, start, &mut ());
    rig.engine.receive_edge(port, false, start + width, &mut ());
}

#[test]
fn a_pulse_shorter_than_the_tick_counts_in_full() {
    let mut rig = Rig::new(&format!("{JET}position = [0, 0.1, 0]\n[bench]\ntick = '10 Hz'"));
    pulse(&mut rig, PortId(0), ms(130), Duration::from_micros(1234));
    let impulse = THRUST * 1234e-6;
    assert_near(rig.wait(ms(1000)).get("plant.impulse.x"), impulse, 1e-15);
    assert_near(rig.get("plant.rate.z"), -0.1 * impulse / 0.02, 1e-12);
    assert_near(rig.get("tank.mass"), 1.0 - impulse / 300.0, 1e-15);
}

#[test]
fn a_long_burn_empties_the_tank_as_the_closed_form_says() {
    let mut rig = Rig::new(&format!("{JET}[bench]\ntick = '100 Hz'"));
    rig.set("port.valve", 1.0).wait(ms(1_000_000));
    let left = f64::exp(-THRUST / 300.0 * 1000.0);
    assert_near(rig.get("tank.pressure"), 1e5 * left, 0.5);
    assert_near(rig.get("plant.acceleration.x"), THRUST * left / (4.0 + left), 1e-6);
}

#[test]
fn thrust_raises_the_orbit() {
    let mut rig = Rig::new(&format!("{JET}axis = [0, 1, 0]\n{ORBIT}gravity_gradient = false"));
    pulse(&mut rig, PortId(0), ms(300), ms(2500));
    rig.wait(ms(60_000));
    let [speed, radius] = ["plant.velocity", "plant.position"].map(|name| rig.length(name));
    let gain = 2.0 * RADIUS * (rig.get("jet.impulse") / 5.0) / (MU / RADIUS).sqrt();
    assert_near(1.0 / (2.0 / radius - speed * speed / MU) - RADIUS, gain, 1e-3 * gain);
}

#[test]
fn a_coil_that_is_pulsed_turns_the_body_across_the_field() {
    let lines = "[ports]\nf = { kind = 'gpio', direction = 'in' }\nr = { kind = 'gpio', direction = 'in' }\n";
    let coil = "[units.coil]\nmodel = 'coil'\nforward = 'f'\nreverse = 'r'\n";
    let mut rig = Rig::new(&format!("{lines}{coil}[plant]\nfield = [0, '50 uT', 0]"));
    for _ in 0..100 {
        pulse(&mut rig, PortId(0), Duration::from_micros(100), Duration::from_micros(500));
        pulse(&mut rig, PortId(1), Duration::from_micros(700), Duration::from_micros(200));
        rig.wait(ms(1));
    }
    let impulse = 0.2 * 0.3 * 50e-6 * 0.1;
    assert_near(rig.get("plant.magnetic_impulse.z"), impulse, 1e-15);
    assert_near(rig.get("plant.rate.z"), impulse / 0.02, 1e-13);
}

#[test]
fn gravity_gradient_makes_a_long_body_swing_in_the_known_period() {
    let (mean_motion, tilt) = ((MU / RADIUS.powi(3)).sqrt(), 0.01f64);
    let attitude = [(tilt / 2.0).cos(), 0.0, 0.0, (tilt / 2.0).sin()];
    let body = format!("inertia = [1, 3, 3]\nrate = [0, 0, {mean_motion}]\nattitude = {attitude:?}");
    let mut rig = Rig::new(&format!("[bench]\ntick = '10 Hz'\n{ORBIT}{body}"));
    let period = std::f64::consts::TAU / (mean_motion * f64::sqrt(3.0 * 2.0 / 3.0));
    for share in [0.0, -1.0, 0.0, 1.0] {
        assert_near(rig.wait(Duration::from_secs_f64(period / 4.0)).get("plant.nadir.y"), share * tilt, 1e-5);
    }
}

#[test]
fn a_change_of_inertia_keeps_the_rate_or_the_momentum() {
    for (rule, rate) in [("keep-rate", 0.1), ("keep-momentum", 0.05)] {
        let mut rig = Rig::new(&format!("[plant]\nrate = [0.1, 0, 0]\ninertia_change = '{rule}'"));
        rig.wait(ms(5)).set("plant.inertia.xx", 0.1).set("plant.inertia.xy", 1.0).wait(ms(100));
        assert_near(rig.get("plant.rate.x"), rate, 1e-12);
        assert_eq!(rig.get("plant.inertia.xy"), 0.0, "no body has that tensor");
    }
}

#[test]
fn setting_one_thing_between_ticks_leaves_the_orbit_alone() {
    let [mut touched, mut untouched] = [ORBIT; 2].map(Rig::new);
    touched.wait(Duration::from_micros(1500)).set("plant.mass", 5.0);
    let places =
        [&mut touched, &mut untouched].map(|rig| rig.until(Time(3_000_000_000)).vector("plant.position"));
    assert_eq!(places[0], places[1]);
}

#[test]
fn an_orbit_that_meets_the_ground_stops_there() {
    let mut rig = Rig::new(&format!("[bench]\ntick = '1 Hz'\n{ORBIT}"));
    rig.set("plant.velocity.y", 0.0).wait(ms(1_000_000));
    assert_near(rig.length("plant.position"), 6.357e6, 5e3);
    assert!(rig.view().truth.iter().all(|value| value.is_finite()));
}

#[test]
fn faces_take_the_sun_the_albedo_and_the_earths_heat() {
    let faces = "[units]\nup = { model = 'face', normal = [1, 0, 0], cells = 0.5 }\n\
                 down = { model = 'face', normal = [-1, 0, 0], area = 2 }\n";
    let mut rig = Rig::new(&format!("{faces}{ORBIT}sun = [3, 4, 0]"));
    let view = (6_378_137.0 / RADIUS).powi(2);
    assert_near(rig.get("up.power"), 1371.0 * 0.6 * 0.03 * 0.5 * 0.28, 1e-9);
    assert_eq!((rig.get("up.flux.albedo"), rig.get("down.flux.sun")), (0.0, 0.0));
    assert_near(rig.get("down.heat"), 2.0 * view * (0.85 * 1371.0 * 0.3 * 0.6 + 0.8 * 250.0), 1e-3);
    assert_near(
        rig.set("plant.earth_infrared", 200.0).wait(ms(100)).get("down.flux.infrared"),
        200.0 * view,
        1e-3,
    );
}

#[test]
fn temperatures_settle_where_heat_in_equals_heat_out() {
    let units = "[units.face]\nmodel = 'face'\nthermal = 'wall'\n[units.wall]\nmodel = 'thermal-mass'\ncapacity = 5\n\
                 [units.box]\nmodel = 'thermal-mass'\ncapacity = 0.01\nthermal = 'wall'\nconductance = 0.25\n";
    let mut rig =
        Rig::new(&format!("{WHEEL}thermal = 'box'\n{units}[plant]\nsun = [1, 0, 0]\n[bench]\ntick = 10"));
    let wall = ((1371.0 * 0.03 * 0.85 + 0.25) / (5.670_374_419e-8 * 0.03 * 0.8f64)).powf(0.25) - 273.15;
    assert_near(rig.wait(ms(600_000)).get("wall.temperature"), wall, 1e-6);
    assert_near(rig.get("wheel.temperature"), wall + 0.25 / 0.25, 1e-6);
}

#[test]
fn linked_masses_lose_no_energy() {
    for (capacity, conductance) in [(10.0, 5.0), (10.0, 100.0), (900.0, 1e6), (0.1, 1e6)] {
        let mass = |name| format!("[units.{name}]\nmodel = 'thermal-mass'\n");
        let links = format!("thermal = 'a'\nconductance = {conductance}\ncapacity = 10\n");
        let bench = format!(
            "{}capacity = {capacity}\n{}{links}heater = 1\n{}{links}",
            mass("a"),
            mass("b"),
            mass("c")
        );
        let mut rig = Rig::new(&bench);
        rig.wait(ms(100_000)).set("b.heater", 0.0).wait(ms(2_000_000));
        assert_near(rig.get("c.temperature"), 20.0 + 100.0 / (20.0 + capacity), 1e-6);
    }
}
