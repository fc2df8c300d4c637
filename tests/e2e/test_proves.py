"""The PROVES bench, with its example flight program and ground script."""

import json
import math
import subprocess
import sys
import tomllib

import pytest
from harness import BINARY, ROOT, TIMEOUT, flatbridge, wait_until
from recordings import assert_replays

from flatbridge import BenchStoppedError, Control, wait_for_bench

PROVES = (ROOT / "config/proves.toml").read_text()
EXAMPLE = ROOT / "host/examples/proves"
FACES = [0, 1, 2, 3, 5, 6]


@pytest.mark.quick
def test_it_has_the_parts_of_the_boards_device_tree(start):
    units, tables = start(PROVES, "--paused").json("units"), tomllib.loads(PROVES)["units"]
    found = sorted(
        (unit["port"], tables[name].get("behind", ""), unit["address"], unit["model"])
        for name, unit in units.items()
        if unit["port"] in ("i2c0", "i2c1")
    )
    face = [(0x29, "veml6031"), (0x48, "tmp112"), (0x5A, "drv2605")]
    channels = dict.fromkeys(FACES, face) | {4: [(0x48 + cell, "tmp112") for cell in range(4)], 7: face[:1]}
    behind = [("i2c0", f"mux.ch{number}", *part) for number, parts in channels.items() for part in parts]
    own = [("i2c0", "", *part) for part in [(0x40, "ina219"), (0x41, "ina219"), (0x77, "tca9548a")]]
    own += [
        ("i2c1", "", *part) for part in [(0x1E, "lis2mdl"), (0x20, "mcp23017"), (0x52, "rv3028"), (0x6B, "lsm6dso")]
    ]
    assert (found, len(found), len(behind)) == (sorted(own + behind), 30, 23)


def test_the_example_reads_detumbles_logs_answers_and_replays(start):
    bench = start(PROVES + '[lockstep]\nwith = ["flight"]\npatience = "60 s"\n', "--speed", "max", "--paused")
    flight = [sys.executable, "-m", "flatbridge.circuitpython", "--dir", bench.folder, EXAMPLE / "main.py"]
    ground = [sys.executable, EXAMPLE / "ground.py", bench.folder, "STATUS", "--tries", "1", "--wait", str(TIMEOUT)]
    with Control(bench.folder) as control, subprocess.Popen(flight) as computer:
        try:
            tumble = math.hypot(*control.get("plant.rate"))
            control.expect("station.visible", within="2 min")
            with subprocess.Popen(ground, stdout=subprocess.PIPE, text=True) as script:
                wait_until(lambda: bench.counters("air")["frames_in"])
                control.expect("frame air out", within="3 s")
                status = dict(word.split("=") for word in script.communicate()[0].split())
            assert float(status["rate"]) == pytest.approx(math.degrees(math.hypot(*control.get("plant.rate"))), abs=0.2)
            assert float(status["volts"]) == pytest.approx(control.get("eps.battery.voltage"), abs=0.01)

            control.expect(f"|plant.rate| < {0.7 * tumble}", within="3 min")
            # The bench stops on the tick after the next record, so that the truth is close to what was logged.
            control.expect("frame imu in register = OUT_A", within="11 s")
            truth = control.signals("*")
            control.wait("0.5 s")
            assert control.status()["heap_calls"] == 0
            assert "simulate" not in bench.ctl("events").stdout
        finally:
            assert bench.stop() == 0
        assert computer.wait(TIMEOUT) == 0

    image = (bench.folder / "card.bin").read_bytes()
    records = [json.loads(image[512 * block :][:512]) for block in range(1, 1 + int(image[4:512]))]
    assert len(records) > int(status["records"]) > 0
    assert [round(record["time"] - records[0]["time"]) for record in records] == list(range(0, 10 * len(records), 10))

    def of(*names, scale=1):
        return [truth[name] * scale for name in names]

    last = records[-1]
    assert last["rate"] == pytest.approx(of(*(f"plant.rate.{axis}" for axis in "xyz")), abs=0.003)
    assert last["acceleration"] == pytest.approx([0, 0, 0], abs=0.03)
    assert last["field"] == pytest.approx(of(*(f"plant.field.{axis}" for axis in "xyz"), scale=1e6), abs=2)
    assert last["faces"] == pytest.approx(of(*(f"temperature{face}.temperature" for face in FACES)), abs=0.3)
    assert last["cells"] == pytest.approx(of("battery.temperature") * 4, abs=0.2)
    assert last["lux"] == pytest.approx(of(*(f"light{face}.illuminance" for face in [*FACES, 7])), abs=10_000)
    assert last["volts"] == pytest.approx(of("eps.battery.voltage") * 2, abs=0.01)
    # The coils' pause reaches the bus only after the monitor is read, so the load is that of the second before.
    loads = flatbridge("export", bench.folder, "--to", "csv", "--signals", "eps.system.current").stdout.split()
    load = dict(row.split(",") for row in loads)[str(int(last["time"]))]
    assert last["amperes"] == pytest.approx([float(load), truth["eps.solar.current"]], abs=0.03)
    # Parts at one address must not have answered for each other.
    assert (max(last["faces"]) - min(last["faces"]) > 2, max(last["lux"]) - min(last["lux"]) > 50_000) == (True, True)
    assert len({record["clock"] for record in records}) == len(records)
    assert_replays(bench.folder, timeout=4 * TIMEOUT)


def test_its_scenario_passes(tmp_path):
    flight = f"{sys.executable} -m flatbridge.circuitpython main.py"
    result = flatbridge("test", EXAMPLE / "first-pass.scenario", "--flight", flight, cwd=tmp_path, timeout=4 * TIMEOUT)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_quick_starts_clients_may_start_before_the_bench(tmp_path):
    folder = tmp_path / "run"
    with pytest.raises(BenchStoppedError, match="no bench answered"):
        wait_for_bench(folder, 0.1)
    commands = [
        [sys.executable, EXAMPLE / "ground.py", folder, "PING", "--wait", "0.5", "--tries", "600"],
        [sys.executable, "-m", "flatbridge.circuitpython", "--dir", folder, EXAMPLE / "main.py"],
        [BINARY, "run", ROOT / "config/proves.toml", "--dir", folder, "--lockstep", "flight", "--speed", "10"],
    ]
    processes = []
    try:
        for command in commands:
            processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
            with pytest.raises(subprocess.TimeoutExpired):
                processes[-1].wait(1)
        assert processes[0].communicate(timeout=300)[0] == "PONG\n"
    finally:
        for process in processes:
            process.terminate()
            process.communicate()
