"""The flash's contents, between runs."""

import signal

import pytest
from harness import Bench, flatbridge, wait_until

from flatbridge import Clock, Spi

pytestmark = pytest.mark.quick

FLASH = '[ports.spi]\nkind = "spi"\n[units.flash]\nmodel = "w25q32"\nport = "spi"\n'


def command(spi, request):
    spi.transfer(b"\x06")
    spi.transfer(request)
    while spi.transfer(b"\x05\x00")[1] & 1:
        pass


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_contents_and_wear_outlive_the_run(start, closing, ending):
    bench = start(FLASH).booted()
    with Spi(bench.folder, "spi") as spi:
        command(spi, b"\x20\x3f\xf0\x00")
        command(spi, b"\x02\x3f\xff\xfbhello")
    image = bench.folder / "flash.bin"
    if ending == signal.SIGKILL:
        wait_until(lambda: image.read_bytes().endswith(b"hello") and image.with_suffix(".bin.wear").read_bytes()[-4])
    bench.stop(ending)
    assert image.read_bytes() == b"hello".rjust(4 << 20, b"\xff")

    again = closing(Bench(bench.file, bench.folder)).booted()
    assert again.json("transfer", "spi", "03 3F FF FB", "read=1")["read"].endswith("68")
    assert again.get("flash.most_wear") == 1


def test_a_short_image_is_filled_out_and_others_are_refused_untouched(start, tmp_path):
    image = tmp_path / "firmware.bin"
    image.write_bytes(b"\x12\x34")
    bench = start(FLASH + 'file = "../firmware.bin"').booted()
    assert bench.json("transfer", "spi", "03 00 00 00", "read=3")["read"].endswith("12 34 FF")
    assert "another unit or bench" in flatbridge("run", bench.file, "--dir", tmp_path / "other").stderr
    assert bench.stop() == 0
    for path, contents, cause in [
        ("firmware.bin.wear", b"flatbridge wear 2\n", "format"),
        (image, bytes(5 << 20), "larger"),
    ]:
        (tmp_path / path).write_bytes(contents)
        result = flatbridge("run", bench.file)
        assert (result.returncode, cause in result.stderr, (tmp_path / path).read_bytes()) == (1, True, contents)


def test_a_driver_that_spins_on_busy_gets_out_in_lockstep(start):
    bench = start(FLASH, "--lockstep", "flight")
    with Clock(bench.folder) as clock, Spi(bench.folder, "spi") as spi:
        clock.sleep(0.01)
        command(spi, b"\xd8\x00\x00\x00")
        command(spi, b"\x02\x00\x00\x00\x5a")
        assert (spi.transfer(b"\x03\x00\x00\x00\x00")[4], bench.time()) == (0x5A, 0.01)
    assert bench.process.wait() == 0
