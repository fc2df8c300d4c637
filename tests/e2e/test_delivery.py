"""The commands of docs/delivery.md, on the wall clock, with a second flatbridge as the wheel."""

import re
import shlex

import pytest
from harness import ROOT, Bench, flatbridge
from wire import INIT, PING, PING_REPLY, WHEEL, command_wheel, exchange, read_file

INERTIA = 7e-5
# A loaded host makes the real unit slow, which is not this test's subject.
PATIENCE = 'real_timeout = "20 s"\n'


def fly(bench, port):
    exchange(port, PING)
    exchange(port, INIT)
    bench.let_pass(0.2)
    for mode, setpoint in [(0x12, 0.002), (0, 0), (0x03, 0), (0, 0)]:
        command_wheel(port, mode, setpoint)
        for _ in range(10):
            bench.let_pass(0.05)
            assert [read_file(port, file) for file in (0x15, 0x16)]
    # The recorder writes twice a second.
    bench.let_pass(1)


def test_from_a_tap_to_an_accepted_model(start, closing, tmp_path):
    text, said = (ROOT / "docs/delivery.md").read_text(), {}
    for block in re.finditer(r"(?:`(\w+\.toml)`:\n\n)?```(?:toml|console)\n(.*?)```", text, re.DOTALL):
        name, body = block.groups()
        if name:
            real = start(f"{WHEEL}inertia = {INERTIA}").booted()
            (tmp_path / name).write_text(body.replace("/dev/ttyUSB0", real.path("wheels")) + PATIENCE)
        for words in map(shlex.split, re.findall(r"^\$ flatbridge (.*)", body, re.MULTILINE)):
            if words[0] == "run":
                bench = closing(Bench(tmp_path / words[1], tmp_path / words[3])).booted()
                fly(bench, port := bench.serial("wheels"))
                continue
            if words[0] == "export":
                fly(bench, port)
            if words[0] in ("learn", "export"):
                assert bench.stop() == 0
            result = flatbridge(*words, cwd=tmp_path, timeout=300)
            assert result.returncode == 0, result.stdout + result.stderr
            said[words[-2] if words[0] == "ctl" else words[0]] = result.stdout
            if words[0] == "fit":
                bench.file.write_text(bench.file.read_text() + result.stdout.split("For [units.wheel]:\n")[1])

    assert "momentum" in said["report"] or "speed" in said["report"]
    assert float(re.search(r'inertia = "(\S+)', said["fit"])[1]) == pytest.approx(INERTIA, rel=0.15)
    assert said["run"].startswith("changed wheel")
    assert re.search("It (matches|departs from) its model", (tmp_path / "acceptance.html").read_text())
    kept = start(WHEEL.replace("nsp-wheel", str(tmp_path / "learned.toml"))).booted()
    assert exchange(kept.serial("wheels"), PING) == PING_REPLY
