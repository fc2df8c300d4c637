"""OreSat's flight software from PyPI, with none of its mock options, as docs/oresat.md runs it."""

import json
import re
import shutil
import socket
import urllib.request
import zlib

import pytest
from execs import LOCKSTEP
from harness import ROOT, flatbridge, wait_until

LONG = 600


@pytest.fixture
def oresat(user):
    for file in (ROOT / "host/examples/oresat").iterdir():
        if file.is_file():
            shutil.copyfile(file, user.home / file.name)
            (user.home / file.name).chmod(0o755)
    made = user.run("sh", "-c", "mkdir cards && oresat-configs dcf --oresat 1 -d cards all", timeout=LONG)
    assert made.returncode == 0, made.stderr
    return user


def passes(user, name):
    """Runs a scenario and replays it. Returns the flight software's log."""
    result = user.run("flatbridge", "test", f"{name}.scenario", timeout=LONG)
    folder = user.home / "flatbridge-results/0001" / name
    log = (folder / "flight.log").read_text()
    assert result.returncode == 0, result.stdout + result.stderr + log[-3000:]
    assert not re.search("Traceback|flatbridge exec:", log), log
    replay = flatbridge("replay", *sorted(folder.glob("*.mcap")), timeout=LONG)
    assert replay.returncode == 0, replay.stdout + replay.stderr
    return log


def test_it_deploys_beacons_and_remembers_across_a_power_cut(oresat):
    log = passes(oresat, "first-boot")
    assert re.findall(r"C3 initial state: (\w+)", log) == ["PRE_DEPLOY", "BEACON"]
    assert re.findall(r"deploying antennas, attempt (\d)", log) == ["1", "2", "3"]
    assert len(re.findall(r"node battery_1 state change \w+ -> ON", log)) == 2


def test_it_cycles_the_power_of_a_dead_card(oresat):
    log = passes(oresat, "dead-card")
    assert re.findall(r"resetting node (\w+), try (\d)", log) == [("battery_1", "1")]


def test_it_powers_each_card_on_command_and_its_beacon_tells_the_batterys_voltage(oresat, closing):
    ground = closing(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
    ground.bind(("127.0.0.1", 10015))
    ground.settimeout(LONG)
    text = (oresat.home / "bench.toml").read_text()
    bench = oresat.start(text.replace(", listen = 10015", "").replace("vbatt = 7200", "vbatt = 7123"), *LOCKSTEP)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    oresat.spawn(bench, "sh", "-c", f"./fly --port {port} >flight.log 2>&1")

    def od(path, value=None):
        body = None if value is None else json.dumps({"value": value}).encode()
        url, headers = f"http://127.0.0.1:{port}/od/{path}", {"Content-Type": "application/json"}
        request = urllib.request.Request(url, body, headers, method="PUT" if body else "GET")
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=LONG) as reply:
            return json.load(reply)["value"]

    assert (
        flatbridge("ctl", "--dir", bench.folder, "expect battery_breaker.out within 60 s", timeout=LONG).returncode == 0
    )
    cards = {"gps": "gps", "adcs": "adcs", "dxwifi": "dxwifi", "star_tracker_1": "star_tracker", "cfc_processor": "cfc"}
    cards |= {f"rw_{number}": f"wheel_{number}" for number in range(1, 5)}
    on = 2
    for name, unit in cards.items():
        assert not bench.get(f"{unit}.powered")
        od(f"node_status/{name}", on)
    for name in [*cards, "battery_1", "solar_1", "solar_6"]:
        wait_until(lambda name=name: od(f"node_status/{name}") == on)
    assert all(bench.get(f"{unit}.powered") for unit in cards.values())

    od("beacon/send_now", True)
    payload = ground.recv(1024)[16:]
    assert payload.startswith(b"{{z")
    assert zlib.crc32(payload[:-4]).to_bytes(4, "little") == payload[-4:]
    assert payload.count((7123).to_bytes(2, "little")) == 2
