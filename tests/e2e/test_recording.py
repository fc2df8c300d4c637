"""What is recorded, and what becomes of it when things go wrong."""

import concurrent.futures
import json
import os
import random
import re
import resource
import signal
import time

import jsonschema
import pytest
from harness import POWERED_CUBESAT, Bench, flatbridge, wait_until
from mcap.reader import make_reader
from recordings import assert_replays, messages, parts
from wire import PING, PING_REPLY, WHEEL, Csp, exchange, h

DENSE = POWERED_CUBESAT + '[record]\nrate = "1 kHz"\n'


def recording(bench):
    return bench.json("status")["recording"]


@pytest.mark.quick
def test_pypi_mcap_finds_the_bench_traffic_commands_events_and_signals(start):
    bench = start(POWERED_CUBESAT, "--seed", "7")
    wait_until(lambda: bench.json("status")["units_running"] == 5)
    assert exchange(bench.serial("wheels"), PING) == PING_REPLY
    assert Csp(bench.can("bus"), 1).ask(1, b"hi") == b"hi"
    for command in ["fault add imu.rate.x bias value=2", "swap wheel_z off", "wait 0.3", "set eps.nothing 1"]:
        bench.ctl(command)
    assert bench.stop() == 0

    with parts(bench.folder)[0].open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        assert {item.name: item.data for item in reader.iter_attachments()}["bench.toml"].decode() == POWERED_CUBESAT
        assert next(reader.iter_metadata()).metadata["seed"] == "7"
        everything = list(reader.iter_messages())
        assert reader.get_summary().statistics.message_count == len(everything)
    for schema, channel, message in {item[1].topic: item for item in everything}.values():
        assert (schema.encoding, channel.message_encoding) == ("jsonschema", "json")
        jsonschema.validate(json.loads(message.data), json.loads(schema.data) | {"additionalProperties": False})

    def of(topic):
        return [content for _, _, content in messages(bench.folder, topic)]

    for direction, expected in [("in", PING), ("out", PING_REPLY)]:
        assert (
            h(" ".join(piece["bytes"] for piece in of("/traffic/wheels") if piece["direction"] == direction))
            == expected
        )
    assert [(frame["direction"], h(frame["bytes"])[-2:]) for frame in of("/traffic/bus")] == [
        ("in", b"hi"),
        ("out", b"hi"),
    ]
    assert [command["ok"] for command in of("/commands")] == [True, True, True, False]
    assert [event["text"] for event in of("/events")] == ["fault 1 starts: imu.rate.x bias value=2", "wheel_z is off"]
    assert of("/reported/imu")[-1]["rate.x"] - of("/signals/imu")[-1]["rate.x"] == pytest.approx(2, abs=0.05)
    times = [time for _, time, _ in messages(bench.folder, "/signals/plant")]
    assert times == [index / 10 for index in range(len(times))]
    assert of("/timing")[-1]["verdict"] in ("met", "missed")


def test_files_rotate_under_the_cap_and_an_earlier_run_is_left_alone(start, closing):
    first = start(DENSE + 'max_size = "2 MB"', "--paused", "--speed", "max")
    first.json("wait", "0.01")
    assert first.stop() == 0
    (earlier,) = parts(first.folder)
    contents = earlier.read_bytes()

    bench = closing(Bench(first.file, first.folder, "--paused", "--speed", "max"))
    for _ in range(10):
        bench.json("wait", "1")
        assert recording(bench)["bytes"] <= recording(bench)["max_bytes"] == 2e6
    assert "of 2.0 MB kept, 0 gaps" in bench.ctl("status").stdout
    assert bench.stop() == 0
    kept = parts(bench.folder)[1:]
    assert 1e6 < sum(path.stat().st_size for path in kept) <= 2e6
    too_early = flatbridge("replay", bench.folder, "--until", "10ms")
    assert (too_early.returncode, "0.010 s is not in it" in too_early.stderr) == (2, True)
    assert (earlier.read_bytes(), kept[0].name > "run0002-002.mcap") == (contents, True)
    for path in kept:
        assert_replays(path)
    replayed = assert_replays(bench.folder)
    assert ("to 10.000 s" in replayed, "removed to keep to `max_size`" in replayed) == (True, True)


def test_it_can_be_switched_off_and_a_failed_start_leaves_nothing(start, tmp_path):
    for bench in (start(WHEEL, "--no-record"), start(WHEEL + "[record]\nenabled = false")):
        assert (recording(bench), parts(bench.folder)) == (None, [])
    (tmp_path / "bench.toml").write_text('ports.a = { kind = "uart", device = "missing" }')
    assert flatbridge("run", tmp_path, "--dir", tmp_path / "run").returncode == 1
    assert "there is no recording" in flatbridge("replay", tmp_path / "run").stderr


def test_sigkill_at_fifty_random_moments(tmp_path):
    """Files are so small that many kills fall in a rotation."""
    (tmp_path / "bench.toml").write_text(POWERED_CUBESAT + '[record]\nrate = "200 Hz"\nfile_size = "100 kB"')

    def kill(number):
        bench = Bench(tmp_path / "bench.toml", tmp_path / str(number), *["--speed", "max"] * (number % 2))
        bench.open("wheels").write(PING)
        time.sleep(random.Random(number).uniform(0, 0.3 if number % 2 else 1.2))
        bench.close()
        shown = assert_replays(bench.folder)
        assert flatbridge("export", bench.folder, "--to", "csv").stdout.startswith("time,")
        # It may also have died between the end of one file and the start of the next.
        return "was cut short" in shown

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(kill, range(50))) >= 25


def test_what_was_written_before_a_kill_is_valid_mcap(start):
    bench = start(POWERED_CUBESAT, "--paused")
    bench.json("wait", "2")
    wait_until(lambda: "to 2.000 s" in flatbridge("replay", bench.folder).stdout)
    bench.stop(signal.SIGKILL)
    assert messages(bench.folder, "/signals/plant")[-1][1] == 2
    assert "was cut short, and goes as far as 2.000 s" in assert_replays(bench.folder)


@pytest.mark.quick
def test_a_truncated_or_spoiled_file_goes_as_far_as_it_can(start, tmp_path):
    bench = start(DENSE, "--paused")
    bench.json("wait", "2")
    assert bench.stop() == 0
    whole, copy = parts(bench.folder)[0].read_bytes(), tmp_path / "copy.mcap"
    copy.write_bytes(whole[: len(whole) // 2])
    assert 0.5 < float(re.search(r"cut short, and goes as far as (\S+) s", assert_replays(copy))[1]) < 1.5
    middle = len(whole) // 2
    for contents, status, words in [
        (whole[:middle] + bytes(100_000) + whole[middle + 100_000 :], 1, "is damaged at byte"),
        (whole[:100], 2, "cut short or damaged before anything was recorded"),
        (b"", 2, "cut short"),
        (b"[bench]\n", 2, "not an MCAP file"),
    ]:
        copy.write_bytes(contents)
        for command in (["replay"], ["export", "--to", "csv"]):
            result = flatbridge(*command, copy)
            assert (result.returncode, words in result.stdout + result.stderr) == (status, True)


def test_a_disk_that_refuses_leaves_a_marked_gap_and_the_bench_runs_on(start):
    """A limit on the size of files stands for a full disk here. The lab fills a real one."""
    bench, limit = start(DENSE), resource.RLIMIT_FSIZE
    wait_until(lambda: recording(bench)["bytes"] > 100_000)
    resource.prlimit(bench.process.pid, limit, (4096, resource.RLIM_INFINITY))
    wait_until(lambda: "!!! NOT RECORDING: File too large" in bench.ctl("status").stdout)
    assert exchange(bench.serial("wheels"), PING) == PING_REPLY
    resource.prlimit(bench.process.pid, limit, (resource.RLIM_INFINITY,) * 2)
    wait_until(lambda: recording(bench)["problem"] is None)
    assert (recording(bench)["gaps"], [event["kind"] for event in bench.json("events")]) == (1, ["gap", "gap"])
    assert bench.stop() == 0
    assert "breaks off" in bench.errors()
    assert "nothing was recorded from" in assert_replays(bench.folder)
    assert "File too large" in messages(bench.folder, "/events")[0][2]["text"]


def test_a_disk_that_hangs_holds_up_no_tick(start):
    """The next file is a pipe that nobody reads, so creating it blocks."""
    bench = start(DENSE + 'file_size = "500 kB"', "--paused")
    pipe = bench.folder / "recording.new"
    os.mkfifo(pipe)
    bench.json("resume")
    wait_until(lambda: recording(bench)["problem"])
    bench.json("wait", "0.5")
    assert exchange(bench.serial("wheels"), PING) == PING_REPLY
    os.close(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK))
    wait_until(lambda: recording(bench)["problem"] is None)
    assert bench.stop() == 0
    assert "nothing was recorded from" in assert_replays(bench.folder)
