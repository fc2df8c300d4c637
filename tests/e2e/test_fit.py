"""`fit`, and the acceptance report, with a second flatbridge as the real unit."""

import json
import re
import struct

import pytest
from benchtop import Benchtop
from harness import ROOT, flatbridge
from recordings import assert_replays
from wire import INIT

LONG = 300
SECRET = {"inertia": 5.9e-5, "max_torque": 1.37e-3, "dry_friction": 2.1e-5}
TOLERANCE = 'tolerance = { speed = "0.3 rad/s", momentum = "2e-5 N m s", current = "2 mA" }'


def noisy_wheel(start, lines="", mode="shadow"):
    secret = "".join(f"{key} = {value}\n" for key, value in SECRET.items())
    top = Benchtop(start, "nsp-wheel", secret, f"{lines}\n{TOLERANCE}", mode)
    for signal, deviation in [("speed", 0.05), ("momentum", 3e-6), ("current", 3e-4)]:
        top.real.json(f"fault add u.{signal} noise value={deviation}")
    return top


def fit(folder, *parameters):
    result = flatbridge("fit", folder, "u", *parameters, "--json", timeout=LONG)
    return json.loads(result.stdout), result.returncode


def page(folder):
    return flatbridge("export", folder, "--to", "html").stdout


def test_it_finds_a_wheels_secrets_and_shadowing_then_reports_nothing(start):
    top = noisy_wheel(start)
    top.exercise_wheel()
    assert not top.bench.json("shadow report u")["matches"]
    folder = top.finish()
    assert "It departs from its model." in page(folder)
    found, status = fit(folder)
    assert status == 0
    for key, truth in SECRET.items():
        estimate = found["parameters"][key]
        assert estimate["value"] == pytest.approx(truth, rel=0.02), key
        assert abs(estimate["value"] - truth) < 5 * estimate["uncertainty"], key
    assert {line.split()[0] for line in found["lines"]} == set(SECRET)
    assert "no effect" in found["parameters"]["temperature"]["cannot_tell"]
    assert found["parameters"]["max_speed"]["value"] is None
    (speed,) = (error for error in found["errors"] if error["field"] == "speed")
    assert (speed["before"] > 5, speed["after"]) == (True, pytest.approx(0.05, rel=0.3))

    top = noisy_wheel(start, "\n".join(found["lines"]))
    top.exercise_wheel()
    assert top.bench.json("shadow report u")["matches"]
    folder = top.finish()
    assert_replays(folder)
    report = page(folder)
    assert "It matches its model." in report
    assert "u.speed 0.3 rad/s" in report
    plots = json.loads(re.search(r'id="data">(.*?)</script>', report)[1])["plots"]
    compared = {signal["name"]: signal for plot in plots for signal in plot if "model" in signal}
    assert compared["u.speed"]["model"][-1] == pytest.approx(compared["u.speed"]["truth"][-1], abs=1)
    assert "u.torque" not in compared, "the wheel never reported its torque"


def test_it_starts_from_the_bench_as_it_was_last_tuned(start):
    top = noisy_wheel(start, "dry_friction = 2.1e-5")
    top.bench.json("tune u.inertia 4e-5")
    top.exercise_wheel()
    top.bench.json(f"tune u.max_torque {SECRET['max_torque']}")
    top.bench.json("tune u.inertia 5.5e-5")
    assert "has been compared" in top.bench.ctl("shadow report u").stderr, "that was of the former model"
    folder = top.finish()
    inertia = fit(folder, "inertia")[0]["parameters"]["inertia"]
    assert (inertia["bench"], inertia["value"]) == (5.5e-5, pytest.approx(SECRET["inertia"], rel=0.005))
    assert "There is no verdict." in page(folder)
    assert_replays(folder)


def test_it_cannot_tell_from_a_wheel_that_never_turned(start):
    top = noisy_wheel(start, mode="real")
    top.exercise_wheel([(0, 0)])
    found, status = fit(top.finish(), *SECRET)
    assert (status, found["lines"]) == (1, [])
    assert all(estimate["value"] is None and estimate["cannot_tell"] for estimate in found["parameters"].values())


METER = """
device = { summary = "It drives a voltage, and measures it" }
frame = { kind = "slip" }
params = { bias = "0 V", scale = 1.0, sigma = "1 mV", spare = 3 }
[signals]
drive = "0 V"
reading = { unit = "V", value = "scale * drive + bias", noise = "sigma" }
[messages]
drive = { request = ["'D'", "drive: i16 * 1 mV"], reply = "'D'" }
read = { request = "'R'", reply = ["'R'", "reading: i32 * 0.01 mV"] }
"""


def test_it_finds_the_bias_scale_and_noise_of_a_device_file_that_was_only_real(start, tmp_path):
    (tmp_path / "meter.toml").write_text(METER)
    top = Benchtop(start, tmp_path / "meter.toml", "bias = -0.031\nscale = 1.04\nsigma = 0.004", mode="real")
    for millivolts in [0, 1024, -2048, 4096]:
        top.ask(b"\xc0D" + struct.pack(">h", millivolts) + b"\xc0")
        for _ in range(150):
            top.sleep(0.01)
            assert top.ask(b"\xc0R\xc0")
    folder = top.finish()
    found = fit(folder)[0]["parameters"]
    assert [found[key]["value"] for key in ["bias", "scale"]] == pytest.approx([-0.031, 1.04], abs=1e-3)
    assert found["sigma"]["value"] == pytest.approx(0.004, rel=0.2)
    shown = flatbridge("fit", folder, "U", "Scale", "bias", "spare", timeout=LONG).stdout
    assert re.search(
        r'It cannot tell:\n +spare .*For \[units.u\]:\nbias = "-0.03\d* V"\nscale = "1.0\d*"\n$', shown, re.DOTALL
    )


def test_it_refuses_what_it_cannot_work_on(start):
    top = Benchtop(start, "nsp-wheel", mode="virtual")
    top.ask(INIT)
    folder = top.finish()
    for arguments, status, cause in [
        (["u"], 1, "nothing from a real `u`"),
        (["wheel"], 2, "no unit `wheel`"),
        (["u", "inertai"], 2, "did you mean `inertia`?"),
    ]:
        result = flatbridge("fit", folder, *arguments)
        assert (result.returncode, cause in result.stderr) == (status, True), result.stderr
    assert "against its model" not in page(folder)


def test_values_that_hold_only_together_each_get_a_line():
    """In this recording of a wheel, holding the friction at the bench's value moves the other two."""
    recording = ROOT / "tests/data/fit/weak-friction.mcap"
    fit = json.loads(flatbridge("fit", "--json", recording, "wheel", *SECRET).stdout)
    assert ([line.split()[0] for line in fit["lines"]], fit["lines_withheld"]) == (list(SECRET), False)
    assert fit["errors"][0]["after"] < fit["errors"][0]["before"] / 100
