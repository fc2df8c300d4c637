import re
import shutil
import signal
import subprocess

import pytest
from harness import BINARY, CUBESAT, ROOT, TIMEOUT, Bench, flatbridge, read_until, wait_until
from wire import PING, PING_REPLY, WHEEL, exchange

pytestmark = pytest.mark.quick


@pytest.mark.slow
def test_the_demo_stops_the_tumble():
    result = flatbridge("demo", timeout=2 * TIMEOUT)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "flatbridge shell --dir" in result.stdout
    before, after = map(float, re.search(r"converged: the tumble fell from (\S+) to (\S+)", result.stdout).groups())
    assert before > 15
    assert after < 0.05


def test_the_demo_fails_when_it_is_cut_short_and_a_shell_can_attach():
    with subprocess.Popen([BINARY, "demo"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as demo:
        read_until(demo.stdout, b"flatbridge shell")
        assert "wheel_z" in flatbridge("ctl", "units").stdout
        demo.terminate()
        assert demo.wait(TIMEOUT) == 1


def test_init_then_run_from_a_binary_outside_the_checkout(tmp_path):
    binary = shutil.copy(BINARY, tmp_path)
    subprocess.run([binary, "init", "my bench"], cwd=tmp_path, check=True, capture_output=True)
    file = tmp_path / "my bench/bench.toml"
    bench = Bench(file, tmp_path / ("long" * 40), launcher=[binary], cwd=tmp_path)
    try:
        assert bench.json("status")["units"] == 5
    finally:
        bench.close()

    file.write_text("mine")
    assert flatbridge("init", file.parent).returncode == 1
    assert file.read_text() == "mine"


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_mistake_is_shown_at_its_line(tmp_path, command):
    file = tmp_path / "bench.toml"
    file.write_text(WHEEL + 'max_sped = "100 rpm"\n')
    result = flatbridge(command, file)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.splitlines() == [
        f"{file}:7:1: error: unknown key `max_sped`",
        "  |",
        '7 | max_sped = "100 rpm"',
        "  | ^^^^^^^^^^^^^^^^^^^^",
        "  |",
        "  = fix: did you mean `max_speed`?",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_from_windows(tmp_path, encoding):
    file = tmp_path / "bench.toml"
    file.write_text(WHEEL + 'temperature = "31 °C"\n', encoding=encoding, newline="\r\n")
    bench = Bench(file, tmp_path / "run")
    try:
        assert bench.get("wheel.temperature") == 31
    finally:
        bench.close()


@pytest.mark.parametrize(
    "file", ["/dev/zero", "/dev/null", "no-such-file.toml", BINARY], ids=["endless", "empty", "missing", "binary"]
)
def test_what_is_no_bench_is_refused(file):
    result = flatbridge("check", file)
    assert (result.returncode, "fix: " in result.stderr) == (2, True)


def test_every_file_that_ships_passes_check():
    files = [*ROOT.glob("config/*.toml"), *ROOT.glob("boards/*.toml")]
    assert files
    for file in files:
        result = flatbridge("check", file)
        assert (result.returncode, result.stdout[:3]) == (0, "ok:"), result.stderr


def test_a_folder_in_use_is_refused_and_a_stale_one_is_reused(start):
    first = start(WHEEL).booted()
    (first.folder / "ports/notes.txt").write_text("mine")
    second = flatbridge("run", first.file, "--dir", first.folder)
    assert second.returncode == 1
    assert f"in use by process {first.process.pid}" in second.stderr
    assert exchange(first.serial("wheels"), PING) == PING_REPLY

    first.stop(signal.SIGKILL)
    assert "no bench is running" in first.ctl("status").stderr
    third = Bench(first.file, first.folder).booted()
    try:
        assert exchange(third.serial("wheels"), PING) == PING_REPLY
        assert (first.folder / "ports/notes.txt").read_text() == "mine"
    finally:
        third.close()


def test_ctl_finds_the_one_running_bench(start):
    assert "no bench is running" in flatbridge("ctl", "status").stderr
    first = start(CUBESAT)
    assert "cubesat" in flatbridge("ctl", "status").stdout
    second = start(WHEEL)
    result = flatbridge("ctl", "status")
    assert (result.returncode, str(first.folder) in result.stderr, str(second.folder) in result.stderr) == (
        1,
        True,
        True,
    )
    first.stop(signal.SIGKILL)
    wait_until(lambda: flatbridge("ctl", "get", "wheel.speed").returncode == 0)


def test_models_shows_what_each_declares():
    assert {"nsp-wheel", "stim300", "p31u"} <= set(flatbridge("models").stdout.split())
    page = flatbridge("models", "nsp-wheel").stdout
    assert re.search(r"^max_speed +6000 rpm", page, re.MULTILINE)
    assert re.search(r"^speed +rad/s +yes", page, re.MULTILINE)
    assert flatbridge("models", "wheel").returncode == 2


def test_the_flight_computer_says_when_its_bench_has_stopped(start):
    bench = start(CUBESAT)
    command = [BINARY, "flight-computer", "--dir", bench.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as flight:
        read_until(flight.stdout, b"stopping the tumble")
        bench.stop()
        assert (flight.wait(TIMEOUT), flight.stderr.read()) == (1, b"error: the bench has stopped\n")
