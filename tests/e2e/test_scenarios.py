"""`flatbridge test`, and the checks that scenarios are made of."""

import os
import re
import resource
import signal
import subprocess
from functools import partial
from xml.etree import ElementTree

import pytest
from harness import BINARY, ROOT, flatbridge, wait_until
from recordings import assert_replays, messages
from scenarios import FLIGHT, run_scenario
from wire import WHEEL

SCENARIOS = ROOT / "config/scenarios"


@pytest.fixture
def run(tmp_path):
    return partial(run_scenario, tmp_path)


def test_the_shipped_scenarios_pass_and_repeat_exactly(tmp_path):
    for _ in range(2):
        result = flatbridge("test", SCENARIOS, "--dir", tmp_path, timeout=300)
        assert (result.returncode, result.stderr) == (0, ""), result.stdout
    suite = ElementTree.parse(tmp_path / "0001/junit.xml").getroot()
    assert (suite.get("failures"), suite.get("errors"), len(list(SCENARIOS.iterdir())) >= 6) == ("0", "0", True)
    assert {case.get("file") for case in suite.iter("testcase")} == set(map(str, SCENARIOS.iterdir()))

    def traffic(folder):
        return flatbridge("export", tmp_path / folder, "--to", "csv").stdout, messages(tmp_path / folder, "/events")

    assert traffic("0001/wheel-hang") == traffic("0002/wheel-hang")
    assert traffic("0001/noisy-bus-seed-1") == traffic("0002/noisy-bus-seed-1") != traffic("0002/noisy-bus-seed-2")


@pytest.mark.quick
def test_a_flight_computer_that_does_not_recover_fails_with_the_evidence(tmp_path):
    stubborn = 'flatbridge flight-computer --no-recovery --dir "$DIR"'
    result = flatbridge("test", SCENARIOS / "wheel-hang.scenario", "--dir", tmp_path, "--flight", stubborn)
    assert result.returncode == 1
    failure = ElementTree.parse(tmp_path / "0001/junit.xml").find("*/testcase/failure")
    for text in (result.stdout, failure.text):
        assert re.search(
            r"wheel-hang.scenario:11: .*\n +expected: expect not eps.out0 within 5 s\n +actual: +eps.out0 = true", text
        )
        time, recording = re.search(r"time: +(\S+) s\n +recording: (.*)", text).groups()
        assert f"to {time} s" in assert_replays(recording)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("steps", "line", "actual", "time"),
    [
        ("expect plant.rate.x > 20 deg/s", 2, "plant.rate.x = 0.174533 rad/s (10 deg/s)", 0),
        ("expect eps.out5 within 1.5 s", 2, "eps.out5 = false", 1.5),
        ("expect imu.powered within 1 s for 2 s\nexpect eps.out5", 3, "eps.out5 = false", 2.101),
        ("wait 1\nfault add imu dead at=1.5s for=1ms\nalways imu.powered\nwait 5", 4, "imu.powered = false", 1.501),
        ("wait 1\nfault add wheel_z dead at=2s\nnever not wheel_?.powered for 3 s", 4, "z.powered = false", 2.001),
        ("fault add imu.rate.x bias value=9 at=2s\nnever reported imu.rate.x > 5\nwait 3", 3, "rate.x = 9", 2.001),
        ("wait 2\nfault add imu hang at=3s\nalways frame imu out every 20 ms for 9 s", 4, "no such frame in time", 3.0),
        ("wait 2\nalways frame imu rate.x < 1 deg/s for 1 s", 3, "rate.x=0.1", 2.0),
        ("always frame imu SERIAL_NUMBER counter < 1\nwait 2", 2, "frames had those words and fields", 2),
        ("expect wheel_x.temperature = 400 +- 5 K", 2, "wheel_x.temperature = ", 0),
        ("expect imu.powered and eps.out5 within 1 s", 2, "eps.out5 = false", 1),
        ("always |plant.rate| < 1 deg/s for 1 s", 2, "|plant.rate| = ", 0),
        ("expect eps.battery.mode = critical", 2, "eps.battery.mode = ", 0),
        ("wait 1\nfault add imu dead at=1.5s\nexpect imu.powered for 1 s", 4, "imu.powered = false", 1.501),
        ("wait 2\nnever frame imu out for 1 s", 3, "rate.x=0.1", 2),
        ("wait 2\nnever frame imu ?? for 1 s", 3, "rate.x=0.1", 2),
        ("wait 2\nexpect frame imu rate.x > 1 within 1 s", 3, "frames were judged", 3),
        ("always frame wheel_x in every 10 s\nwait 2", 2, "no frame at all", 2),
        ("always frame wheel_x in every 10 s for 2 s", 2, "no frame at all", 2),
        ("wait 1\nnever eps.out5\nexpect imu.powered within 1 s", 3, "no time passed", 1),
        ("expect frame wheels in within 1 s", 2, "no frame at all", 1),
    ],
)  # fmt: skip
def test_each_kind_of_check_fails_on_the_tick(run, steps, line, actual, time):
    result, (case,) = run(steps)
    text = case.find("failure").text
    assert (result.returncode, text.startswith(f"a.scenario:{line}: "), actual in text) == (1, True, True), text
    assert float(re.search(r"time: +(\S+) s", text)[1]) == pytest.approx(time, abs=0.03 if "frame" in steps else 0.0011)


def test_checks_that_hold_pass_for_each_seed(run):
    steps = """seeds 1..9
        EXPECT plant.rate.x = 10 +- 0.1 deg/s and eps.battery.voltage>7V   # a comment
        expect frame imu out rate.z > 10 deg/s within=3s
        always frame imu every 10ms
        never frame imu rate.z > 1
        save here
        wait 100 ms
        restore here
        always |plant.rate| < 20 deg/s for 1 s"""
    result, cases = run(steps, "--seeds", "4,7")
    assert (result.returncode, [case.get("name") for case in cases]) == (0, ["a-seed-4", "a-seed-7"]), result.stdout
    assert cases[0].findtext("system-out") != cases[1].findtext("system-out")


def test_the_same_file_runs_on_a_desk_and_wired_where_the_timing_budget_counts(run, tty):
    steps = "fault add wheel dead for=100ms\nwait 50 ms\nexpect wheel.powered within 1 s\n"
    wired = WHEEL.replace('"uart"', f'"uart"\ndevice = "{tty()[1]}"')
    assert "not in real time" in run(steps, bench=WHEEL + '[budget]\nlateness = "1 ns"')[0].stdout

    result, _ = run(FLIGHT + "allow silent-flight\n" + steps, bench=wired + "[budget]\noverruns = 1000000")
    assert (result.returncode, "timing met" in result.stdout) == (0, True), result.stdout
    result, (case,) = run(steps, bench=wired + '[budget]\nlateness = "1 ns"')
    assert (result.returncode, result.stdout.split()[0], case.find("failure").get("type")) == (1, "TIMING", "timing")


def test_flight_software_that_knows_no_lockstep_runs_in_real_time(run, tmp_path):
    (tmp_path / "ping.sh").write_text(
        'while printf "\\300\\040\\021\\200\\111\\062\\300"; do sleep 0.05; done >"$DIR/ports/wheels"'
    )
    text, bench = (
        "flight sh ping.sh\nexpect frame wheel out PING within 20 s\n",
        WHEEL + "[budget]\noverruns = 1000000\n",
    )
    result, _ = run(text, bench=bench + '[lockstep]\nwith = []\npatience = "0.2 s"')
    assert (result.returncode, "has not joined the lockstep; if it cannot, add `pace real-time`" in result.stdout) == (
        1,
        True,
    )
    assert (
        run("pace real-time\n" + text, bench=bench)[0].returncode
        == run(text, "--real-time", bench=bench)[0].returncode
        == 0
    )


def test_flight_software_that_dies_fails_the_scenario(run):
    result, (case,) = run("flight printf 'no <port>\\033[2J\\n'; exit 3\nwait 1")
    assert "exited with status 3\n  | no <port>\\u{1b}[2J" in case.find("failure").text
    joins_and_dies = "import os, flatbridge; flatbridge.Clock(os.environ['DIR']).sleep(0.5); os._exit(0)"
    result, _ = run(f'flight python -c "{joins_and_dies}"\nwait 1')
    assert (result.returncode, "at 0.500 s the flight software has died" in result.stdout) == (1, True)


def test_an_interrupt_ends_the_programs_and_is_no_pass(tmp_path):
    (tmp_path / "bench.toml").write_text(WHEEL)
    (tmp_path / "a.scenario").write_text(
        "bench .\npace real-time\nseeds 1..5\nstart sleep 999 & echo $! >pid; wait\nwait 1 h"
    )
    with subprocess.Popen([BINARY, "test", "."], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as test:
        pid = wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text().strip())
        test.send_signal(signal.SIGINT)
        assert (test.stdout.read().count("ERROR"), test.wait()) == (1, 1)
    wait_until(lambda: not os.path.exists(f"/proc/{pid}/cwd"))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("expcet eps.out0", "did you mean `expect`"),
        ("fligth ./fsw", "did you mean `flight`"),
        ("expect eps.out9", "no signal matches"),
        ("expect plant.rate.x", "compare it"),
        ("expect plant.rate.x < 5 V", "is a voltage"),
        ("always frame imu", "`every TIME`"),
        ("never eps.out0 within 1 s", "`within` goes with `expect`"),
        ("fault add wheel_x dorp", "did you mean `drop`"),
        ("swap wheel_w off", "there is no unit"),
        ("dump wheels count=1", "cannot follow a stream"),
        ("speed max", "sets its own pace"),
        ("never eps.out0", "could never fail"),
        ("never eps.out0  # watch for it", "could never fail"),
        ("never eps.out0\nexpect eps.out1\nwait 0 s", "could never fail"),
        ("never eps.out0\nchecks end\nwait 1 s", "could never fail"),
        ("always eps.out0 for 0 s", "no time to judge"),
        ("allow flihgt-exit", "did you mean `flight-exit`"),
        ("wait soon", "is not a time"),
        ("format 2", "upgrade flatbridge"),
        ("seeds 5..1", "seeds 1..20"),
        ("bench other.toml", "given twice"),
    ],
)
def test_a_mistake_is_found_at_its_line_before_anything_runs(run, tmp_path, line, words):
    result, _ = run(f"wait 1\n{line}")
    assert (result.returncode, result.stderr.startswith("a.scenario:3:1: "), words in result.stderr) == (
        2,
        True,
        True,
    ), result.stderr
    assert flatbridge("check", "a.scenario", cwd=tmp_path).stderr == result.stderr
    assert not (tmp_path / "flatbridge-results").exists()


@pytest.mark.quick
def test_init_writes_a_scenario_that_passes(tmp_path):
    assert flatbridge("init", tmp_path / "my bench").returncode == 0
    assert flatbridge("test", "my bench", cwd=tmp_path).returncode == 0


@pytest.mark.quick
@pytest.mark.slow
def test_a_sweep_gives_back_what_each_run_took(run, tty):
    def limit_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (96, 96))

    # The shell's port can be opened by only one run at a time.
    bench = f'[shell]\ndevice = "{tty()[1]}"\n' + WHEEL
    result, cases = run("wait 1 ms", "--seeds", "1..40", bench=bench, preexec_fn=limit_descriptors)
    assert (result.returncode, len(cases)) == (0, 40), result.stdout


@pytest.mark.quick
def test_an_interrupt_ends_a_sweep_of_short_runs(tmp_path):
    (tmp_path / "bench.toml").write_text(WHEEL)
    (tmp_path / "a.scenario").write_text("bench .\nseeds 1..2000\nwait 1 ms")
    with subprocess.Popen([BINARY, "test", "."], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as test:
        assert test.stdout.readline().startswith("pass")
        test.send_signal(signal.SIGINT)
        assert (test.stdout.read().count("pass ") < 1999, test.wait()) == (True, 1)
    suite = ElementTree.parse(tmp_path / "flatbridge-results/0001/junit.xml").getroot()
    assert (suite.get("errors"), len(suite.findall("*/testcase/error"))) == ("1", 1)
    assert int(suite.get("tests")) == len(suite.findall("*/testcase"))


@pytest.mark.quick
def test_a_bad_file_leaves_no_earlier_green_report(run, tmp_path):
    assert run("wait 1 ms")[0].returncode == 0
    (tmp_path / "a.scenario").write_text("bench bench.toml\nwiat 1")
    for name, stays in [("junit.xml", False), ("bench.toml", True)]:
        result = flatbridge("test", "a.scenario", "--junit", name, cwd=tmp_path)
        assert (result.returncode, (tmp_path / name).exists()) == (2, stays)


@pytest.mark.quick
def test_the_results_folder_may_have_a_colon(run, tmp_path):
    result, _ = run(FLIGHT + "expect frame wheels in within 5 s", "--dir", tmp_path / "10:30")
    assert result.returncode == 0, result.stdout


@pytest.mark.quick
def test_each_run_has_its_own_copy_of_a_flash_file(run, tmp_path):
    image = tmp_path / "golden.bin"
    image.write_bytes(b"\xf7\xf7")
    image.chmod(0o444)
    bench = '[ports.spi]\nkind = "spi"\n[units.flash]\nmodel = "w25q32"\nport = "spi"\nfile = "golden.bin"\n'
    steps = "wait 0.1\ntransfer spi 03 000000 read=2\ntransfer spi 06\ntransfer spi 02 000000 1234\nwait 0.1"
    result, cases = run(steps, "--seeds", "1,2", bench=bench)
    assert (result.returncode, ["F7 F7" in case.findtext("system-out") for case in cases]) == (0, [True, True])
    assert (image.read_bytes(), list(tmp_path.glob("*.wear"))) == (b"\xf7\xf7", [])
    assert [copy.read_bytes()[:3] for copy in tmp_path.glob("*/0001/*/flash.bin")] == [b"\x12\x34\xff"] * 2


def test_in_the_shell_a_wait_whose_client_leaves_pauses_again(start):
    bench = start(WHEEL, "--paused")
    bench.json("never", "wheel.speed > 1")
    with bench.stream("wait", "1000 h") as client:
        wait_until(lambda: bench.time() > 0)
        client.kill()
    wait_until(lambda: bench.json("status")["paused"])
    assert [check["state"] for check in bench.json("checks")["checks"]] == ["holding"]
    bench.json("set", "wheel.speed", "5")
    assert "expected: never wheel.speed > 1" in bench.ctl("wait", "1").stderr
    assert (bench.ctl("checks", "end").returncode, bench.json("checks", "end")["checks"]) == (1, [])
