//! The plant and the wheel against closed forms.

use flatbridge_models::Rng;

use super::*;

type Vector = [f64; 3];

fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

fn dot(a: Vector, b: Vector) -> f64 {
    (0..3).map(|i| a[i] * b[i]).sum()
}

fn distance(a: Vector, b: Vector) -> f64 {
    (0..3).map(|i| (a[i] - b[i]).powi(2)).sum::<f64>().sqrt()
}

fn to_inertial(rig: &Rig, v: Vector) -> Vector {
    let (w, axis) = (rig.get("plant.attitude.w"), rig.vector("plant.attitude"));
    let (once, twice) = (cross(axis, v), cross(axis, cross(axis, v)));
    std::array::from_fn(|i| v[i] + 2.0 * (w * once[i] + twice[i]))
}

#[test]
fn a_symmetric_top_follows_the_closed_form() {
    let (across, along, wobble, spin) = (0.05, 0.02, 0.3, 0.7);
    for tick in ["1 kHz", "64 Hz", "1 Hz"] {
        let plant = format!("[plant]\ninertia = [{across}, {across}, {along}]\nrate = [{wobble}, 0, {spin}]");
        let mut rig = Rig::new(&format!("[bench]\ntick = '{tick}'\n{plant}"));
        let time = 100.0;
        rig.wait(Duration::from_secs_f64(time));

        let phase = (along - across) / across * spin * time;
        assert!(
            distance(rig.vector("plant.rate"), [wobble * phase.cos(), wobble * phase.sin(), spin]) < 1e-7,
            "{tick}"
        );

        // The symmetry axis turns about the fixed momentum vector at |H| / I.
        let momentum = [across * wobble, 0.0, along * spin];
        let size = dot(momentum, momentum).sqrt();
        let (pole, (sin, cos), z) =
            (momentum.map(|part| part / size), (size / across * time).sin_cos(), [0.0, 0.0, 1.0]);
        let expected = std::array::from_fn(|i| {
            z[i] * cos + cross(pole, z)[i] * sin + pole[i] * dot(pole, z) * (1.0 - cos)
        });
        assert!(distance(to_inertial(&rig, z), expected) < 1e-7, "{tick}");
    }
}

#[test]
fn an_uneven_body_flips_in_the_period_that_jacobi_gives() {
    let ([i1, i2, i3], [w1, w3]) = ([0.02f64, 0.04, 0.05], [0.3f64, 0.5]);
    let (twice_energy, momentum_squared) =
        (i1 * w1 * w1 + i3 * w3 * w3, (i1 * w1).powi(2) + (i3 * w3).powi(2));
    let (above, below) = (momentum_squared - twice_energy * i1, twice_energy * i3 - momentum_squared);
    let modulus_squared = (i2 - i1) * below / ((i3 - i2) * above);
    let (mean, _) = (0..10)
        .fold((1.0, (1.0 - modulus_squared).sqrt()), |(a, b): (f64, f64), _| ((a + b) / 2.0, (a * b).sqrt()));
    let quarter_period = std::f64::consts::FRAC_PI_2 / mean / ((i3 - i2) * above / (i1 * i2 * i3)).sqrt();

    let mut rig = Rig::new(&format!(
        "[bench]\ntick = '10 kHz'\n[plant]\ninertia = [{i1}, {i2}, {i3}]\nrate = [{w1}, 0, {w3}]"
    ));
    rig.wait(Duration::from_secs_f64(quarter_period));
    let expected = [0.0, (below / (i2 * (i3 - i2))).sqrt(), w3 * (1.0 - modulus_squared).sqrt()];
    assert!(distance(rig.vector("plant.rate"), expected) < 1e-4);
}

#[test]
fn momentum_holds_through_an_hour_of_wheel_activity() {
    let (rotor, tensor) = (5e-5, [[0.05, 0.001, -0.002], [0.001, 0.04, 0.003], [-0.002, 0.003, 0.02]]);
    let axes = [[1.0, 0.0, 0.0], [0.0, 0.6, 0.8], [0.0, 0.0, -1.0], [2.0 / 3.0, -2.0 / 3.0, 1.0 / 3.0]];
    let mut bench =
        format!("[plant]\ninertia = {tensor:?}\nrate = [0.1, -0.2, 0.3]\n[ports.p]\nkind = 'uart'\n");
    for (index, axis) in axes.iter().enumerate() {
        bench += &format!(
            "[units.w{index}]\nmodel = 'nsp-wheel'\nport = 'p'\naddress = {}\naxis = {axis:?}\nspeed = 50\n",
            index + 1
        );
    }
    // From what the wheels and the gyros would show, not from the plant's own total.
    let momentum = |rig: &Rig| {
        let in_wheels =
            |i: usize| (0..4).map(|w| rotor * rig.get(&format!("w{w}.speed")) * axes[w][i]).sum::<f64>();
        to_inertial(rig, std::array::from_fn(|i| dot(tensor[i], rig.vector("plant.rate")) + in_wheels(i)))
    };

    let (mut rig, mut rng, mut fastest) = (Rig::new(&bench), Rng::new(7, "commands"), 0f64);
    let initial = momentum(&rig);
    rig.wait(ms(200));
    (1..=4).for_each(|address| _ = rig.write(0, &wheel_init(address)));
    for second in 0..3600u32 {
        let (mode, scale) = [(SPEED, 400.0), (TORQUE, 2e-3), (MOMENTUM, 0.02)][second as usize % 3];
        rig.write(0, &wheel_command(1 + second as u8 % 4, mode, (rng.normal() * scale) as f32))
            .wait(ms(1000))
            .take(0);
        assert!(distance(momentum(&rig), initial) < 1e-9 * dot(initial, initial).sqrt(), "at {second} s");
        fastest = fastest.max(rig.get("w3.speed").abs());
    }
    assert!(fastest > 300.0, "the wheels never worked");
}

#[test]
fn a_torque_turns_the_wheel_one_way_and_the_body_the_other() {
    let mut rig =
        Rig::with_started_wheel(&format!("{WHEEL}dry_friction = 0\nviscous_friction = 0\naxis = [0, 0, 2]"));
    rig.write(0, &wheel_command(0x20, TORQUE, 1.0 / 1024.0)).wait(ms(2001));
    let impulse = 2.0 / 1024.0;
    assert_near(rig.get("wheel.speed"), impulse / 5e-5, 1e-9);
    assert_near(rig.get("plant.rate.z"), -impulse / 0.02, 1e-12);
    assert_near(2.0 * rig.get("plant.attitude.z").asin(), -impulse / 0.02, 1e-9);
}

#[test]
fn limits_hold_in_every_mode() {
    for (mode, setpoint) in [(SPEED, -1e30), (MOMENTUM, -5.0), (TORQUE, -1.0)] {
        let mut rig = Rig::with_started_wheel(&format!(
            "{WHEEL}max_speed = 100\ndry_friction = 0\nviscous_friction = 0"
        ));
        rig.write(0, &wheel_command(0x20, mode, setpoint)).wait(ms(1001));
        assert_near(rig.get("wheel.speed"), -2e-3 / 5e-5, 1e-6);
        assert_near(rig.wait(ms(5000)).get("wheel.speed"), -100.0, 1e-6);
    }
}

#[test]
fn speed_mode_overcomes_friction_at_any_tick() {
    for tick in ["1 kHz", "10 Hz"] {
        let mut rig = Rig::with_started_wheel(&format!("{WHEEL}[bench]\ntick = '{tick}'"));
        for target in [100.0, -2.0, 0.0] {
            rig.write(0, &wheel_command(0x20, SPEED, target)).wait(ms(5000));
            assert_near(rig.get("wheel.speed"), target.into(), 1e-6);
        }
    }
}

#[test]
fn a_coasting_wheel_slows_as_friction_says_and_stays_stopped() {
    let mut rig =
        Rig::new(&format!("{WHEEL}speed = 100\ndry_friction = 1e-4\nviscous_friction = 1e-6\nmode = 'off'"));
    let (floor, decay) = (1e-4 / 1e-6, 1e-6 / 5e-5);
    assert_near(
        rig.wait(ms(20_000)).get("wheel.speed"),
        (100.0 + floor) * f64::exp(-decay * 20.0) - floor,
        1e-3,
    );
    assert_eq!(rig.wait(ms(60_000)).get("wheel.speed"), 0.0);
}
