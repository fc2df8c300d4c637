"""A testbed on a network that loses packets, and who may join it. All of it stays within the test's namespaces."""

import contextlib
import json
import math
import subprocess
import sys
import time

import pytest
from harness import TIMEOUT, flatbridge, wait_until
from namespaces import Switch
from recordings import assert_replays
from testbeds import EXAMPLE, PATIENT, flying, make_keys

NAMES = ("main", "power", "sensors")
ADDRESS = "10.0.0.1:7447"


@pytest.fixture
def switch():
    with contextlib.closing(Switch(*NAMES)) as switch:
        yield switch


@pytest.fixture
def keys(tmp_path):
    return make_keys(tmp_path, *NAMES, "stranger")


def tumble(lead):
    return math.degrees(math.hypot(*lead.json("get", "plant.rate").values()))


def test_the_demo_converges_on_three_boards_through_loss_and_a_partition(switch, keys, rig):
    for name in NAMES:
        switch.filter(name, "counter")
        switch.filter(name, "numgen random mod 100 < 5 counter drop")
    boards = rig(EXAMPLE, f'credentials = "{keys}"', ADDRESS)
    lead = boards.start_all(launchers=switch.launchers)
    boards.gather_ports(bus="power", imu="sensors")
    assert tumble(lead) > 18
    with flying(lead):
        wait_until(lambda: tumble(lead) < 12)
        for name in NAMES[1:]:
            switch.plug(name, False)
        cut_at = time.monotonic()
        wait_until(lambda: {peer["state"] for peer in lead.peers().values()} == {"lost"})
        assert "!!! Board sensors is LOST" in lead.ctl("status").stdout
        heard = boards["sensors"].counters("imu")["frames_out"]
        time.sleep(max(0, cut_at + 2 - time.monotonic()))
        wait_until(lambda: boards["sensors"].counters("imu")["frames_out"] > heard)
        for name in NAMES[1:]:
            switch.plug(name, True)
        boards.wait_until_joined()
        wait_until(lambda: lead.ctl("expect", "|plant.rate| < 0.05 deg/s within 2 s for 1 s").returncode == 0)
    assert {"board `power` is back", "board `sensors` is back"} <= set(lead.events())
    for name in NAMES:
        received, dropped = switch.counts(name)
        assert received > 1000
        assert 0.02 < dropped / received < 0.08
    boards.stop()
    for folder in boards.folders():
        assert_replays(folder)


KNOCK = """
import socket, ssl, sys
context = ssl.create_default_context(cafile=sys.argv[1])
context.check_hostname = False
if sys.argv[2:]:
    context.load_cert_chain(*sys.argv[2:])
with context.wrap_socket(socket.create_connection(("10.0.0.1", 7447))) as link:
    try:
        print("closed" if link.recv(1) == b"" else "data")
    except ssl.SSLError as error:
        print(error.reason)
"""


def test_a_peer_with_no_certificate_or_another_authoritys_is_refused(switch, keys, rig, tmp_path):
    boards = rig(EXAMPLE, f'credentials = "{keys}"', ADDRESS)
    lead = boards.start("main", launcher=switch.launchers["main"]).wait_until_ready()

    def knock(*own):
        command = [*switch.launchers["power"], sys.executable, "-c", KNOCK, keys / "ca.pem", *own]
        return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT, check=True).stdout.strip()

    other = make_keys(tmp_path / "other", "power")
    assert knock() == "TLSV13_ALERT_CERTIFICATE_REQUIRED"
    assert "ALERT" in knock(other / "power.pem", other / "power.key")
    # A good one passes TLS, and is dropped only since it never speaks Zenoh.
    assert "ALERT" not in knock(keys / "power.pem", keys / "power.key")
    assert [peer["state"] for peer in lead.peers().values()] == ["waiting", "waiting"]


@pytest.mark.parametrize(("board", "holder"), [("power", "stranger"), ("power", "sensors"), ("main", "sensors")])
def test_a_certificate_speaks_only_for_the_board_that_it_names(switch, keys, rig, board, holder):
    own = {kind: (keys / f"{board}.{kind}").read_bytes() for kind in ("pem", "key")}
    for kind in own:
        (keys / f"{board}.{kind}").write_bytes((keys / f"{holder}.{kind}").read_bytes())
    boards = rig(EXAMPLE, f'credentials = "{keys}"\n{PATIENT}', ADDRESS)
    lead = boards.start("main", launcher=switch.launchers["main"]).wait_until_ready()
    boards.start("power", launcher=switch.launchers["power"])
    wait_until(lambda: "10.0.0.2" in switch.hosts["main"].run("ss -Htn state established"))
    # Ten invitations go out in this time.
    time.sleep(2)
    assert (lead.peers()["power"]["state"], boards["power"].ctl("status").returncode) == ("waiting", 1)

    for kind, content in own.items():
        (keys / f"{board}.{kind}").write_bytes(content)
    assert boards[board].stop() == 0
    boards.start(board, launcher=switch.launchers[board]).wait_until_ready()
    wait_until(lambda: boards["main"].peers()["power"]["state"] == "connected")


@pytest.mark.parametrize("scouting", [False, True])
def test_there_is_multicast_only_when_it_is_asked_for(switch, keys, rig, scouting):
    for name in NAMES:
        switch.filter(name, "meta l4proto udp counter")
    boards = rig(EXAMPLE, f'credentials = "{keys}"\nscouting = {json.dumps(scouting)}\n{PATIENT}', ADDRESS)
    boards.start_all(launchers=switch.launchers)
    assert (sum(switch.counts(name)[0] for name in NAMES) > 0) == scouting
    assert [bool(switch.hosts[name].run("ss -Htln")) for name in NAMES] == [True, False, False]


@pytest.mark.parametrize("setting", ['address = "10.0.0.1:7447"', 'address = "0.0.0.0:7447"', "scouting = true"])
def test_beyond_loopback_there_must_be_credentials(tmp_path, setting):
    (tmp_path / "bench.toml").write_text(EXAMPLE.replace('address = "127.0.0.1:7447"', setting))
    result = flatbridge("check", tmp_path / "bench.toml")
    assert (result.returncode, "must prove who they are" in result.stderr) == (2, True)
