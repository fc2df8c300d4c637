"""A node that is played from an EDS, under the canopen package, which reads the same file."""

import queue
import random

import canopen
import pytest
from harness import ROOT, TIMEOUT, flatbridge, wait_until

from flatbridge import Control

pytestmark = pytest.mark.quick

CHARGER = ROOT / "config/devices/charger.eds"


def bench_text(lines="", model=CHARGER):
    ports = '[ports]\nbus.kind = "can"\nrail = { kind = "gpio", direction = "in" }\n'
    return f'{ports}[units.u]\nmodel = "{model}"\nport = "bus"\n{lines}\n'


@pytest.fixture
def node(start, tmp_path):
    unplayed = "".join(f"[{index}]\nDataType=7\nAccessType=rw\n" for index in ["100C", "1010"])
    (tmp_path / "charger.dcf").write_text(CHARGER.read_text() + unplayed)
    lines = 'address = 9\npower = "rail"\nsdo_timeout = "60 s"\nmax_length = 2000\ninitial = "output.voltage = 7200"'
    bench = start(bench_text(lines, "../charger.dcf"))
    with canopen.Network() as network:
        network.NOTIFIER_CYCLE = 0.05
        network.connect(interface="slcan", channel=bench.path("bus"), bitrate=1000000, sleep_after_open=0)
        node = network.add_node(9, str(CHARGER))
        node.sdo.RESPONSE_TIMEOUT, node.bench, node.states = TIMEOUT, bench, queue.Queue()
        node.nmt.add_heartbeat_callback(node.states.put)
        bench.json("set", "port.rail", "on")
        assert node.states.get(timeout=TIMEOUT) == 0
        yield node


def await_state(node, code):
    while node.states.get(timeout=TIMEOUT) != code:
        pass


def listen(pdo):
    heard = queue.Queue()
    pdo.add_callback(lambda pdo: heard.put([variable.raw for variable in pdo]))
    return lambda: heard.get(timeout=TIMEOUT)


def test_every_entry_has_the_default_that_the_client_reads_from_the_file(node):
    node.bench.json("set", "u.output.voltage", "7400")
    entries = [[it] if isinstance(it, canopen.sdo.SdoVariable) else it.values() for it in node.sdo.values()]
    variables = [it for entry in entries for it in entry if it.od.default is not None]
    assert len(variables) == 36
    assert [it.raw for it in variables] == [it.od.default for it in variables]


def test_numbers_are_signals_both_ways(node):
    assert node.sdo["Output"]["Voltage"].raw == 7200
    node.bench.json("set", "u.output.current", "-5")
    assert node.sdo["Output"]["Current"].raw == -5
    node.sdo["Control"]["Current limit"].raw = 2000
    assert node.bench.get("u.control.current_limit") == 2000
    node.sdo["Time"].raw = 2**64 - 3
    assert node.sdo["Time"].raw == 2**64 - 3
    node.bench.json("fault", "add", "u.output.voltage", "bias", "value=100")
    assert (node.sdo["Output"]["Voltage"].raw, node.bench.get("u.output.voltage")) == (7300, 7200)


def test_segmented_and_block_transfers(node):
    domain = node.sdo["Charge curve"]
    for length in [1, 4, 7, 8, 889, 890, 2000]:
        first, second = (random.Random(seed).randbytes(length) for seed in [1, 2])
        node.sdo.download(0x2100, 0, first, force_segment=True)
        with domain.open("rb", block_transfer=True) as file:
            assert file.read() == first
        with domain.open("wb", size=length, buffering=4096, block_transfer=True) as file:
            file.write(second)
        assert domain.raw == second
    node.sdo["Label"].raw = ""
    assert node.sdo["Label"].raw == ""


def test_mistakes_get_the_standard_abort_codes(node):
    cases = [
        (0x5000, 0, b"\0", 0x06020000),
        (0x2001, 9, b"\0", 0x06090011),
        (0x2000, 1, bytes(2), 0x06010002),
        (0x2001, 3, None, 0x06010001),
        (0x2001, 1, bytes(4), 0x06070012),
        (0x2001, 1, bytes(1), 0x06070013),
        (0x2001, 1, b"\xd1\x07", 0x06090031),
        (0x2001, 1, b"\x63\x00", 0x06090032),
        (0x2100, 0, bytes(2001), 0x06070012),
        (0x1800, 1, b"\x90\x01\0\0", 0x06090030),
        (0x1010, 0, b"save", 0x08000020),
        (0x1800, 2, b"\xfd", 0x06090030),
        (0x1A00, 0, b"\0", 0x06010000),
        (0x1800, 1, b"\x89\x01\0\x80", None),
        (0x1A00, 0, b"\0", None),
        (0x1A00, 1, b"\x20\0\0\x10", 0x06040041),
        (0x1A00, 1, b"\x40\0\x02\x20", None),
        (0x1A00, 0, b"\2", 0x06040042),
    ]

    def outcome(index, sub, data):
        try:
            node.sdo.upload(index, sub) if data is None else node.sdo.download(index, sub, data)
        except canopen.SdoAbortedError as abort:
            return abort.code
        return None

    assert [outcome(*case[:3]) for case in cases] == [case[3] for case in cases]


def test_a_service_that_is_not_played_is_reported(node):
    node.sdo.download(0x100C, 0, b"\1\0\0\0")
    wait_until(lambda: "node guarding" in node.bench.ctl("events").stdout)


def test_pdos_as_the_file_maps_them(node):
    node.tpdo.read()
    node.rpdo.read()
    output, temperature, control = (listen(node.tpdo[number]) for number in [1, 2, 5])
    node.nmt.state = "OPERATIONAL"
    assert (output(), control()) == ([7200, -120], [500, False])
    node.bench.json("set", "u.output.voltage", "6500")
    wait_until(lambda: output() == [6500, -120])
    node.network.sync.transmit()
    node.network.sync.transmit()
    assert temperature() == [21.5]
    node.rpdo[1][0].raw, node.rpdo[1][1].raw = 1500, True
    node.rpdo[1].transmit()
    assert control() == [1500, True]


def test_a_client_remaps_pdos(node):
    for pdo, cob_id in [(node.tpdo[1], 0x3F0), (node.rpdo[1], 0x3F1)]:
        pdo.read()
        pdo.clear()
        pdo.add_variable(0x2002)
        pdo.cob_id = cob_id
        pdo.save()
    time = listen(node.tpdo[1])
    node.nmt.state = "OPERATIONAL"
    assert time() == [0]
    node.rpdo[1][0].raw = 2**63 + 1
    node.rpdo[1].transmit()
    wait_until(lambda: time() == [2**63 + 1])


def test_nmt_and_what_each_reset_brings_back(node):
    heartbeat, label = node.sdo["Producer heartbeat time"], node.sdo["Label"]
    heartbeat.raw, label.raw = 20, "flight"
    for state, code in [("OPERATIONAL", 5), ("STOPPED", 4), ("PRE-OPERATIONAL", 127), ("RESET COMMUNICATION", 0)]:
        node.nmt.state = state
        await_state(node, code)
    assert (heartbeat.raw, label.raw) == (1000, "flight")
    node.nmt.state = "RESET"
    await_state(node, 0)
    assert label.raw == "spare"


def test_it_restores_and_replays_without_its_file(node, tmp_path):
    with Control(node.bench.folder) as control:
        node.sdo["Label"].raw = "before the checkpoint"
        control.save("before")
        node.sdo["Label"].raw = "after"
        control.restore("before")
    assert node.sdo["Label"].raw == "before the checkpoint"
    assert node.bench.json("status")["heap_calls"] == 0
    node.network.disconnect()
    assert node.bench.stop() == 0
    (tmp_path / "charger.dcf").unlink()
    assert flatbridge("replay", node.bench.folder).returncode == 0


def test_a_scenario_checks_its_signals_and_frames(tmp_path):
    (tmp_path / "bench.toml").write_text(bench_text("autostart = true"))
    steps = "bench bench.toml\nwait 1 s\nset u.output.voltage 6500\nexpect u.output.voltage = 6500\n"
    for voltage, code in [(6500, 0), (6501, 1)]:
        (tmp_path / "a.scenario").write_text(f"{steps}expect frame u TPDO1 output.voltage = {voltage} within 2 s\n")
        result = flatbridge("test", tmp_path / "a.scenario", cwd=tmp_path)
        assert result.returncode == code, result.stdout + result.stderr


def test_check_and_models_describe_it(tmp_path):
    assert "TPDO2 280+node every 2 SYNC output.temperature" in " ".join(flatbridge("check", CHARGER).stdout.split())
    (tmp_path / "A.EDS").write_bytes(CHARGER.read_text().replace("Unit=C", "Unit=°C").encode("latin-1"))
    listing = " ".join(flatbridge("models", tmp_path / "A.EDS").stdout.split())
    assert "output.temperature number yes 2000sub3, REAL32, in °C" in listing


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("", "`address` is missing"),
        ("address = 128", "from 1 to 127"),
        ('address = 1\ninitial = "output.voltag = 1"', "did you mean `output.voltage`"),
        ('address = 1\ninitial = "output.voltage = -1"', "does not fit in UNSIGNED16"),
        ("address = 1\ninitial = { label = 1 }", "write a list"),
    ],
)
def test_mistakes_in_the_bench(tmp_path, lines, expected):
    (tmp_path / "a.eds").write_text(CHARGER.read_text().replace("NodeID=5", ""))
    (tmp_path / "bench.toml").write_text(bench_text(lines, "a.eds"))
    result = flatbridge("check", tmp_path)
    assert (result.returncode, expected in result.stderr) == (2, True), result.stderr
