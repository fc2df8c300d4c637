"""The page, in headless Chromium."""

import os
import re
import shutil
import subprocess

import pytest
from harness import BINARY, ROOT, TIMEOUT, Bench, read_until, wait_until
from playwright.sync_api import expect, sync_playwright
from wire import WHEEL

from flatbridge import Control

expect.set_options(timeout=1000 * TIMEOUT)
MARKUP = "<img src=x onerror=alert(1)>\x1b[2J"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])


@pytest.fixture
def page(browser):
    """The page must log no error, and must request nothing from another server."""
    page = browser.new_page()
    page.problems = []
    page.on("console", lambda message: message.type in ("error", "warning") and page.problems.append(message.text))
    page.on("pageerror", lambda error: page.problems.append(error))
    page.on("request", lambda request: "//127.0.0.1:" in request.url or page.problems.append(request.url))
    yield page
    page.close()


def is_drawn_on(canvas):
    return canvas.evaluate("it => it.getContext('2d').getImageData(0, 0, it.width, it.height).data.some(Boolean)")


def test_swapping_and_faults_reach_the_demos_flight_computer(page, tmp_path):
    with subprocess.Popen([BINARY, "demo", "--stay", "--dir", tmp_path], stdout=subprocess.PIPE) as demo:
        try:
            read_until(demo.stdout, b"browser:")
            page.goto(read_until(demo.stdout, b"\n").split()[0].decode())
            read_until(demo.stdout, b"Still running")
            expect(page.locator("#frames")).to_contain_text("WRITE_FILE")
            assert all(map(is_drawn_on, page.locator("canvas:visible").all()))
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

    page.get_by_label("Signals to plot").fill("imu.rate.x")
    page.get_by_label("Signals to plot").press("Enter")
    expect(page.locator("#plots")).to_contain_text("as reported")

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
    for typed in ["wrong", "a token + its spaces"]:
        expect(page.get_by_text("That was not the token")).to_have_count(int(typed != "wrong"))
        page.get_by_label("token").fill(typed)
        page.get_by_role("button", name="Open").click()
    expect(page.locator("h1")).to_have_text(MARKUP)
    page.get_by_label("Command").fill("status")
    page.get_by_label("Command").press("Enter")
    expect(page.locator("#transcript")).to_contain_text("<img src=x")
    expect(page.locator("main img")).to_have_count(0)

    assert bench.stop() == 0
    expect(page.locator("#lamps")).to_contain_text("no link")
    file.write_text('[bench]\nname = "second"\n' + thermometer)
    bench = closing(
        Bench(file, tmp_path / "run", "--web-listen", re.search(r":(\d+)/", url)[1], "--web-read-only", *token)
    )
    expect(page.locator("h1")).to_have_text("second")
    expect(page.get_by_role("button", name="Add fault")).to_be_disabled()
    port = bench.serial("line")
    wait_until(lambda: port.write(b"<img src=x>\n") and "<img src=x>" in page.locator("#frames").inner_text())
    expect(page.locator("main img")).to_have_count(0)
