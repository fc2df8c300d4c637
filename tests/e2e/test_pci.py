"""The boards, through the C library."""

import subprocess

import pytest
from harness import ROOT, TIMEOUT, flatbridge
from mil1553 import command
from recordings import assert_replays

BENCH = (ROOT / "config/pci.toml").read_text().replace('"devices/', f'"{ROOT}/config/devices/')
LOCKSTEP = ["--lockstep", "flight", "--speed", "max"]
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror", "-O1", "-fsanitize=undefined"]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder, library = tmp_path_factory.mktemp("c"), ROOT / "host/c"
    for source in [ROOT / "host/examples/pci/flight.c", ROOT / "tests/e2e/pci_checks.c"]:
        sources = [*library.glob("*.c"), source]
        subprocess.run(
            ["cc", *STRICT, "-fno-sanitize-recover", "-I", library, *sources, "-o", folder / source.stem], check=True
        )
    return folder


def run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT, check=True).stdout


def test_the_core_of_the_library_needs_no_heap_and_no_system(tmp_path):
    run("cc", "-std=c99", "-O1", "-fno-stack-protector", "-c", ROOT / "host/c/flatbridge.c", "-o", tmp_path / "core.o")
    assert set(run("nm", "-u", "-j", tmp_path / "core.o").split()) <= {"memcpy", "memset", "_GLOBAL_OFFSET_TABLE_"}


def test_the_example_flies_in_lockstep_and_repeats_exactly(start, programs):
    runs = []
    for _ in range(3):
        bench = start(BENCH, *LOCKSTEP)
        output = run(programs / "flight", "640", "desk", bench.folder)
        assert bench.process.wait(TIMEOUT) == 0
        runs.append(
            (output, flatbridge("export", bench.folder, "--to", "pcapng", "-o", bench.folder / "all").returncode)
        )
        runs[-1] += ((bench.folder / "all").read_bytes(),)
    assert runs[0] == runs[1] == runs[2]
    lines = output.splitlines()
    assert lines[3] == "slot 5: FB1D:0004, 4096 bytes at 40003000"
    assert [line.split(" at ")[0] for line in lines[4:7]] == [
        "frame 160: fired on bus A",
        "no response; moving to bus B",
        "frame 320: fired on bus B",
    ]
    _, pulses, _, rate, _, missed, *_ = lines[7].split()
    # Two pulses of 20 ms and 0.12 N, on an arm of 0.1 m and the default inertia.
    assert (pulses, missed, float(rate)) == (
        "2",
        "0",
        pytest.approx(1 + 57.3 * 2 * 0.02 * 0.12345 * 0.1 / 0.02, abs=0.2),
    )
    assert next(bench.folder.glob("memory*")).read_bytes().startswith(f"2 pulses, {rate}".encode())
    assert_replays(bench.folder)


def test_the_example_flies_by_the_wall_clock_and_again_after_a_restart(start, programs):
    bench = start(BENCH)
    assert "fired on bus B" in run(programs / "flight", "32", "desk", bench.folder)
    assert "done: 4 pulses" in run(programs / "flight", "32", "desk", bench.folder)


@pytest.mark.quick
def test_registers_interrupts_and_dma(start, programs):
    bench = start(BENCH, *LOCKSTEP)
    assert run(programs / "pci_checks", "registers", bench.folder) == ""
    assert bench.process.wait(TIMEOUT) == 0


def test_the_serial_board_carries_a_command_and_its_answer(start, programs):
    bench = start(BENCH, *LOCKSTEP)
    stream = bytes.fromhex(run(programs / "pci_checks", "serial", bench.folder))
    assert (len(stream) % 28, b"\xb1" in stream) == (20, True)
    assert bench.process.wait(TIMEOUT) == 0


def test_the_bus_controller_reports_each_fault(start, programs):
    bench, options = start(BENCH), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([programs / "pci_checks", "messages", bench.folder], **options) as program:

        def ask(*words):
            print(*(f"{word:X}" for word in words), file=program.stdin, flush=True)
            return program.stdout.readline().strip()

        assert program.stdout.readline() == "ready\n"
        read = 0, command(5, 1, 30, 2), 0
        assert ask(1, command(31, 0, 30, 2), 0, 0xBB8, 2) == "0 0000 0000"
        assert ask(0, command(9, 0, 2, 1), command(5, 1, 30, 1)) == "0 4800 2800 0BB8"
        assert bench.get("sun.half_view") == pytest.approx(0.5236, abs=1e-4)
        for fault, expected in [
            ("propulsion no_response", "-5 0000 0000"),
            ("propulsion busy", "0 2808 0000"),
            ("propulsion message_error", "0 2C00 0000"),
            ("propulsion word_count", "-6 2800 0000 0BB8"),
            ("propulsion parity", "-6 2800 0000 0BB8 0002"),
            ("propulsion flip byte=5 bit=0", "-6 0000 0000"),
            ("bus_a cut", "-5 0000 0000"),
            ("controller dead", "-2 0000 0000"),
        ]:
            assert ask(*read) == "0 2800 0000 0BB8 0002"
            bench.json("fault", "add", *fault.split())
            assert ask(*read) == expected, fault
            bench.json("fault", "clear", "all")


def test_with_one_spi_frame_in_a_hundred_spoiled_no_access_is_lost_or_doubled(start, programs):
    bench = start(BENCH.replace('kind = "pci"', 'kind = "pci"\ndesk = "spi"\npacing = false'))
    requests, replies = map(int, run(programs / "pci_checks", "noise", bench.folder).split())
    assert (bench.counters("pci")["errors"], requests > 300, replies > 300) == (requests, True, True)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ('baud = 460800, connector = "virtual"', 'baud = 460800, device = "/dev/null"', "is inside the bridge"),
        ('bus_b = "bus_b"', 'bus_b = "bus_a"', "is behind `controller` already"),
        ('kind = "pci"', 'kind = "pci"\ndevice = "/dev/null"', "needs a ready line"),
        ("address = 1,", "address = 0,", "already belongs to `timer`"),
    ],
)
def test_mistakes(tmp_path, old, new, expected):
    (tmp_path / "bench.toml").write_text(BENCH.replace(old, new))
    assert expected in flatbridge("check", tmp_path).stderr
