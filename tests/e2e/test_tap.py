"""The tap, between a client and a second flatbridge."""

import can
from harness import TIMEOUT, wait_until
from recordings import assert_replays, messages
from wire import PING, PING_REPLY, WHEEL, can_message, exchange


def tapped(start, kind, device=""):
    ports = f'ports.bus.kind = "{kind}"\n[ports.real]\nkind = "{kind}"\n{device}\n'
    return start(ports + '[units.u]\nmodel = "tap"\nport = "bus"\nreal_port = "real"').booted()


def test_a_uart_passes_both_ways_is_recorded_and_takes_faults(start):
    real = start(WHEEL).booted()
    bench = tapped(start, "uart", f'device = "{real.path("wheels")}"')
    port = bench.serial("bus")
    assert exchange(port, PING) == PING_REPLY
    bench.json("fault add u drop")
    port.write(PING)
    wait_until(lambda: bench.counters("real")["bytes_in"] == 2 * len(PING_REPLY))
    assert bench.json("fault list")[0]["fired"] > 0
    bench.json("fault clear all")
    assert exchange(port, PING) == PING_REPLY
    assert (bench.json("status")["heap_calls"], bench.stop()) == (0, 0)
    traffic = [message for _, _, message in messages(bench.folder, "/traffic/bus")]
    heard = {
        way: bytes.fromhex("".join(it["bytes"] for it in traffic if it["direction"] == way)) for way in ["in", "out"]
    }
    assert heard == {"in": PING * 3, "out": PING_REPLY * 2}
    assert_replays(bench.folder)


def test_every_kind_of_can_frame_passes_both_ways(start):
    bench = tapped(start, "can")
    flight, unit = bench.can("bus"), bench.can("real")
    wait_until(lambda: all(port["state"] == "open" for port in bench.json("ports").values()))
    remote = can.Message(arbitration_id=0x77F, is_extended_id=False, is_remote_frame=True, dlc=3)
    for frame in [can_message("000#"), can_message("1ABCDEF0#0102030405060708"), remote]:
        for sender, receiver in [(flight, unit), (unit, flight)]:
            sender.send(frame)
            assert receiver.recv(TIMEOUT).equals(
                frame, timestamp_delta=None, check_channel=False, check_direction=False
            )
