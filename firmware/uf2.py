"""Turns an ELF file for the RP2040 into a UF2 file: uf2.py <ELF >UF2"""

import struct
import sys

FLASH_START = 0x1000_0000
LOAD = 1
PAGE = 256
HAS_FAMILY = 0x2000
RP2040 = 0xE48B_FF56


def flash_contents(elf: bytes) -> bytes:
    table, entry_size, entries = struct.unpack_from("<28xI10x2H", elf)
    segments = [struct.unpack_from("<2I4x2I", elf, table + index * entry_size) for index in range(entries)]
    image = b""
    for kind, offset, address, size in sorted(segments, key=lambda segment: segment[2]):
        if kind == LOAD and size > 0:
            image = image.ljust(address - FLASH_START, b"\0") + elf[offset : offset + size]
    return image


def wrap(image: bytes) -> bytes:
    pages = [image[start : start + PAGE] for start in range(0, len(image), PAGE)]
    return b"".join(
        struct.pack("<3I", 0x0A32_4655, 0x9E5D_5157, HAS_FAMILY)
        + struct.pack("<5I476sI", FLASH_START + PAGE * index, PAGE, index, len(pages), RP2040, page, 0x0AB1_6F30)
        for index, page in enumerate(pages)
    )


if __name__ == "__main__":
    sys.stdout.buffer.write(wrap(flash_contents(sys.stdin.buffer.read())))
