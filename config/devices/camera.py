import zlib
from pathlib import Path

from flatbridge.model import Model, Param, Signal, request, timer


class Camera(Model):
    """A serial camera that exposes for a while, and then sends its picture in chunks."""

    frame = {"kind": "length", "sync": "AA 55", "header": ["length: u16"], "checksum": "crc-16/ccitt-false"}
    picture = Param("earth.png", type="text")
    exposure = Param("50 ms")
    ready = Signal(False)

    def __init__(self) -> None:
        self._image = Path(self.picture).read_bytes()

    @request("01", reply=["81"])
    def shoot(self) -> None:
        self.ready = False
        self.after(self.exposure, self.exposed)

    @timer()
    def exposed(self) -> None:
        self.ready = True

    @request("02", reply=["82", "ready: u8", "size_and_crc: bytes[8]"])
    def status(self) -> bytes:
        return len(self._image).to_bytes(4) + zlib.crc32(self._image).to_bytes(4)

    @request("03", "offset: u32", when="ready", reply=["83", "offset: u32", "data: bytes"])
    def read(self, offset: int) -> bytes:
        return self._image[offset : offset + 512]
