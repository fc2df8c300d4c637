"""The CANopen wheel under the canopen package, with the data sheet that flatbridge exports."""

import math
import queue

import canopen
import pytest
from harness import TIMEOUT, flatbridge, wait_until

pytestmark = pytest.mark.quick

WHEEL = """
[ports.bus]
kind = "can"
[units]
eps = { model = "p31u", port = "bus" }
wheel = { model = "canopen-wheel", port = "bus", axis = [0, 0, 1], max_torque = "20 mN m", temperature = 31.25 }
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
        for variable in entry.values() if isinstance(entry, canopen.sdo.SdoRecord) else [entry]:
            assert variable.raw == variable.od.default or variable.index >= 0x4000, variable.name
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
