"""The CANopen wheel under the canopen package, with the data sheet that flatbridge exports."""

import itertools
import math
import queue
import random

import can
import canopen
import pytest
from harness import TIMEOUT, flatbridge, wait_until
from recordings import messages

pytestmark = pytest.mark.quick

WHEEL = """
[ports.bus]
kind = "can"
[units]
eps = { model = "p31u", port = "bus" }
[units.wheel]
model = "canopen-wheel"
port = "bus"
axis = [0, 0, 1]
max_torque = "20 mN m"
temperature = 31.25
sdo_timeout = 0
"""


@pytest.fixture
def wheel(start, tmp_path):
    (tmp_path / "wheel.eds").write_text(flatbridge("models", "canopen-wheel", "--eds").stdout)
    bench = start(WHEEL).booted()
    with canopen.Network() as network:
        network.NOTIFIER_CYCLE = 0.05
        network.connect(interface="slcan", channel=bench.path("bus"), bitrate=1000000, sleep_after_open=0)
        node = network.add_node(0x3C, str(tmp_path / "wheel.eds"))
        node.sdo.RESPONSE_TIMEOUT, node.bench = TIMEOUT, bench
        yield node


def test_sdo_drives_it_and_the_body_turns(wheel):
    assert wheel.sdo["device_name"].raw == "flatbridge reaction wheel"
    for entry in wheel.sdo.values():
        is_variable = isinstance(entry, canopen.sdo.SdoVariable)
        for variable in [entry] if is_variable else [entry[sub] for sub in entry.od]:
            if variable.index < 0x4000 and variable.index not in (0x1F50, 0x3003):
                assert variable.raw == variable.od.default, variable.name
    wheel.sdo["requested"]["state"].raw = 5
    wheel.sdo["signals"]["setpoint"].raw = 10.0
    wait_until(lambda: wheel.bench.get("plant.rate.z") == pytest.approx(-10 * math.tau * 5e-5 / 0.02))
    assert wheel.sdo["motor"]["velocity"].raw == pytest.approx(10, abs=0.02)
    assert wheel.sdo["temperature"]["sensor_2"].raw == 3125


def test_mistakes_get_the_standard_abort_codes(wheel):
    cases = [(0x5000, 0, b"\0", 0x06020000), (0x4004, 9, b"\0", 0x06090011), (0x4001, 1, bytes(4), 0x06010002)]
    cases += [(0x4004, 1, b"\0\0", 0x06070010), (0x4004, 1, b"\x63", 0x06090030), (0x4005, 1, b"\xff" * 4, 0x06090030)]
    for index, sub, data, code in cases:
        with pytest.raises(canopen.SdoAbortedError) as abort:
            wheel.sdo.download(index, sub, data)
        assert abort.value.code == code


def test_nmt_heartbeat_and_pdos(wheel):
    wheel.sdo["producer_heartbeat_time"].raw = 20
    assert wheel.nmt.wait_for_heartbeat(TIMEOUT) == "PRE-OPERATIONAL"
    wheel.tpdo.read()
    wheel.tpdo[3].event_timer, wheel.tpdo[4].trans_type = 20, 2
    wheel.tpdo.save()
    heard = {number: queue.Queue() for number in [3, 4]}
    for number, values in heard.items():
        wheel.tpdo[number].add_callback(lambda pdo, values=values: values.put([variable.raw for variable in pdo]))

    wheel.nmt.state = "OPERATIONAL"
    wait_until(lambda: wheel.nmt.wait_for_heartbeat(TIMEOUT) == "OPERATIONAL")
    assert heard[3].get(timeout=TIMEOUT) == pytest.approx([5, 0.3 / 5])
    assert heard[4].empty()
    wheel.network.sync.transmit()
    wheel.network.sync.transmit()
    assert heard[4].get(timeout=TIMEOUT) == [3125] * 3

    wheel.nmt.state = "STOPPED"
    wait_until(lambda: wheel.nmt.wait_for_heartbeat(TIMEOUT) == "STOPPED")
    wheel.nmt.state = "RESET"
    wait_until(lambda: wheel.bench.get("wheel.network") == "pre-operational")
    wheel.bench.booted()
    assert wheel.sdo["producer_heartbeat_time"].raw == 1000


def test_a_failure_is_an_emergency_until_it_is_cleared(wheel):
    wheel.bench.json("fault", "add", "wheel", "encoder")
    wait_until(lambda: wheel.emcy.active)
    assert (wheel.sdo["ctrl_stat"]["current_state"].raw, wheel.sdo["ctrl_stat"]["errors"].raw) == (3, 1 << 15)
    with pytest.raises(canopen.SdoAbortedError):
        wheel.sdo["requested"]["state"].raw = 5
    wheel.bench.json("fault", "clear", "all")
    wheel.sdo["requested"]["state"].raw = 13
    assert (wheel.sdo["ctrl_stat"]["current_state"].raw, wheel.emcy.active) == (1, [])


def unmodelled(wheel):
    return [line for line in wheel.bench.ctl("events").stdout.splitlines() if "does not simulate" in line]


def abort_code(transfer, *arguments):
    with pytest.raises(canopen.SdoAbortedError) as abort:
        transfer(*arguments)
    return abort.value.code


@pytest.mark.slow
def test_it_has_every_entry_of_oresats_dictionary(wheel, user):
    made = user.run("sh", "-c", "oresat-configs dcf --oresat 1 rw_1 >&2 && cat *.dcf", timeout=10 * TIMEOUT)
    assert made.returncode == 0, made.stderr
    (file := wheel.bench.file.with_name("oresat.dcf")).write_text(made.stdout)
    theirs = canopen.import_od(str(file), 0x3C)
    entries = [each for it in theirs.values() for each in (it.values() if hasattr(it, "subindices") else [it])]
    # Below 0x1000 are the data types, which canopen adds by itself.
    entries = [entry for entry in entries if entry.index >= 0x1000]
    assert len(entries) > 100
    for entry in entries:
        place, ours = (entry.index, entry.subindex), wheel.object_dictionary.get_variable(entry.index, entry.subindex)
        assert (ours.data_type, ours.readable) == (entry.data_type, entry.readable), place
        value = wheel.sdo.upload(*place) if entry.readable else b"\0"
        if entry.writable:
            wheel.sdo.download(*place, value)
        elif entry.access_type == "const" and entry.index != 0x1003:
            assert entry.decode_raw(value) == (entry.default or 0), place
    assert wheel.sdo["system"]["temperature"].raw == 31


def test_segmented_and_block_transfers(wheel):
    wheel.sdo["scet"].raw = 0x0123456789ABCDEF
    assert wheel.sdo["scet"].raw == 0x0123456789ABCDEF
    wheel.sdo.download(0x4004, 1, b"\5", force_segment=True)
    assert wheel.bench.get("wheel.mode") == "velocity"
    with wheel.sdo["device_name"].open("rb", block_transfer=True) as file:
        assert file.read() == b"flatbridge reaction wheel"

    program = wheel.sdo["program_data"][1]
    for length in (5000, 260, 256, 1):
        image = random.Random(length).randbytes(length)
        for block_transfer in (True, False):
            with program.open("wb", size=length, block_transfer=block_transfer, buffering=0) as file:
                for start in range(0, length, 7):
                    file.write(image[start : start + 7])
            if length > 256:
                assert abort_code(program.get_data) == 0x08000024
            else:
                with program.open("rb", block_transfer=block_transfer) as file:
                    assert file.read() == image


def test_what_is_not_simulated_is_kept_and_reported(wheel):
    wheel.sdo["requested"]["state"].raw = 5
    wheel.sdo["signals"]["reserved_feedforward"].raw = 0.0
    assert unmodelled(wheel) == []
    cases = [
        (wheel.sdo["requested"]["state"], 7, "controller state"),
        (wheel.sdo["signals"]["reserved_feedforward"], 1.5, "feedforward"),
        (wheel.sdo["reserved"]["subindex_2"], 2.5, "reserved parameters"),
        (wheel.sdo["utc"], 1 << 40, "onboard time"),
        (wheel.sdo["cob_id_sync"], 0x81, "SYNC on identifier"),
        (wheel.sdo["communication_cycle_period"], 1000, "SYNC producer"),
        (wheel.sdo["program_control"][1], 3, "program download"),
    ]
    for variable, value, what in cases:
        variable.raw = value
        assert variable.raw == value
        wait_until(lambda what=what: what in "".join(unmodelled(wheel)))
    assert wheel.sdo["ctrl_stat"]["current_state"].raw == 5


@pytest.mark.parametrize(("index", "value"), [(0x4007, 1), (0x3003, 2)])
def test_a_reboot_is_acknowledged_and_then_done(wheel, index, value):
    wheel.sdo["scet"].raw = wheel.sdo["requested"]["state"].raw = 5
    beats = queue.Queue()
    wheel.nmt.add_heartbeat_callback(beats.put)
    wheel.sdo[index][1].raw = value
    wait_until(lambda: beats.get(timeout=TIMEOUT) == 0)
    assert (wheel.sdo["scet"].raw, wheel.sdo["ctrl_stat"]["current_state"].raw) == (0, 1)
    assert wheel.sdo["system"]["uptime"].raw <= wheel.bench.time()


def test_emergencies_have_a_history_and_an_identifier(wheel):
    assert abort_code(wheel.sdo.download, 0x1014, 0, b"\x90\0\0\0") == 0x06090030
    wheel.sdo["cob_id_emergency_message"].raw = 1 << 31
    wheel.bench.json("set", "wheel.voltage", "3")
    wait_until(lambda: wheel.sdo[0x1003][0].raw == 1)
    moved = queue.Queue()
    wheel.network.subscribe(0x90, lambda _, data, __: moved.put(data.hex()))
    wheel.sdo["cob_id_emergency_message"].raw = 0x90
    wheel.bench.json("set", "wheel.voltage", "10")
    assert (moved.get(timeout=TIMEOUT), wheel.emcy.log) == ("0010016000000000", [])
    assert [wheel.sdo[0x1003][sub].raw for sub in range(4)] == [2, 0x601000, 0x401000, 0]
    wheel.sdo[0x1003][0].raw = 0
    assert wheel.sdo[0x1003][0].raw == 0


def test_inhibit_times_the_sync_start_value_and_the_sdo_timeout(start):
    bench = start(WHEEL.replace("sdo_timeout = 0", "autostart = true"), "--paused", "--speed", "max")
    bus = bench.can("bus")

    def send(identifier, data):
        before = bench.counters("bus")["frames_in"]
        bus.send(can.Message(arbitration_id=identifier, data=bytes.fromhex(data), is_extended_id=False))
        wait_until(lambda: bench.json("wait", "0.001") and bench.counters("bus")["frames_in"] > before)

    bench.json("wait", "0.5")
    # TPDO 1 every 10 ms but not within 0.5 s; TPDO 2 at every other SYNC from the third; EMCY not within 2 s.
    for request in ["2B0018038813", "2B0018050A00", "2F0118020200", "2F0118060300", "2B151000204E"]:
        send(0x63C, request + "0000")
    for counter in range(1, 7):
        send(0x80, f"{counter:02X}")
    for voltage in (3, 10):
        bench.json("set", "wheel.voltage", voltage)
        bench.json("wait", "0.1")
    send(0x63C, "4008100000000000")
    bench.json("wait", "3")
    assert bench.stop() == 0

    frames = [(time, it["id"], it["bytes"]) for _, time, it in messages(bench.folder, "/traffic/bus")]

    def gaps(identifier):
        times = [frame[0] for frame in frames if frame[1] == identifier]
        return [later - earlier for earlier, later in itertools.pairwise(times)]

    assert gaps(0x1BC)[-4:] == pytest.approx([0.5] * 4, abs=1e-3)
    assert gaps(0xBC) == pytest.approx([2], abs=1e-3)
    assert [frame[1] for frame in frames if frame[1] in (0x80, 0x2BC)][:8] == [0x80] * 3 + [0x2BC, 0x80, 0x80] + [
        0x2BC,
        0x80,
    ]
    assert gaps(0x5BC)[-1] == pytest.approx(1, abs=2e-3)
    assert bytes.fromhex([frame[2] for frame in frames if frame[1] == 0x5BC][-1]) == bytes.fromhex("8008100000000405")
