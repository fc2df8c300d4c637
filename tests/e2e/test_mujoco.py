"""The MuJoCo adapter, against the built-in plant and closed forms, and with benches that come and go."""

import math
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from docking import DOCKING, mujoco_host
from harness import TIMEOUT, wait_until
from hosts import Host, Relay, python_host

BALL = '<body name="{}" pos="{} 0 0"><freejoint/><geom size="0.5" mass="10"/></body>'
TWO_BALLS = BALL.format("a", 0) + BALL.format("b", 1.05)
# The thruster's valve is open for as long as the wheels have power, which is always.
THRUSTER = f"""
[ports.wheels]
kind = "uart"
[units]
wheels = {{ model = "{DOCKING}/devices/wheels.toml", port = "wheels" }}
tank = {{ model = "cold-gas-tank", mass = "2 kg" }}
jet = {{ model = "cold-gas-thruster", valve = "wheels.powered", area = 1e-5, position = [0, LEVER, 0] }}
"""


@pytest.fixture
def model(tmp_path):
    def model(bodies=TWO_BALLS, rest=""):
        option = '<option gravity="0 0 0" timestep="0.002" integrator="RK4"/>'
        (tmp_path / "model.xml").write_text(f"<mujoco>{option}<worldbody>{bodies}</worldbody>{rest}</mujoco>")
        return tmp_path / "model.xml"

    return model


@pytest.fixture
def join(start):
    def join(name, address, text="", lockstep=True):
        pace = ["--paused", "--lockstep", "host"] if lockstep else []
        return start(f"[bench]\nname = '{name}'\n{text}", "--host", address, *pace)

    return join


@pytest.fixture
def hear(capfd):
    """Waits for words on the adapter's standard error, which must never hold a traceback."""
    heard = []

    def hear(words):
        wait_until(lambda: heard.append(capfd.readouterr().err) or words in "".join(heard))
        assert "Traceback" not in "".join(heard)

    return hear


def step_together(benches, ticks):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda bench: bench.json("step", ticks), benches))


def vector(bench, name):
    return np.array(list(bench.json("get", name).values()))


# The bench works out the magnetic torque from the last attitude that it was given, which costs accuracy.
@pytest.mark.parametrize(("dipole", "tolerance"), [(0, 1e-6), (200, 5e-4)])
def test_a_tumbling_body_with_wheels_follows_the_built_in_plant(start, join, closing, model, dipole, tolerance):
    body = '<body name="hull"><freejoint/><inertial pos="0.1 0.2 0" mass="9" fullinertia="5 4 2 0.3 0 -0.2"/></body>'
    host = closing(mujoco_host(model(body), ["a=hull"]))
    text = THRUSTER.replace("LEVER", "0.01") + (
        "[plant]\ninertia = [[5, 0.3, 0], [0.3, 4, -0.2], [0, -0.2, 2]]\nrate = [0.2, -0.15, 0.25]\n"
        f"attitude = [0.5, 0.5, -0.5, 0.5]\ndisturbance = [0.01, 0, 0]\nresidual_dipole = [0, {dipole}, 0]\n"
    )
    benches = start(text, "--paused"), join("a", host.address, text)
    for bench in benches:
        bench.json("set", "wheels.torque.x", 0.04)
        bench.json("set", "wheels.torque.z", -0.03)
        bench.json("step", 20000)
    # A pause comes before the host's turn, so the answer for 20 s needs one more tick.
    benches[1].json("step", 1)
    assert benches[1].get("host.time") == 20
    for name in ("plant.rate", "plant.attitude"):
        difference = np.abs(vector(benches[0], name) - vector(benches[1], name)).max()
        print(f"{name} differs by {difference:.2g}")
        assert difference < tolerance


def test_thrust_follows_the_rocket_equation(join, closing, model):
    sensor = '<sensor><framelinvel name="a/plant.disturbance" objtype="body" objname="a"/></sensor>'
    host = closing(mujoco_host(model(BALL.format("a", 0), sensor), ["a"]))
    # Any vector that can be set will do to carry the velocity back.
    link = "[host]\nout = ['plant.impulse', 'plant.propellant']\nin = ['plant.disturbance', 'plant.mass']\n"
    bench = join("a", host.address, THRUSTER.replace("LEVER", "0").replace("1e-5", "2e-4") + link)
    bench.json("step", 10001)
    assert bench.get("plant.propellant") < 1.1
    assert bench.get("plant.mass") == 10
    expected = 300 * math.log(12 / (10 + bench.get("plant.propellant")))
    print(f"the speed is {bench.get('plant.disturbance.x'):.5f} m/s for {expected:.5f}")
    assert bench.get("plant.disturbance.x") == pytest.approx(expected, rel=5e-4)


def test_cargo_starts_with_its_craft_and_counts_until_it_is_let_go(join, closing, model):
    bodies = TWO_BALLS.replace("<geom", '<site name="hook" pos="1.05 0 0"/><geom', 1)
    bodies = '<site name="eye"/><geom'.join(bodies.rsplit("<geom", 1))
    weld = '<equality><weld name="a/plant.albedo" site1="hook" site2="eye"/></equality>'
    host = closing(mujoco_host(model(bodies, weld), ["a"]))
    link = "[host]\nout = ['plant.rate', 'plant.attitude', 'plant.albedo']\n"
    link += "in = ['plant.rate', 'plant.mass', 'plant.inertia']"
    bench = join("a", host.address, f"[plant]\nrate = [0, 0, 0.1]\nattitude = [0.5, 0.5, 0.5, 0.5]\n{link}")
    bench.json("step", 1001)
    names = "plant.mass", "plant.inertia.xx", "plant.inertia.zz", "plant.rate.z"
    assert [bench.get(name) for name in names] == pytest.approx([20, 2, 2 + 5 * 1.05**2, 0.1], rel=1e-3)
    bench.json("set", "plant.albedo", 0)
    bench.json("step", 100)
    assert [bench.get(name) for name in names] == pytest.approx([10, 1, 1, 0.1], rel=1e-3)


def test_the_first_keyframe_is_the_start(join, closing, model):
    key = '<keyframe><key qpos="0 0 0 1 0 0 0" qvel="0 0 0 0 0 0.5"/></keyframe>'
    bench = join("a", closing(mujoco_host(model(BALL.format("a", 0), key), ["a"])).address)
    bench.json("step", 1001)
    assert vector(bench, "plant.attitude") == pytest.approx([math.cos(0.25), 0, 0, math.sin(0.25)])


def test_a_collision_repeats_exactly_through_loss_and_reordering(join, closing, model):
    outcomes = []
    for is_lossy in (False, True):
        host = closing(mujoco_host(model(), "ab"))
        link = "[host]\nin = ['plant.rate', 'plant.attitude', 'plant.acceleration']\nrate = "
        texts = {"a": THRUSTER.replace("LEVER", "0.1") + link + "'50 Hz'", "b": link + "'20 Hz'"}
        benches = {
            name: join(name, closing(Relay(host.address)).address if is_lossy else host.address, texts[name])
            for name in ("ba" if is_lossy else "ab")
        }
        step_together(benches.values(), 1501)
        outcomes.append(
            [benches[name].json("get", "plant.rate", "plant.attitude", "plant.acceleration") for name in "ab"]
        )
    assert outcomes[0] == outcomes[1]
    assert abs(outcomes[0][1]["plant.rate.z"]) > 1e-3


def test_in_real_time_one_bench_pushes_another_and_outlives_it(join, closing, model):
    host = closing(mujoco_host(model(), "ab"))
    pushed = join("b", host.address, "[host]\nin = 'plant.acceleration'", lockstep=False)
    pusher = join("a", host.address, THRUSTER.replace("LEVER", "0"), lockstep=False)
    wait_until(lambda: pushed.get("plant.acceleration.x") > 0.01)
    assert pusher.stop() == 0
    received = pushed.get("host.received")
    wait_until(lambda: pushed.get("host.received") > received + 20)
    assert (pushed.stop(), host.process.wait(TIMEOUT)) == (0, 0)
    assert b"bench 'a' has ended" in host.process.stdout.read()


def test_a_missing_a_silent_and_a_restarted_bench_are_named(join, closing, model, hear):
    host = closing(Host(*python_host("-m", "flatbridge.mujoco", model(), "a", "b")))
    first = join("a", host.address)
    with first.stream("step", "1") as stepping:
        hear("waiting for bench 'b' to join; start it with --host")
        second = join("b", host.address)
        second.json("step", 1)
    assert stepping.returncode == 0
    second.close()
    hear("bench 'b' has been silent since 0.000 s, and the world waits for it")
    second = join("b", host.address)
    with second.stream("step", "101") as stepping:
        hear("bench 'b' has restarted")
        first.close()
        join("a", host.address).json("step", 101)
    assert (stepping.returncode, second.get("host.received")) == (0, 11)


def test_in_lockstep_the_others_go_on_when_a_bench_ends(join, closing, model):
    host = closing(mujoco_host(model(), "ab"))
    benches = [join(name, host.address) for name in "ab"]
    step_together(benches, 101)
    assert benches[0].stop() == 0
    benches[1].json("step", 100)
    assert benches[1].get("host.received") == 21


@pytest.mark.parametrize(
    ("name", "text", "rest", "message"),
    [
        ("c", "", "", "giving up on bench 'c': this world is for a; change `name` under [bench]"),
        ("a", "[host]\nin = 'plant.position'", "", "it wants `plant.position.x`, which the model does not give"),
        ("a", "", '<equality><weld name="a/plant.mas" body1="a"/></equality>', "(did you mean `plant.mass`?); add it"),
        ("a", "", '<actuator><motor name="a/plant.mass" site="s" gear="1e15"/></actuator>', "Try a shorter timestep"),
    ],
    ids=["stranger", "no sensor", "no signal", "unstable"],
)
def test_a_bench_that_does_not_fit_the_model_is_told_why(join, closing, model, hear, name, text, rest, message):
    host = closing(mujoco_host(model(TWO_BALLS.replace("<geom", '<site name="s"/><geom', 1), rest), ["a"]))
    join(name, host.address, text, lockstep=False)
    hear(message)
    assert host.process.wait(TIMEOUT) == 1


@pytest.mark.parametrize(
    ("bodies", "benches", "message"),
    [
        (None, ["a"], "there is no file"),
        ("<body", ["a"], "MuJoCo cannot load"),
        (BALL.format("client", 0), ["clint"], "no body `clint` (did you mean `client`?)"),
        (TWO_BALLS.replace("<freejoint/>", ""), ["a"], "body `a` is not free"),
        (TWO_BALLS, ["a", "b=a"], "give each bench a body of its own"),
        (TWO_BALLS, ["=a"], "names no bench"),
    ],
    ids=["no file", "bad xml", "no body", "fixed body", "shared body", "no name"],
)
def test_a_bad_model_or_name_is_refused(model, tmp_path, bodies, benches, message):
    command = python_host("-m", "flatbridge.mujoco", model(bodies) if bodies else tmp_path / "none.xml", *benches)
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=False)
    assert (result.returncode, result.stderr[:7]) == (1, "error: ")
    assert message in result.stderr
