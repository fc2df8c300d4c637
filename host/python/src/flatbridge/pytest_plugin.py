"""The `bench` fixture. Installing the package is enough for pytest to find it."""

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from .bench import Bench

_BENCH = pytest.StashKey[Bench]()
_OPTIONS = {"flight", "seeds", "real_time", "allow"}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("flatbridge")
    group.addoption("--bench-file", metavar="FILE", help="a bench file, in place of each test's")
    group.addoption("--bench-board", metavar="NAME|FILE", help="a board, in place of the one that the bench names")
    group.addoption("--bench-flight", metavar="COMMAND", help="starts the flight software, in place of each test's")
    group.addoption("--bench-seeds", metavar="1..20", type=_parse_seeds, help="run each test with these seeds")
    group.addoption("--bench-real-time", action="store_true", help="go by the wall clock, even on a desk")


def _parse_seeds(text: str) -> list[int]:
    ranges = [[int(end) for end in item.replace("..", "-").split("-", 1)] for item in text.split(",")]
    if any(ends[0] > ends[-1] for ends in ranges):
        raise ValueError(text)
    return [seed for ends in ranges for seed in range(ends[0], ends[-1] + 1)]


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "bench(file, flight=None, seeds=None, real_time=False, allow=()): sets up the `bench` fixture"
    )


def _settings(node: pytest.Item) -> dict[str, Any]:
    """A test's own marker adds to its module's."""
    settings: dict[str, Any] = {}
    for marker in reversed(list(node.iter_markers("bench"))):
        if unknown := marker.kwargs.keys() - _OPTIONS - {"file"}:
            raise pytest.UsageError(f"{node.nodeid}: the bench marker takes {sorted(_OPTIONS)}, not {sorted(unknown)}")
        settings |= dict(zip(["file", "flight", "seeds", "real_time"], marker.args, strict=False)) | dict(marker.kwargs)
    return settings


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "bench_seed" in metafunc.fixturenames and (
        seeds := metafunc.config.getoption("bench_seeds") or _settings(metafunc.definition).get("seeds")
    ):
        seeds = _parse_seeds(seeds) if isinstance(seeds, str) else list(seeds)
        metafunc.parametrize("bench_seed", seeds, ids=lambda seed: f"seed-{seed}")


@pytest.fixture
def bench_seed() -> int | None:
    """The test's seed: None for the bench file's own, unless seeds are swept."""
    return None


@pytest.fixture
def bench(request: pytest.FixtureRequest, tmp_path: Path, bench_seed: int | None) -> Iterator[Bench]:
    """A running bench, as `@pytest.mark.bench` describes it. Paths there begin at the test's folder."""
    settings, option, here = _settings(request.node), request.config.getoption, request.path.parent
    if not (option("bench_file") or "file" in settings):
        pytest.fail('name the bench: @pytest.mark.bench("bench.toml"), or --bench-file', pytrace=False)
    with Bench(
        option("bench_file") or here / settings["file"],
        tmp_path / "run",
        flight=settings.get("flight") if option("bench_flight") is None else option("bench_flight"),
        flies_when_wired=option("bench_flight") is not None,
        seed=bench_seed,
        board=option("bench_board"),
        real_time=option("bench_real_time") or settings.get("real_time", False),
        cwd=here,
        allow=settings.get("allow", ()),
        copy_memories=True,
    ) as running:
        request.node.stash[_BENCH] = running
        request.node.user_properties += [("seed", running.seed), ("recording", str(running.folder))]
        yield running


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """The verdict is given here and not in the teardown, where it would leave the test itself shown as passed."""
    __tracebackhide__ = True
    try:
        yield
        if running := item.stash.get(_BENCH, None):
            item.user_properties += [("note", note) for note in running.conclude()]
    except Exception as error:
        if running := item.stash.get(_BENCH, None):
            if (failure := running.flight_failure(patience=0.1)) and failure not in str(error):
                error.add_note(failure)
            error.add_note(f"recording: {running.folder} (seed {running.seed})")
        raise


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    """Shows what each pass must be read with, such as an optional fault that never fired."""
    for report in terminalreporter.stats.get("passed", []):
        properties = report.user_properties
        if "recording" in dict(properties):
            for note in (value for name, value in properties if name == "note"):
                terminalreporter.write_line(f"note: {report.nodeid}: {note}")
