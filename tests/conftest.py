import collections
import contextlib
import os
import tempfile

import pytest
from harness import Bench
from ordinary_user import programs, user  # noqa: F401
from testbeds import rig  # noqa: F401


def pytest_addoption(parser):
    parser.addoption(
        "--full-length", action="store_true", help="run the endurance tests for as long as the manual says"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "quick: part of `tests/run --quick`; it needs no chromium, gpsd or tshark")
    config.addinivalue_line("markers", "slow: left out of `tests/run --quick`, though its file is marked quick")


def pytest_terminal_summary(terminalreporter):
    """Names the files whose tests were deselected, so that a partial run is not taken for a whole one."""
    left_out = collections.Counter(item.path.stem for item in terminalreporter.stats.get("deselected", []))
    if left_out:
        counts = (f"{name.removeprefix('test_')} {count}" for name, count in sorted(left_out.items()))
        terminalreporter.write_line(f"tests left out: {', '.join(counts)}")


@pytest.fixture(autouse=True)
def private_runtime_folder(monkeypatch):
    """Keeps the tests' benches apart from any that the user is running."""
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("XDG_RUNTIME_DIR", folder)
        yield folder


@pytest.fixture
def start(tmp_path):
    """Starts benches. At the end each must stop cleanly, and must never have allocated in real time."""
    benches = []

    def start(text, *arguments, **options):
        folder = tmp_path / f"bench{len(benches)}"
        folder.mkdir()
        (folder / "bench.toml").write_text(text)
        benches.append(Bench(folder / "bench.toml", folder / "run", *arguments, **options))
        return benches[-1]

    yield start
    try:
        for bench in reversed(benches):
            if bench.process.poll() is None:
                assert bench.json("status")["heap_calls"] == 0
                assert bench.stop() == 0, bench.errors()
    finally:
        for bench in benches:
            bench.close()


@pytest.fixture
def tty():
    """Makes a pseudo-terminal of the test's own, to stand for a real serial device."""
    opened = []

    def tty():
        far_end, device = os.openpty()
        name = os.ttyname(device)
        os.close(device)
        opened.append(os.fdopen(far_end, "r+b", buffering=0))
        return opened[-1], name

    yield tty
    for far_end in opened:
        far_end.close()


@pytest.fixture
def closing():
    """Takes anything with a `close`, and calls that at the end."""
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))
