"""Varied values, richer conditions, parallel runs, shards, and the report on them."""

import json
import re
import shlex
import shutil

import pytest
from campaigns import RARE, results, run_tests
from harness import POWERED_CUBESAT, ROOT, flatbridge
from wire import WHEEL

pytestmark = pytest.mark.quick
ON_A_WHEEL = "bench bench.toml\n"


def command(shown, name):
    return shlex.split(re.search(rf"flatbridge ({name} .*)", shown)[1])


@pytest.mark.slow
def test_report_diff_and_dump_lead_from_a_sweep_to_the_frame_that_failed_it(tmp_path):
    assert "11 of 12 passed" in run_tests(tmp_path, RARE, "-j", 2).stderr
    report = flatbridge("report", cwd=tmp_path).stdout
    verdicts = dict(re.findall(r"^(\w+-\d) +(\w+(?: checked)?)", report, re.M))
    assert verdicts == {"ADCS-1": "failed", "ADCS-2": "inconclusive", "EPS-9": "not checked"}

    diff = flatbridge(*command(report, "diff"), "--json", cwd=tmp_path)
    (parting,) = [it for it in json.loads(diff.stdout)["out_of_step"] if it["place"] == "port wheels"]
    lines = flatbridge(*command(report, "dump"), "--json", cwd=tmp_path).stdout.splitlines()
    (culprit,) = [line for line in map(json.loads, lines) if "fault" in line]
    assert (diff.returncode, culprit["time"]) == (1, pytest.approx(parting["time"], abs=0.003))
    assert (culprit["unit"], culprit["direction"], culprit["fault"]["effect"]) == ("wheel_x", "out", "dropped")
    assert culprit["fields"]["command"] in ("READ_FILE", "WRITE_FILE")

    again = flatbridge(*command(report, "test"), cwd=tmp_path)
    assert re.search(r"the last frames:\n.* wheels > wheel_y", again.stdout)
    same = flatbridge("diff", command(report, "dump")[1], next(tmp_path.glob("*/0002/a-seed-*")), cwd=tmp_path)
    assert (same.returncode, same.stdout[:13]) == (0, "no difference")


VARIED = """bench bench.toml
seeds 1..40
vary wheel.inertia = log-uniform(1e-5, 1e-4 kg m^2)
vary wheel.speed = 0 .. 100 rpm
vary wheel.voltage = 4.5, 5.5 V
vary onset = normal(200, 10 ms)
fault add wheel.speed bias value=1 after=$onset optional
expect wheel.speed < 70 rpm verifies W-1
wait 0.3 s
"""


def test_parallel_runs_and_shards_give_the_same_results(tmp_path):
    for options in [[], ["-j", 3], ["--shard", "1/2"], ["--shard", "2/2", "-j", 2]]:
        assert run_tests(tmp_path, VARIED, *options, bench=WHEEL).returncode == 1
    alone, parallel, *shards = ([{**run, "cause": ""} for run in results(tmp_path, n)] for n in range(1, 5))
    assert alone == parallel == sorted(shards[0] + shards[1], key=lambda run: run["seed"])
    for run in alone:
        inertia, speed, voltage, onset = run["values"]
        assert run["checks"][0]["margin"] == {"value": pytest.approx(70 - speed["number"]), "unit": "rpm"}
        assert voltage["text"] == ["5.5 V", "4.5 V"][run["seed"] % 2]
    folder = tmp_path / "flatbridge-results/0001"
    passed = [run for run in alone if run["verdict"] == "passed"]
    inertia, _, _, onset = passed[0]["values"]
    assert f"{onset['number'] / 1e3:12.6f} * fault 1 starts" in flatbridge("dump", folder / passed[0]["name"]).stdout
    diff = flatbridge("diff", *(folder / run["name"] for run in passed[:2])).stdout
    assert f"wheel.inertia is {inertia['text']} in A" in diff

    whole = flatbridge("report", "0003", "0004", "0003", cwd=folder.parent).stdout
    assert re.findall(r"a: (\S+): Failure goes with (\w+)", whole) == [("wheel.speed", "high")]
    assert "missing" not in whole
    assert "20 more were planned but are missing" in flatbridge("report", cwd=tmp_path).stdout


def test_a_requirement_passes_only_with_all_of_its_runs(tmp_path):
    for shard in ["1/2", "2/2"]:
        run_tests(tmp_path, ON_A_WHEEL + "seeds 1..4\nexpect wheel.powered verifies W-1", "--shard", shard, bench=WHEEL)
    folder = tmp_path / "flatbridge-results"
    assert re.search("W-1 +inconclusive", flatbridge("report", "0001", cwd=folder).stdout)
    assert re.search("W-1 +passed", flatbridge("report", "0001", "0002", cwd=folder).stdout)
    file = folder / "0002/results.jsonl"
    file.write_text(file.read_text()[:-20])
    assert re.search("W-1 +inconclusive", flatbridge("report", "0001", "0002", cwd=folder).stdout)
    file.write_text(file.read_text().replace('"format":1', '"format":2'))
    assert "results.jsonl:1: error: these results are in format 2" in flatbridge("report", "0002", cwd=folder).stderr


@pytest.mark.parametrize(
    ("lines", "options", "verdict"),
    [
        ("vary x = 1, 2, 9\nexpect wheel.voltage > $x V", [], "failed"),
        ("seeds 1..2\nvary x = 1, 2, 9\nexpect wheel.voltage > $x V", [], "inconclusive"),
        ("seeds 1..6\nexpect wheel.powered", ["--seed", 1], "inconclusive"),
        ("never frame wheel temperature > 80 degC for 1 s", [], "inconclusive"),
    ],
)
def test_a_requirement_does_not_pass_on_what_was_never_tried(tmp_path, lines, options, verdict):
    run_tests(tmp_path, f"{ON_A_WHEEL}{lines} verifies W-1", *options, bench=WHEEL)
    assert re.search(f"W-1 +{verdict}", flatbridge("report", cwd=tmp_path).stdout)


def test_results_of_format_1_still_report(tmp_path):
    shutil.copy(ROOT / "tests/data/results1/results.jsonl", tmp_path)
    assert flatbridge("report", tmp_path).stdout.startswith("18 of 20 runs passed.")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("vary wheel.inertai = 1, 2", "inertia"),
        ("vary weel.inertia = 1, 2", "did you mean `wheel`?"),
        ("vary wheel.speed = 1 .. 2 km", "km"),
        ("vary wheel.inertia = 2 .. 1", "lower end first"),
        ("vary wheel.speed = 1 rpm .. 2 rad/s", "different units"),
        ("vary wheel.speed = poisson(1, 2)", "no distribution"),
        ("vary wheel.speed = 3", "nothing varies"),
        ("vary onset = 1, 2 s", "no command uses `$onset`"),
        ("wait 1 s verifies A-1", "goes after a check"),
        ("expect wheel.speed > wheel.voltage", "not the same kind of thing"),
        ("expect wheel.speed > wheel.sped", "wheel.speed"),
        ("expect wheel.speed - wheel.voltage < 1", "not the same kind of thing"),
        ("expect wheel.temperature - wheel.temperature < 5 K", "write it in degC"),
        ("expect (wheel.powered or wheel.speed > 1", "do not pair up"),
        ("expect wheel.temperature - 300 K < 0", "write it in degC"),
        ("expect wheel.speed < 2 * 5 km", "km"),
        ("expect wheel.powered or", "a condition is missing"),
        ("expect 1 < 2", "error"),
        (f"expect {'(' * 40}wheel.powered{')' * 40}", "more than 32 deep"),
    ],
)
def test_a_mistake_is_refused_at_its_line(tmp_path, line, words):
    result = run_tests(tmp_path, f"{ON_A_WHEEL}{line}\nwait 1 s", bench=WHEEL)
    assert (result.returncode, result.stderr[:13], words in result.stderr) == (2, "a.scenario:2:", True), result.stderr


def test_conditions_have_or_brackets_and_expressions(start):
    bench = start(POWERED_CUBESAT, "--paused")
    for command in ["wait 1 s", "set wheel_x.speed 100", "set wheel_y.speed -40", "set wheel_z.speed 0"]:
        bench.json(command)
    truths = {
        "eps.out5 or eps.out0": True,
        "eps.out5 or not eps.out0": False,
        "eps.out0 or eps.out1 and eps.out5": True,
        "(eps.out0 or eps.out1) and eps.out5": False,
        "not (eps.out0 and eps.out5)": True,
        "not (wheel_*.speed > 0)": False,
        "not (|wheel_*.speed| > 200)": True,
        "wheel_x.speed < 0.9 * 1000 rpm": False,
        "wheel_x.speed < (1100 rpm - 1)": True,
        "not wheel_*.speed > 0": False,
        "wheel_x.speed > wheel_y.speed": True,
        "wheel_*.speed <= wheel_x.speed": True,
        "|wheel_y.speed| < wheel_z.speed": False,
        "wheel_x.speed = wheel_y.speed +- 1400 rpm": True,
        "wheel_x.speed = wheel_y.speed +- 1300 rpm": False,
        "wheel_x.speed + wheel_y.speed = 573 +- 1 rpm": True,
        "|wheel_x.speed| > 3 * |wheel_y.speed|": False,
        "2 * |plant.rate| > 30 deg/s && max(wheel_y.speed, wheel_z.speed) = 0": True,
        "reported imu.rate.x != imu.rate.x": True,
        "eps.out0 = eps.out5": False,
        "time > 0.9 s": True,
    }
    statuses = {condition: bench.ctl("expect", condition).returncode for condition in truths}
    assert statuses == {condition: int(not holds) for condition, holds in truths.items()}
    failure = bench.ctl("expect eps.out5 or wheel_x.speed < wheel_y.speed").stderr
    assert "actual:   eps.out5 = false, wheel_x.speed = 100 rad/s, wheel_y.speed = -40 rad/s" in failure
    never = bench.json("never wheel_x.speed > 150 or wheel_y.speed < -45 for 1 ms")
    assert never["margin"] == {"value": pytest.approx(5, abs=1e-6), "unit": "rad/s"}


def test_check_takes_a_folder_and_names_every_mistake(tmp_path):
    assert flatbridge("check", ROOT / "config/scenarios").stdout.count("ok: scenario") > 5
    (tmp_path / "bench.toml").write_text(WHEEL)
    (tmp_path / "pyproject.toml").write_text("[project]")
    assert flatbridge("check", tmp_path).returncode == 0
    for name in "ab":
        (tmp_path / f"{name}.scenario").write_text(f"{ON_A_WHEEL}expect {name}.x > 1")
    result = flatbridge("check", tmp_path)
    assert (result.returncode, re.findall(r"(\w).scenario:2", result.stderr)) == (2, ["a", "b"])
