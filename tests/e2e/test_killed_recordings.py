"""A killed run's file gets its summary, which PyPI's seeking reader needs as PlotJuggler does."""

import contextlib
import fcntl
import io
import signal
import subprocess

import pytest
from harness import BINARY, POWERED_CUBESAT, Bench, flatbridge, wait_until
from mcap.reader import NonSeekingReader, SeekingReader
from recordings import assert_replays, parts

pytestmark = pytest.mark.quick

DENSE = POWERED_CUBESAT + '[record]\nrate = "1 kHz"\n'


def listed(found):
    return sorted((channel.topic, schema.data, it.log_time, it.data) for schema, channel, it in found)


def streamed(contents):
    return listed(NonSeekingReader(io.BytesIO(contents), validate_crcs=True).iter_messages())


def sought(contents):
    """The messages and the attachments, found through the summary."""
    reader = SeekingReader(io.BytesIO(contents), validate_crcs=True)
    summary, found = reader.get_summary(), listed(reader.iter_messages())
    assert summary.chunk_indexes
    assert summary.statistics.message_count == len(found)
    return found, {it.name: it.data for it in reader.iter_attachments()}


def run_again(bench):
    with contextlib.closing(Bench(bench.file, bench.folder, "--paused")) as again:
        assert (again.json("status")["heap_calls"], again.stop()) == (0, 0)
    assert "warning" not in bench.errors()


@pytest.fixture
def killed(start):
    bench = start(DENSE, "--paused")
    bench.json("wait", "1")
    wait_until(lambda: "to 1.000 s" in flatbridge("replay", bench.folder).stdout)
    bench.stop(signal.SIGKILL)
    with parts(bench.folder)[-1].open("rb") as file:
        assert SeekingReader(file).get_summary() is None
    return bench


def test_the_next_run_completes_it(killed):
    (path,) = parts(killed.folder)
    before, replayed = path.read_bytes(), assert_replays(path)
    with path.open() as held:
        # As a recorder that is still at work does.
        fcntl.flock(held, fcntl.LOCK_EX)
        run_again(killed)
    assert path.read_bytes() == before

    run_again(killed)
    found, attachments = sought(after := path.read_bytes())
    assert (found, list(attachments)) == (streamed(before), ["manifest.json", "checkpoint", "bench.toml"])
    assert (assert_replays(path), "was cut short" in replayed) == (replayed, True)
    run_again(killed)
    assert (path.read_bytes(), list(killed.folder.glob("*.new"))) == (after, [])


def test_bytes_that_cannot_be_read_are_kept(killed):
    (path,) = parts(killed.folder)
    whole = path.read_bytes()
    middle = len(whole) // 2
    path.write_bytes(spoiled := whole[:middle] + bytes(100_000) + whole[middle + 100_000 : -100])
    (junk := killed.folder / "run0001-002.mcap").write_bytes(whole[:100])
    replayed = assert_replays(path)
    run_again(killed)
    found, attachments = sought(path.read_bytes())
    rest = attachments["unreadable.bin"]
    assert (spoiled.endswith(rest), len(rest) >= len(spoiled) - middle) == (True, True)
    # The last 50 bytes of a killed run's file are its end of data and its footer.
    assert found == streamed(spoiled[: -len(rest)] + whole[-50:])
    assert (assert_replays(path), junk.read_bytes()) == (replayed, whole[:100])


def test_export_writes_a_complete_copy(killed, tmp_path):
    (path,) = parts(killed.folder)
    before, copy = path.read_bytes(), tmp_path / "whole.mcap"
    result = flatbridge("export", killed.folder, "--to", "mcap", "-o", copy)
    assert (result.returncode, "was cut short" in result.stderr) == (0, True)
    assert sought(copy.read_bytes())[0] == streamed(before)
    assert "to 1.000 s" in assert_replays(copy)
    assert subprocess.check_output([BINARY, "export", path, "--to", "mcap"]) == copy.read_bytes()
    assert flatbridge("export", copy, "--to", "mcap", "-o", path).returncode == 2
    assert path.read_bytes() == before


def test_export_joins_the_files_of_a_run(start, tmp_path):
    bench = start(DENSE, "--paused")
    for command in ("wait 0.2", "save early", "wait 0.1", "restore early"):
        bench.json(command)
    bench.json("wait", "0.1")
    assert bench.stop() == 0
    copy = tmp_path / "whole.mcap"
    assert flatbridge("export", bench.folder, "--to", "mcap", "-o", copy).returncode == 0
    found, attachments = sought(copy.read_bytes())
    assert found == sorted(message for part in parts(bench.folder) for message in streamed(part.read_bytes()))
    assert {"run0001-001/checkpoint", "run0001-002/checkpoint"} < set(attachments)
    assert flatbridge("replay", copy).returncode == 2
