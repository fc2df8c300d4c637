"""A board that does not join, is lost, or comes back."""

import contextlib
import os
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest
from harness import BINARY, TIMEOUT, flatbridge, wait_until
from recordings import assert_replays
from testbeds import POWERED
from wire import INIT, WHEEL, command_wheel, exchange

IMPATIENT = 'timeout = "2 s"'


def state(lead, name):
    return lead.peers()[name]["state"]


def test_time_waits_for_a_board_and_status_says_why_it_does_not_join(rig):
    boards = rig(POWERED)
    boards.file("sensors").write_text(boards.text.replace("125 Hz", "250 Hz"))
    lead, *_ = [boards.start(name) for name in boards.names]
    lead.wait_until_ready()
    wait_until(lambda: "Board sensors does not join: the bench file" in lead.ctl("status").stdout)
    assert (lead.time(), lead.json("status")["waiting_for"]) == (0, "board")
    assert all("has not joined" in lead.ctl(command).stderr for command in ("expect imu.powered == true", "step"))
    assert "its faults are not known" in lead.ctl("fault", "list").stdout
    boards.file("sensors").write_text(boards.text.replace("\n", "\r\n"))
    boards.wait_until_joined()
    wait_until(lambda: lead.time() > 0 and "!!!" not in lead.ctl("status").stdout)


def test_nothing_is_said_of_a_lost_board_without_a_warning(rig):
    boards = rig(POWERED + "[budget]\noverruns = 1_000_000\n", IMPATIENT)
    lead = boards.start_all("--web-listen", "127.0.0.1:0").booted()
    lead.json("always", "eps.battery.charge > 0.1")
    with boards["power"].frozen():
        # It is not missed yet, and its last values would pass.
        hasty = lead.ctl("expect", "eps.battery.charge > 0.1")
        assert (hasty.returncode, "board `power`" in hasty.stderr) == (1, True)
        assert "!!! Board power is LOST" in lead.ctl("status").stdout
        assert "Board power is LOST" in lead.ctl("top").stdout
        assert (lead.get("board.power.state"), lead.json("units")["eps"]["board_lost"]) == ("lost", True)
        for command in ("get eps.battery.charge", "watch eps.battery.charge count=1"):
            assert "OUT OF DATE" in lead.ctl(command).stdout
        with urllib.request.urlopen(lead.ready.split()[-1].rstrip("/") + "/metrics") as reply:
            metrics = reply.read().decode()
        assert 'flatbridge_board_connected{board="power"} 0' in metrics
        assert ('name="eps.battery.charge"' in metrics, 'name="imu.powered"' in metrics) == (False, True)
        for command in ["set eps.battery.charge 0.5", "fault add eps dead", "never frame bus in for 1 s", "save a"]:
            assert "board `power` is lost" in lead.ctl(command).stderr, command
        # Its signals hold, so the others go on.
        lead.json("expect", "frame imu out within 5 s")
    boards.wait_until_joined()
    assert "could not be judged" in lead.ctl("checks", "end").stderr
    assert "board `power` was lost" in lead.ctl("checks", "final").stderr
    assert "which `lost-board` allows" in lead.ctl("checks", "final", "allow=lost-board").stdout
    assert lead.peers()["power"]["losses"] == boards["power"].peers()["main"]["losses"] == 1


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_board_that_is_started_again_joins_at_the_testbeds_time(rig, is_paused):
    boards = rig(POWERED, IMPATIENT)
    lead = boards.start_all("--paused")
    lead.json("step", "3000")
    lead.json("tune", "imu.idle_power", "3 W")
    lead.json("pause" if is_paused else "resume")
    wait_until(lambda: " imu " in flatbridge("dump", boards["sensors"].folder).stdout)
    boards["sensors"].stop(signal.SIGKILL)
    sensors = boards.start("sensors").wait_until_ready()
    wait_until(lambda: lead.peers()["sensors"]["losses"] > 0 and state(lead, "sensors") == "connected")
    lead.json("expect", "frame imu out within 5 s")
    lead.json("pause")
    assert sensors.time() == lead.time() > 3
    assert sensors.json("get", "plant.rate") == lead.json("get", "plant.rate")
    assert lead.get("imu.power_draw") >= 3
    boards.stop()
    assert "from 0.000 s" not in assert_replays(sensors.folder)
    assert_replays(lead.folder)
    frames = flatbridge("dump", "--only", "imu", *boards.folders()).stdout.splitlines()
    times = [float(line.split()[0]) for line in frames if " imu <" in line]
    assert times[0] < 2 < 3 < times[-1]


def with_a_real_wheel(start, rig, timeout="10 s"):
    """Another bench stands for the real wheel, which is on the follower."""
    real = start(WHEEL).booted()
    unit = f'{WHEEL}real_port = "real"\nreal_timeout = "{timeout}"\nallow_real_faults = true\n'
    port = f'[ports.real]\nkind = "uart"\ndevice = "{real.path("wheels")}"\n'
    boards = rig('[boards.main]\n[boards.far]\nports = ["wheels", "real"]\n' + unit + port, IMPATIENT)
    lead = boards.start_all().booted()
    lead.json("swap", "wheel", "real")
    return real, boards, lead


@pytest.mark.parametrize("answers", [True, False])
def test_a_lead_that_ends_says_whether_its_followers_real_units_are_at_rest(start, rig, answers):
    real, boards, lead = with_a_real_wheel(start, rig, "10 s" if answers else "100 ms")
    with contextlib.nullcontext() if answers else real.frozen():
        assert lead.stop() == 0
    assert ("the real wheel may still be running: board `far`" in lead.errors()) == (not answers)
    wait_until(lambda: boards["far"].errors().count("waiting for board") == 2)


def test_a_real_unit_is_not_forgotten_if_its_board_dies_just_after_the_swap(start, rig):
    _, boards, lead = with_a_real_wheel(start, rig)
    boards["far"].stop(signal.SIGKILL)
    wait_until(lambda: "The real wheel is on board far, and is NOT CONFIRMED" in lead.ctl("status").stdout)
    lead.stop(signal.SIGKILL)


@pytest.mark.parametrize("is_paused", [False, True])
def test_a_board_that_loses_its_lead_rests_its_real_units(start, rig, is_paused):
    real, boards, lead = with_a_real_wheel(start, rig)
    wheels = boards["far"].serial("wheels")
    exchange(wheels, INIT)
    command_wheel(wheels, 3, 200.0)
    assert (real.get("wheel.mode"), lead.json("status")["real"]) == ("speed", ["wheel"])
    assert "these ports are real: real" in lead.ctl("pause").stderr
    lead.json("fault", "add", "real", "cut")
    if is_paused:
        lead.json("pause", "--force")
    with lead.frozen():
        wait_until(lambda: real.get("wheel.mode") == "idle")
        assert "!!! Board main is LOST" in boards["far"].ctl("status").stdout
    boards.wait_until_joined()
    wait_until(lambda: lead.json("units")["wheel"]["mode"] == "virtual")
    assert lead.json("status")["unconfirmed"] == []
    lead.json("pause", "--force")
    assert lead.time() == boards["far"].time()

    lead.json("resume")
    lead.json("swap", "wheel", "real")
    with boards["far"].frozen():
        wait_until(lambda: "The real wheel is on board far" in lead.ctl("status").stdout)
    wait_until(lambda: boards["far"].json("units")["wheel"]["mode"] == "virtual")


def test_with_the_stop_policy_a_loss_ends_the_run(rig):
    boards = rig(POWERED, f'{IMPATIENT}\nwhen_lost = "stop"')
    lead = boards.start_all()
    boards["power"].stop(signal.SIGKILL)
    assert (lead.process.wait(TIMEOUT), "board `power` was lost" in lead.errors()) == (1, True)
    wait_until(lambda: boards["sensors"].errors().count("waiting for board `main`") == 2)


def test_a_scenario_fails_when_a_board_is_lost(rig, tmp_path):
    boards = rig(POWERED, IMPATIENT)
    scenario = tmp_path / "loss.scenario"
    scenario.write_text(
        f"format 1\nbench {boards.file('main')}\npace real-time\nexpect board.power.state == lost within 30 s\n"
    )
    boards.start("sensors")
    for allowed in ([], ["--allow", "lost-board"]):
        power = boards.start("power")
        command = [BINARY, "test", scenario, "--as", "main", "--dir", tmp_path / "results", *allowed]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as test:
            power.wait_until_ready().let_pass(0.2)
            assert power.stop() == 0
            output = test.communicate(timeout=TIMEOUT)[0]
        assert "board `power` was lost" in output
        # A busy machine may miss the timing budget, which is another verdict.
        assert ("if the test expects that, allow `lost-board`" in output) == (not allowed)
        assert allowed or test.returncode == 1


def test_a_link_program_that_dies_is_started_again(rig):
    boards = rig(POWERED)
    lead = boards.start_all().booted()
    for board in (lead, boards["power"]):
        pid = board.process.pid
        os.kill(int(Path(f"/proc/{pid}/task/{pid}/children").read_text()), signal.SIGKILL)
        wait_until(lambda board=board: "will be started again" in board.errors())
    boards["power"].json("set", "eps.battery.charge", "0.3")
    wait_until(lambda: lead.get("eps.battery.charge") < 0.31)


def test_a_second_lead_on_one_address_is_told_so(rig, tmp_path):
    boards = rig(POWERED)
    boards.start("main").wait_until_ready()
    result = flatbridge("run", boards.file("main"), "--as", "main", "--dir", tmp_path / "second")
    assert (result.returncode, f"link at {boards.address}" in result.stderr) == (1, True), result.stderr
    assert ".rs:" not in result.stderr
