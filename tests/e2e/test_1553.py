"""1553 remote terminals. To show that a command got no reply, a test sends another and reads that one's reply."""

import pytest
from chapter10 import C10
from harness import flatbridge, wait_until
from mil1553 import BAD_PARITY, BETWEEN_TERMINALS, BUS_B, FROM_TERMINAL, Controller, command
from swapping import departures, pair, report

pytestmark = pytest.mark.quick

BENCH = """
[ports]
a = {{ kind = "{0}" {1} }}
b = {{ kind = "{0}" {1} }}
[units]
rt = {{ model = "propulsion-terminal", port = "a", backup_port = "b", tank = "tank" }}
other = {{ model = "propulsion-terminal", port = "a", backup_port = "b", address = 25 }}
third = {{ model = "propulsion-terminal", port = "a", address = 13 }}
tank = {{ model = "cold-gas-tank" }}
thruster = {{ model = "cold-gas-thruster", valve = "rt.valve1" }}
"""
CLEAR, MESSAGE_ERROR, BROADCAST_RECEIVED = 5 << 11, 0x400, 0x10
READ_STATE = command(5, 1, 1, 4)
# Each mode code: its transmit bit, whether it has a data word, and whether it may be broadcast.
MODES = dict.fromkeys((0, 2), (1, False, False)) | dict.fromkeys((1, 3, 4, 5, 6, 7, 8), (1, False, True))
MODES |= dict.fromkeys((16, 18, 19), (1, True, False)) | dict.fromkeys((17, 20, 21), (0, True, True))


def mode(code, terminal=5, transmits=None, subaddress=0):
    transmits = MODES.get(code, [1])[0] if transmits is None else transmits
    return [command(terminal, transmits, subaddress, code), *[7] * (code >= 16 and not transmits)]


@pytest.fixture
def bus(start):
    bench = start(BENCH.format("uart", ", baud = 1000000")).booted()
    return bench, Controller(bench.serial("a")), Controller(bench.serial("b"), BUS_B)


@pytest.mark.parametrize("is_fd", [False, True])
def test_both_buses_on_can(start, is_fd):
    bench = start(BENCH.format("can", ", data_bitrate = 4e6" * is_fd)).booted()
    Controller(bench.can("a"), 0, is_fd).loop_back(5)
    Controller(bench.can("b"), BUS_B, is_fd).loop_back(25)


@pytest.mark.parametrize("subaddress", [0, 31])
def test_every_mode_code_is_legal_in_just_the_forms_that_the_table_gives(bus, subaddress):
    _, a, _ = bus
    for code in range(32):
        for transmits in (0, 1):
            right_bit, has_data, may_broadcast = MODES.get(code, (None, False, False))
            is_legal = transmits == right_bit
            a.ask(READ_STATE)
            status, *data = a.ask(*mode(code, 5, transmits, subaddress))
            assert (status, len(data)) == (CLEAR | MESSAGE_ERROR * (not is_legal), is_legal and has_data and transmits)
            broadcast = mode(code, 31, transmits, subaddress)
            a.send(*broadcast)
            refusal = MESSAGE_ERROR * (not (is_legal and may_broadcast))
            assert a.ask(*mode(18)) == [CLEAR | BROADCAST_RECEIVED | refusal, broadcast[0]], code


def test_what_each_mode_code_does(bus):
    bench, a, b = bus
    a.ask(command(5, 1, 9, 1))
    assert a.ask(*mode(2)) == a.ask(*mode(2)) == [CLEAR | MESSAGE_ERROR]
    assert a.ask(*mode(18)) == a.ask(*mode(18)) == [CLEAR | MESSAGE_ERROR, *mode(2)]
    assert a.ask(*mode(0)) == a.ask(*mode(1)) == a.ask(*mode(17)) == [CLEAR]
    assert (bench.get("rt.synchronizations"), bench.get("rt.sync_word")) == (2, 7)

    bench.json("set", "rt.service_request", "true")
    bench.json("set", "rt.vector", "77")
    assert (a.ask(*mode(1)), a.ask(*mode(16))) == ([CLEAR | 0x100], [CLEAR, 77])

    bench.json("fault", "add", "rt", "self_test", "value=9")
    assert [a.ask(*mode(code)) for code in (3, 19)] == [[CLEAR | 1], [CLEAR | 1, 9]]
    assert [a.ask(*mode(code))[0] & 1 for code in (6, 1, 7, 6, 8, 1)] == [0, 0, 1, 0, 0, 1]
    bench.json("fault", "clear", "all")

    for off, on in [(mode(4), mode(5)), ([mode(20)[0], 1], [mode(21)[0], 1]), (mode(4), mode(8))]:
        a.ask(*off)
        b.send(READ_STATE)
        assert b.ask(*mode(1, 25)) == [25 << 11]
        a.ask(*on)
        assert b.ask(*mode(1)) == [CLEAR]


def test_messages_of_a_real_recording(bus):
    bench, a, _ = bus
    bench.json("set", "other.vector", 0x9007)
    assert a.ask(0xCC10) == [0xC800, 0x9007]
    assert a.ask(0xCC22) == [0xC800, 0, 0]
    assert a.ask(0x6BC1, 0x326C) == [0x6800]


def test_bad_messages_get_no_answer_and_latch_an_error(bus):
    _, a, _ = bus
    receive = command(5, 0, 30, 2)
    for words, flags, latched in [
        ([receive, 1], 0, True),
        ([receive, 1, 2, 3], 0, True),
        ([READ_STATE, 1], 0, True),
        ([receive, 1, 2], BAD_PARITY, True),
        ([READ_STATE], BAD_PARITY, False),
        ([receive, command(20, 1, 30, 2)], BETWEEN_TERMINALS, True),
    ]:
        a.send(*words, flags=flags)
        assert a.ask(*mode(2)) == [CLEAR | MESSAGE_ERROR * latched]
        assert a.ask(command(5, 1, 30, 2)) == [CLEAR, 0, 0]


def test_transfers_between_terminals_and_broadcasts(bus):
    _, a, b = bus
    a.send(command(31, 0, 30, 1), 42)
    assert [a.ask(command(terminal, 1, 30, 1))[1] for terminal in (5, 13, 25)] == [42] * 3
    a.ask(command(25, 0, 30, 2), 1, 2)
    b.send(command(5, 0, 30, 2), command(25, 1, 30, 2), flags=BETWEEN_TERMINALS)
    assert [b.receive()[1] for _ in range(2)] == [[25 << 11, 1, 2], [CLEAR]]
    a.send(command(31, 0, 30, 2), command(5, 1, 30, 2), flags=BETWEEN_TERMINALS)
    assert a.receive()[1] == [CLEAR, 1, 2]
    assert a.ask(*mode(2, 13)) == [13 << 11 | BROADCAST_RECEIVED]
    assert a.ask(command(13, 1, 30, 2)) == [13 << 11, 1, 2]


def test_data_that_never_came_are_not_taken_from_a_later_transfer(bus):
    _, a, b = bus
    b.send(command(5, 0, 30, 1), command(13, 1, 30, 1), flags=BETWEEN_TERMINALS)
    assert b.ask(*mode(2)) == [CLEAR | MESSAGE_ERROR]
    b.send(command(5, 0, 30, 1), command(13, 1, 30, 1), flags=BETWEEN_TERMINALS)
    b.ask(*mode(2, 25))
    a.send(command(25, 0, 30, 1), command(13, 1, 30, 1), flags=BETWEEN_TERMINALS)
    assert [a.receive()[1][0] >> 11 for _ in range(2)] == [13, 25]
    assert a.ask(*mode(2)) == [CLEAR | MESSAGE_ERROR]


def test_a_busy_terminal_keeps_its_service_request_and_takes_no_word(bus):
    bench, a, _ = bus
    bench.json("set", "rt.service_request", "1")
    bench.json("fault", "add", "rt", "busy")
    assert a.ask(*mode(16)) == a.ask(*mode(17)) == [CLEAR | 0x108]
    assert bench.get("rt.sync_word") == 0


def test_it_fires_only_when_armed_and_for_as_long_as_it_is_told(bus):
    bench, a, _ = bus
    fire = command(5, 0, 2, 2), 0, 37
    assert a.ask(*fire) == [CLEAR | MESSAGE_ERROR]
    assert a.ask(command(5, 0, 1, 1), 0xA55A) == a.ask(*fire) == [CLEAR]
    wait_until(lambda: a.ask(READ_STATE)[1] == 0x8000)
    assert bench.get("thruster.impulse") == pytest.approx(0.12345 * 0.037, rel=1e-4)
    a.ask(command(5, 0, 2, 2), 0, 60000)
    a.ask(command(5, 0, 1, 1), 0)
    _, state, high, low, pulses = a.ask(READ_STATE)
    assert (state, high << 16 | low, pulses, bench.get("thruster.open")) == (0, pytest.approx(1e5, abs=500), 2, False)


def test_faults_and_their_export_as_chapter_10(bus, tmp_path):
    bench, a, b = bus
    read, expected = command(5, 1, 30, 2), []
    for fault, flags, words, errors in [
        ("rt busy", 0, [CLEAR | 8], set()),
        ("rt message_error", 0, [CLEAR | MESSAGE_ERROR], set()),
        ("rt word_count", 0, [CLEAR, 0], {"me", "le"}),
        ("rt word_count value=2", 0, [CLEAR, 0, 0, 0, 0], {"me", "le"}),
        ("rt parity", BAD_PARITY, [CLEAR, 0, 0], {"me", "we"}),
        ("rt no_response", None, [], {"me", "timeout"}),
    ]:
        bench.json("fault", "add", *fault.split())
        a.send(read)
        assert flags is None or a.receive() == (FROM_TERMINAL | flags, words)
        assert a.ask(*mode(1, 25)) == [25 << 11]
        bench.json("fault", "clear", "all")
        expected += [([read, *words], errors), ([*mode(1, 25), 25 << 11], set())]
    bench.json("fault", "add", "a", "cut")
    a.send(read)
    transfer = [command(25, 0, 30, 2), read]
    b.send(*transfer, flags=BETWEEN_TERMINALS)
    expected.append(([*transfer, *b.receive()[1], *b.receive()[1]], {"bus"}))
    assert bench.stop() == 0

    assert flatbridge("export", bench.folder, "--to", "ch10", "-o", tmp_path / "bus.c10").returncode == 0
    packets = list(C10(str(tmp_path / "bus.c10")))
    assert [packet.data_type for packet in packets[:3]] == [0x01, 0x11, 0x19]
    # The time tag bits are the top two of the word after the header. pychapter10 looks for them elsewhere.
    assert (tmp_path / "bus.c10").read_bytes()[sum(it.packet_length for it in packets[:2]) + 27] >> 6 == 1
    messages = [message for packet in packets if packet.data_type == 0x19 for message in packet]
    bits = ["bus", "me", "fe", "timeout", "le", "se", "we"]
    found = [(list(memoryview(it.data).cast("H")), {bit for bit in bits if getattr(it, bit)}) for it in messages]
    assert found == expected


def test_dump_decodes_it_and_a_real_terminal_is_shadowed_and_disarmed(start):
    real, bench = pair(start, "can", "propulsion-terminal")
    controller = Controller(bench.can("bus"))
    controller.ask(command(5, 0, 1, 1), 0xA55A)
    with bench.stream("dump", "bus", "count=4") as dump:
        wait_until(lambda: controller.ask(READ_STATE) and dump.poll() is not None)
        text = dump.stdout.read()
    assert "TRANSMIT terminal=5 subaddress=1 count=4" in text
    assert "status=0x2800 armed=1" in text
    assert (report(bench)["frames"] > 1, departures(bench)) == (True, set())
    bench.json("swap", "u", "virtual")
    wait_until(lambda: not real.get("u.armed"))
    assert bench.get("u.armed")
