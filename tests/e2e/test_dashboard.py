"""The page, in headless Chromium."""

import os
import re
import subprocess

import browsers
import pytest
from browsers import chart_of, read_at
from harness import BINARY, ROOT, Bench, flatbridge, read_until, wait_until
from playwright.sync_api import expect
from wire import WHEEL

from flatbridge import Control

browser, page = browsers.browser, browsers.page

MARKUP = "<img src=x onerror=alert(1)>\x1b[2J"


def is_drawn_on(canvas):
    return canvas.evaluate("it => it.getContext('2d').getImageData(0, 0, it.width, it.height).data.some(Boolean)")


def test_swapping_and_faults_reach_the_demos_flight_computer(page, tmp_path):
    with subprocess.Popen([BINARY, "demo", "--stay", "--dir", tmp_path], stdout=subprocess.PIPE) as demo:
        try:
            read_until(demo.stdout, b"browser:")
            page.goto(read_until(demo.stdout, b"\n").split()[0].decode())
            read_until(demo.stdout, b"Still running")
            expect(page.locator("#frames")).to_contain_text("WRITE_FILE")
            wait_until(lambda: all(map(is_drawn_on, page.locator("canvas:visible").all())))
            with Control(tmp_path) as control:
                # The flight computer believes the biased gyro, and so turns the body the other way.
                page.get_by_label("Target").fill("imu.rate.z")
                page.get_by_label("Kind").select_option("bias")
                page.get_by_label("value").fill("3 deg/s")
                page.get_by_role("button", name="Add fault").click()
                wait_until(lambda: control.get("plant.rate.z") < -0.03)
                expect(page.locator(".unit.faulted")).to_contain_text("imu")
                expect(page.locator("#plots")).to_contain_text("plant.rate.z")
                page.locator("#faults").get_by_role("button", name="Clear").click()
                wait_until(lambda: abs(control.get("plant.rate.z")) < 0.005)

                page.locator(".unit[name=wheel_x]").click()
                page.get_by_role("button", name="Off Nobody answers").click()
                expect(page.locator(".unit.off")).to_contain_text("wheel_x")
                wait_until(lambda: control.command("ports")["wheels"]["unanswered"] > 3)
                expect(page.locator("#events")).to_contain_text("wheel_x is off")
                page.locator(".unit[name=wheel_x]").click()
                page.get_by_role("button", name="Virtual The model").click()
                wait_until(lambda: control.get("wheel_x.in_application"))
            assert page.problems == []
        finally:
            demo.terminate()


def test_an_orbit_has_a_ground_track(page, start):
    page.goto(start((ROOT / "config/orbit.toml").read_text(), "--web-listen", "0").ready.split()[-1])
    expect(page.locator("#place")).to_contain_text(" km")
    assert is_drawn_on(page.locator("#track"))


def test_a_port_on_a_front_end_shows_its_pins_and_that_it_does_not_answer(page, start):
    silent, device = os.openpty()
    text = f"""bench.board = "linux"
        front_ends.pico.device = "{os.ttyname(device)}"
        ports.sensors = {{ kind = "i2c", connector = "pico.i2c_b" }}
        units.monitor = {{ model = "ina226", port = "sensors" }}"""
    page.goto(start(text, "--web-listen", "0").ready.split()[-1])
    facts = page.locator(".bus.bad small").first
    expect(facts).to_contain_text("pico.i2c_b: SDA GP2, SCL GP3 · 3.3 V")
    expect(facts).to_have_attribute("title", re.compile("no pull-ups"))
    expect(page.locator("#events")).to_contain_text("front end `pico` does not answer")
    os.close(silent)
    os.close(device)


def test_time_the_console_the_monitor_and_plots(page, start):
    bench = start((ROOT / "config/cubesat.toml").read_text().replace("# outputs_on", "outputs_on"), "--web-listen", "0")
    page.goto(bench.ready.split()[-1])
    page.get_by_label("Port").select_option("imu")
    expect(page.locator("#frames li").nth(5)).to_contain_text("rate.x=")
    page.get_by_role("button", name="Hold").click()
    page.get_by_label("Filter").fill("no such words")
    expect(page.locator("#frames li")).to_have_count(0)
    expect(page.locator("#frames")).to_have_attribute("data-empty", re.compile("None of the last"))

    page.get_by_label("Signals to plot").fill("imu.rate.x")
    page.get_by_label("Signals to plot").press("Enter")
    expect(page.locator("#plots")).to_contain_text(", reported ")

    page.get_by_role("button", name="Pause").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    ticks = bench.json("status")["ticks"]
    page.get_by_role("button", name="Step").click()
    wait_until(lambda: bench.json("status")["ticks"] == ticks + 1)
    page.get_by_label("Command").fill("get wheel_x.voltage")
    page.get_by_label("Command").press("Enter")
    expect(page.locator("#transcript")).to_contain_text("wheel_x.voltage  5 V")

    page.set_viewport_size({"width": 360, "height": 740})
    wait_until(lambda: page.evaluate("document.documentElement.scrollWidth") == 360)
    assert page.problems == []


def test_the_page_drops_no_check_and_no_line_and_doubles_no_fault(page, start):
    bench = start(WHEEL + 'on_release = "none"', "--web-listen", "0")
    page.goto(bench.ready.split()[-1])
    expect(page.locator("#fault-targets option[value='wheel.speed']")).to_have_count(1)
    expect(page.locator("#fault-targets option[value='wheel.torque']")).to_have_count(0)
    transcript = page.locator("#transcript")
    for command in ["never wheel.voltage > 6 V for 1 h", "watch wheel.speed", "wait 1 h", "set wheel.voltage 7 V"]:
        page.get_by_label("Command").fill(command)
        page.get_by_label("Command").press("Enter")
    expect(transcript).to_contain_text("[never wheel.voltage > 6 V for 1 h] error:")
    expect(transcript).to_contain_text("stopped: watch wheel.speed")
    page.get_by_label("Command").press("Escape")
    expect(transcript).to_contain_text("stopped: wait 1 h")

    page.get_by_label("Kind").select_option("overcurrent")
    page.get_by_role("button", name="Add fault").dblclick(delay=100)
    expect(page.locator("#faults li")).to_have_count(1)
    assert len(bench.json("fault list")) == 1

    bench.json("swap wheel real")
    expect(page.get_by_label("Kind").locator("option")).to_have_text(["overcurrent"])
    page.locator(".unit[name=wheel]").click()
    page.get_by_role("button", name="Virtual The model").click()
    for place in [page.locator("#toast"), transcript]:
        expect(place).to_contain_text("off the bus yourself")
    assert page.problems == []


def test_markup_stays_text_and_the_page_comes_back_with_the_bench(page, tmp_path, closing):
    thermometer = (
        f'[ports.line]\nkind = "uart"\n[units.u]\nport = "line"\nmodel = "{ROOT}/config/devices/thermometer.toml"'
    )
    (tmp_path / "token").write_text("a token + its spaces")
    file, token = tmp_path / "bench.toml", ["--web-token-file", tmp_path / "token"]
    file.write_text('[bench]\nname = "' + MARKUP.replace("\x1b", "\\u001b") + '"\n[ports.other]\nkind = "uart"\n')
    file.write_text(file.read_text() + thermometer.replace("thermometer", "radio"))
    bench = closing(Bench(file, tmp_path / "run", "--web-listen", "0", *token))
    url = bench.ready.split()[-1]
    page.goto(url)
    for typed in ["wrong", "  a token + its spaces "]:
        expect(page.get_by_text("That was not the token")).to_have_count(int(typed != "wrong"))
        page.get_by_label("token").fill(typed)
        page.get_by_role("button", name="Open").click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    page.get_by_label("Command").fill("status")
    page.get_by_label("Command").press("Enter")
    expect(page.locator("#transcript")).to_contain_text("<img src=x")
    expect(page.locator("main img")).to_have_count(0)

    assert bench.stop() == 0
    expect(page.locator("header")).to_contain_text("no link")
    file.write_text('[bench]\nname = "second"\n' + thermometer)
    bench = closing(
        Bench(file, tmp_path / "run", "--web-listen", re.search(r":(\d+)/", url)[1], "--web-read-only", *token)
    )
    expect(page.locator("h1")).to_have_text("second")
    expect(page.get_by_role("button", name="Add fault")).to_be_disabled()
    port = bench.serial("line")
    wait_until(lambda: port.write(b"<img src=x>\n") and "<img src=x>" in page.locator("#frames").inner_text())
    expect(page.locator("main img")).to_have_count(0)

    page.get_by_role("button", name="Hold").click()
    page.set_viewport_size({"width": 360, "height": 740})
    page.locator("#prompt").scroll_into_view_if_needed()
    expect(page.get_by_text("read-only")).to_be_in_viewport()
    again = (file, tmp_path / "run", "--web-listen", re.search(r":(\d+)/", url)[1], *token)
    assert bench.stop() == 0
    expect(page.get_by_text("no link")).to_be_in_viewport()
    bench = closing(Bench(*again))
    expect(page.get_by_role("button", name="Add fault")).to_be_enabled()
    expect(page.get_by_role("button", name="Hold")).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#frames")).to_contain_text("<img src=x>")
    assert bench.stop() == 0
    (tmp_path / "token").write_text("now it is another token")
    closing(Bench(*again))
    expect(page.get_by_label("token")).to_be_visible()


def test_the_demo_outlasts_a_pause_a_step_and_a_wheel_that_is_off_for_30_s(page, tmp_path):
    with subprocess.Popen([BINARY, "demo", "--stay", "--dir", tmp_path], stdout=subprocess.PIPE) as demo:
        try:
            read_until(demo.stdout, b"browser:")
            page.goto(read_until(demo.stdout, b"\n").split()[0].decode())
            read_until(demo.stdout, b"stopping the tumble")
            with Control(tmp_path) as control:
                page.get_by_role("button", name="Pause").click()
                page.get_by_role("button", name="Step").click()
                # Longer than the flight computer waits before it cycles a unit's power.
                page.wait_for_timeout(3000)
                page.get_by_role("button", name="Resume").click()
                assert b"silent" not in read_until(demo.stdout, b"Still running")

                page.locator(".unit[name=wheel_x]").click()
                page.get_by_role("button", name="Off Nobody answers").click()
                read_until(demo.stdout, b"flying on without it")
                control.set("plant.rate.y", "1 deg/s")
                control.wait("30 s")
                assert abs(control.get("plant.rate.y")) < 0.005
                page.locator(".unit[name=wheel_x]").click()
                page.get_by_role("button", name="Virtual The model").click()
                control.expect("|plant.rate| < 0.1 deg/s", within="60 s")
                control.swap("imu", "off")
            assert (demo.poll(), page.problems) == (None, [])
        finally:
            demo.terminate()
    assert flatbridge("demo", "--fast", "--dir", tmp_path).returncode == 0


def test_a_past_value_is_read_off_a_plot_after_a_reload_and_a_whole_orbit_fits(page, start):
    bench = start(WHEEL.replace("[ports", '[bench]\ntick = "20 Hz"\n[ports', 1), "--web-listen", "0", "--paused")
    commands = ["set wheel.voltage 4", "wait 10", "fault add wheel.voltage bias value=0.5 for=5s"]
    for command in [*commands, "wait 10", "save a", "set wheel.voltage 6", "wait 10"]:
        bench.json(command)
    page.goto(bench.ready.split()[-1])
    page.get_by_label("Signals to plot").fill("wheel.voltage")
    page.get_by_label("Signals to plot").press("Enter")
    for _ in range(2):
        readings = [read_at(page, "wheel.voltage", fraction) for fraction in (0.2, 0.4, 0.6, 0.9)]
        assert [time for time, _ in readings] == pytest.approx([6, 12, 18, 27], abs=0.2)
        assert [text for _, text in readings] == ["4 V", "4 V, reported 4.5 V", "4 V", "6 V"]
        marks = chart_of(page, "wheel.voltage").locator(".uplot")
        expect(marks).to_have_attribute("data-marks", re.compile("wheel.voltage.*wheel.voltage bias ends"))
        page.reload()

    page.get_by_role("button", name="Zoom in").wait_for()
    read_at(page, "wheel.voltage", 0.5)
    page.get_by_role("button", name="Zoom in").click()
    expect(page.get_by_role("button", name="Freeze")).to_have_attribute("aria-pressed", "true")
    bench.json("wait 99 min")
    assert read_at(page, "wheel.voltage", 0.1)[0] == pytest.approx(9, abs=0.2)
    page.get_by_role("button", name="Freeze").click()
    page.get_by_label("Time shown").select_option("100 min")
    wait_until(lambda: read_at(page, "wheel.voltage", 0.9)[0] == pytest.approx(5400, abs=30))
    assert read_at(page, "wheel.voltage", 0.0005)[1] == "5 V"

    bench.json("restore a")
    expect(marks).to_have_attribute("data-marks", re.compile(r'^\["restored[^,]*\]$'))
    assert page.problems == []


def test_a_large_bench_fits_a_laptop_and_the_focus_survives(page, start):
    page.set_viewport_size({"width": 1366, "height": 768})
    extra = "".join(f'[units.t{n}]\nmodel = "tmp112"\nport = "more"\naddress = {0x40 + n}\n' for n in range(8))
    bench = start(
        f'{(ROOT / "config/proves.toml").read_text()}\n[ports.more]\nkind = "i2c"\n{extra}', "--web-listen", "0"
    )
    page.goto(bench.ready.split()[-1])
    expect(page.locator(".gate .unit").first).to_be_visible()
    assert page.locator(".unit").count() >= 40
    for unit in page.locator(".unit").all():
        expect(unit).to_be_in_viewport(ratio=0.99)

    page.get_by_label("Target").fill("t1.temperture")
    expect(page.locator("#fault-about")).to_contain_text("did you mean `t1.temperature`?")
    page.get_by_label("Speed").focus()
    page.get_by_label("Speed").select_option("10")
    expect(page.locator("#transcript")).to_contain_text("10 x real time")
    expect(page.get_by_label("Speed")).to_be_focused()
    bench.json("fault add t1 dead")
    page.locator("#faults").get_by_role("button", name="Clear").press("Enter")
    expect(page.get_by_role("button", name="Clear all")).to_be_focused()
    page.get_by_label("Command").fill("wait 1 h")
    page.get_by_label("Command").press("Enter")
    page.get_by_role("button", name="Stop").press("Enter")
    expect(page.get_by_label("Command")).to_be_focused()
