"""The 42 adapter, against frames that 42 sent and a stand-in that keeps to its habits."""

import math
import re
import socket
import threading
from datetime import UTC, datetime, timedelta

import pytest
from harness import ROOT, TIMEOUT
from hosts import EXAMPLES, Host, python_host
from wire import INIT, command_wheel, exchange

from flatbridge import Clock, Control
from flatbridge.nasa42 import State

FRAMES = {name: (ROOT / f"tests/data/42/{name}-frame.txt").read_text() for name in ["legacy", "nos3"]}
STEP, INERTIA = 0.005, 0.05


class FortyTwo(threading.Thread):
    """Turns about x alone, and sends a captured frame with its time, rate and first wheel replaced."""

    def __init__(self, dialect):
        super().__init__()
        self.dialect, self.commands, self.sensed = dialect, {}, 0.0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.listener.settimeout(TIMEOUT)
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.start()

    def frame(self, step, rate, stored):
        text = FRAMES["legacy" if self.dialect == "legacy" else "nos3"]
        stamp = datetime(2016, 3, 21, 12) + timedelta(seconds=step * STEP)
        text = re.sub("TIME .*", f"TIME {stamp:%Y-%j-%H:%M:%S.%f}000", text)
        text = re.sub(r"(B\[0\]\.wn = \[?)\S+", rf"\g<1>{rate:.12e}", text)
        # As in 42, the momentum under `AC` is a step old.
        text, self.sensed = re.sub(r"(AC\.Whl\[0\]\.H = )\S+", rf"\g<1>{self.sensed:.12e}", text), stored
        return re.sub(r"(\]\.Whl\[0\]\.H = )\S+", rf"\g<1>{stored:.12e}", text).encode()

    def run(self):
        is_legacy, rate, stored = self.dialect == "legacy", 0.0, 0.0
        with self.listener.accept()[0] as link:
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for step in range(1, 10**6):
                link.sendall(self.frame(step, rate, stored))
                link.recv(5 if is_legacy else 4, socket.MSG_WAITALL)
                if not (text := link.recv(16384).decode()):
                    return
                assert text.endswith("[EOF]\n\n" if is_legacy else "[ENDMSG]\n")
                link.sendall(b"Ack\n" if is_legacy else b"Ack\0")
                self.commands = dict(re.findall(r"^SC\[0\]\.(\S+) = (.*)", text, re.MULTILINE))
                if self.dialect == "upstream":
                    stored = float(self.commands.get("Whl[0].H", stored))
                    rate = float(self.commands.get("B[0].wn", f"[{rate}")[1:].split()[0])
                elif is_legacy or step % 20:
                    impulse = float(self.commands.get("AC." * is_legacy + "Whl[0].Tcmd", 0)) * STEP
                    rate, stored = rate - impulse / INERTIA, stored + impulse

    def close(self):
        self.listener.close()


def adapter(peer, *options):
    return Host(*python_host("-m", "flatbridge.nasa42", "--connect", peer.address, "--dialect", peer.dialect, *options))


@pytest.mark.parametrize("dialect", ["legacy", "upstream", "nos3"])
def test_a_wheel_turns_42s_body(start, closing, dialect):
    host = closing(adapter(closing(FortyTwo(dialect))))
    text = (EXAMPLES / "nasa42/bench.toml").read_text()
    bench = start(text, "--speed", "max", "--lockstep", "flight,host", "--host", host.address)
    with Clock(bench.folder) as clock, Control(bench.folder) as control:
        wheel = bench.serial("wheels")
        clock.sleep(0.2)
        exchange(wheel, INIT)
        command_wheel(wheel, 0x03, 40.0)
        clock.sleep(1.8)
        assert control.get("plant.rate.x") == pytest.approx(-40 * 5e-5 / INERTIA)
        began = datetime(2016, 3, 21, 12, tzinfo=UTC).timestamp()
        assert control.get("plant.utc") - began == pytest.approx(2 + STEP, abs=1e-5)
    assert bench.process.wait(TIMEOUT) == 0


def test_a_thruster_pulse_reaches_42_whole(start, closing):
    peer = closing(FortyTwo("nos3"))
    host = closing(adapter(peer, "--thrusters", "jet.impulse:0.5", "--torquers", "plant.mass"))
    text = """
        host = { out = ["plant.wheel_momentum", "jet.impulse", "plant.mass"], in = "plant.rate" }
        ports.valve = { kind = "gpio", direction = "in" }
        units.tank = { model = "cold-gas-tank" }
        units.jet = { model = "cold-gas-thruster", valve = "valve", area = 1e-6 }
    """
    bench = start(text, "--paused", "--lockstep", "host", "--host", host.address)
    for command in ["step 12", "set port.valve on", "step 3", "set port.valve off", "step 6"]:
        bench.json(command)
    assert float(peer.commands["Thr[0].ThrustLevelCmd"]) * 0.5 * 0.01 == pytest.approx(0.1 * 0.003, rel=1e-5)
    assert float(peer.commands["MTB[0].Mcmd"]) == 4


def test_the_wrong_dialect_is_named(start, closing, capfd):
    peer = closing(FortyTwo("legacy"))
    host = closing(
        Host(*python_host("-m", "flatbridge.nasa42", "--connect", peer.address, "--dialect=nos3", "--benches=1"))
    )
    start("[plant]", "--host", host.address)
    assert host.process.wait(TIMEOUT) == 1
    assert "as another dialect does" in capfd.readouterr().err


@pytest.mark.parametrize("name", FRAMES)
def test_42s_own_frame_agrees_with_the_built_in_plant(start, name):
    """Given 42's date, place and attitude, the plant finds 42's Sun, field and GPS time. So the conventions match."""
    state = State.parse(FRAMES[name])
    truth = state.truth()
    bench = start(f"[plant]\nattitude = {[truth[f'plant.attitude.{part}'] for part in 'wxyz']}", "--paused")
    for signal in [signal for signal in truth if signal.split(".")[1] in ["utc", "position", "velocity"]]:
        bench.json("set", signal, repr(truth[signal]))
    ours, gps = bench.json("get", "plant"), "SC[0]." + "AC." * (name == "legacy") + "GPS[0]."
    for vector, tolerance in [("sun", 0.005), ("field", 0.01)]:
        theirs, own = ([values[f"plant.{vector}.{axis}"] for axis in "xyz"] for values in [truth, ours])
        assert math.dist(theirs, own) < tolerance * math.hypot(*theirs), vector
    assert ours["plant.gps.week"] == 1024 * state[gps + "Rollover"][0] + state[gps + "Week"][0]


def test_each_prefix_of_the_example_has_the_comment_that_42_needs():
    lines = (ROOT / "host/examples/nasa42/Inp_IPC.txt").read_text().splitlines()
    assert [re.match(r'"(.*)" +!', line)[1] for line in lines[-2:]] == ["SC[0]", "Orb[0]"]
