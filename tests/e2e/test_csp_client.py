"""The power system and a device file under KP Labs' CSP stack on CAN, and on KISS."""

import asyncio
import struct

import can
import pytest
from csp_py import CspAddress, CspNode, CspPacketFlags, ping
from csp_py.interfaces.can import CspCanInterface
from csp_py.interfaces.can_v1 import CspCanV1Interface
from harness import ROOT, TIMEOUT
from wire import crc32c, h, read_slip, unescape

EPS = """
[ports.bus]
kind = "{}"
[units.eps]
model = "p31u"
port = "bus"
csp_version = {}
solar_power = "0.12 W"
"""


async def talk_to_eps(node):
    await ping(node, dst=2, size=100)
    async with node.with_connection(dst=2, port=9) as outputs:
        await outputs.send(b"\x05")
    async with node.with_connection(dst=2, port=8) as housekeeping:
        await housekeeping.send(b"\x00")
        return (await housekeeping.recv()).data


async def talk_to_antenna(node):
    await ping(node, dst=7, size=100)
    replies = []
    for port, request in [(11, b"\x05"), (10, b"ARM"), (11, b"\x05"), (12, b"")]:
        async with node.with_connection(dst=7, port=port) as connection:
            await connection.send(request)
            replies.append((await connection.recv()).data.hex())
    return replies


async def converse(bus, version, flags, talk=talk_to_eps):
    node, interface = CspNode(default_send_flags=flags), (CspCanV1Interface if version == 1 else CspCanInterface)()
    node.router.add_interface(interface, address=CspAddress(address=1, netbits=1, version=version))

    async def send(identifier, data):
        bus.send(can.Message(arbitration_id=identifier, data=data))

    async def listen():
        while True:
            if frame := bus.recv(0.001):
                await interface.on_can_frame(frame.arbitration_id, bytes(frame.data))
            await asyncio.sleep(0)

    interface.send_can_frame = send
    tasks = [asyncio.create_task(work) for work in [node.router.arun(), listen()]]
    try:
        return await talk(node)
    finally:
        for task in tasks:
            task.cancel()


@pytest.mark.parametrize("flags", [CspPacketFlags.Zero, CspPacketFlags.CRC32], ids=["plain", "crc"])
@pytest.mark.parametrize("version", [1, 2])
def test_the_stack_pings_switches_and_reads_the_battery(start, version, flags):
    bench = start(EPS.format("can", version)).booted()
    block = asyncio.run(asyncio.wait_for(converse(bench.can("bus"), version, flags), TIMEOUT))
    assert (len(block), block[32:36], bench.get("eps.out2")) == (131, b"\x01\x00\x01\x00", True)
    assert struct.unpack_from(">H", block, 6)[0] == round(1000 * bench.get("eps.battery.voltage"))


@pytest.mark.parametrize(
    ("version", "header", "reply_header"), [(1, "82206000", "84180100"), (2, "800200041800", "8001000A0040")]
)
def test_kiss_carries_the_same_packets_with_a_crc_of_its_own(start, version, header, reply_header):
    port = start(EPS.format("uart", version)).booted().serial("bus")
    payload = b"\x01\xc0\xdb"
    crc = crc32c(payload).to_bytes(4, "big")
    for ending in [crc[::-1], crc]:
        port.write(b"\xc0\x00" + h(header) + b"\x01\xdb\xdc\xdb\xdd" + ending + b"\xc0")
    assert unescape(read_slip(port)) == b"\x00" + h(reply_header) + payload + crc
    assert port.in_waiting == 0


# In version 1 this stack loses a packet that fits in one frame, so there it gets a CRC.
@pytest.mark.parametrize(("version", "flags"), [(1, CspPacketFlags.CRC32), (2, CspPacketFlags.Zero)])
def test_the_stack_talks_to_a_device_file_beside_the_power_system(start, version, flags):
    antenna = f'[units.antenna]\nmodel = "{ROOT}/config/devices/antenna.toml"\nport = "bus"\ncsp_version = {version}'
    bench = start(EPS.format("can", version) + antenna).booted()
    conversation = converse(bench.can("bus"), version, flags, talk_to_antenna)
    assert asyncio.run(asyncio.wait_for(conversation, TIMEOUT)) == ["01", "00", "00", "0200"]
