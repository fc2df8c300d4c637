"""The SD card under Adafruit's driver, with its image file."""

import random

import pytest
from harness import flatbridge

from flatbridge import Bench
from flatbridge.circuitpython import attach

pytestmark = pytest.mark.quick

BENCH = """
ports.storage.kind = "spi"
units.card = { model = "sd-card", port = "storage", size = "2 MiB", file = "card.img" }
"""
DATA = random.Random(1).randbytes(4 * 512)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "bench.toml").write_text(BENCH)
    return tmp_path / "bench.toml"


def open_card(board):
    import adafruit_sdcard
    import digitalio

    return adafruit_sdcard.SDCard(board.SPI(), digitalio.DigitalInOut(board.CARD_CS))


def read(card, block, count):
    data = bytearray(512 * count)
    assert card.readblocks(block, data) == 0
    return data


def test_blocks_come_from_the_image_and_go_to_it_and_the_run_replays(file, tmp_path):
    (tmp_path / "card.img").write_bytes(DATA)
    with Bench(file, tmp_path / "run") as bench, attach(bench) as board:
        bench.wait("10 ms")
        card = open_card(board)
        assert card.count() == 4096
        assert (read(card, 0, 5), read(card, 3, 1)) == (DATA + bytes(512), DATA[-512:])
        assert (card.writeblocks(4092, DATA), card.writeblocks(1, b"\xfe" * 512)) == (0, 0)
        assert read(card, 4092, 4) == DATA
        assert card.readblocks(4096, bytearray(512)) == 1
        assert (bench.get("card.blocks_written"), bench.status()["heap_calls"]) == (5, 0)
    image = (tmp_path / "card.img").read_bytes()
    assert image == (DATA[:512] + b"\xfe" * 512 + DATA[1024:]).ljust(4092 * 512, b"\0") + DATA
    replay = flatbridge("replay", tmp_path / "run")
    assert replay.returncode == 0, replay.stdout + replay.stderr


def test_a_checkpoint_holds_the_blocks_and_the_cards_state(file, tmp_path):
    with Bench(file, tmp_path / "run") as bench, attach(bench) as board:
        bench.wait("10 ms")
        card = open_card(board)
        card.writeblocks(8, DATA)
        bench.save("written")
        card.writeblocks(9, bytes(1024))
        bench.add_fault("card reset")
        bench.restore("written")
        assert read(card, 8, 4) == DATA


def test_it_keeps_up_with_flight_software_in_lockstep(start):
    bench = start(BENCH, "--lockstep", "flight", "--speed", "max")
    with attach(bench.folder) as board:
        import time

        time.sleep(0.01)
        card = open_card(board)
        assert (card.writeblocks(0, DATA), read(card, 0, 4)) == (0, DATA)
    assert bench.process.wait() == 0


@pytest.mark.parametrize(("size", "cause"), [("32 GB", "134217728"), ("1 MB", "steps of 512 KiB")])
def test_a_size_that_it_cannot_have_is_refused(file, size, cause):
    file.write_text(BENCH.replace("2 MiB", size))
    result = flatbridge("check", file)
    assert (result.returncode, "bench.toml:3" in result.stderr, cause in result.stderr) == (2, True, True)


def test_an_image_larger_than_the_card_is_refused(file, tmp_path):
    (tmp_path / "card.img").write_bytes(bytes(3 << 20))
    result = flatbridge("run", file, "--dir", tmp_path / "run", "--for", "1ms")
    assert (result.returncode != 0, "larger than the unit's 2097152 bytes" in result.stderr) == (True, True)
