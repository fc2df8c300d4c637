"""Space packets, as PyPI's space-packet-parser reads them through the dictionary."""

import io

import pytest
import space_packet_parser
from harness import POWERED_CUBESAT, ROOT, flatbridge
from hosts import udp_socket
from lxml import etree
from space_packet_parser.xtce.validation import validate_xtce

pytestmark = pytest.mark.quick

TOKEN = "0123456789abcdef-token"


class Station:
    def __init__(self, start, closing, text, settings=""):
        (self.socket, peer), (spare, uplink) = udp_socket(), udp_socket()
        self.uplink = spare.getsockname()
        closing(self.socket)
        spare.close()
        self.bench = start(f'{text}\n[ground]\npeer = "{peer}"\nrate = "5 Hz"\n{settings.format(uplink)}', "--paused")
        self.xtce = self.bench.folder / "dictionary.xml"
        self.xtce.write_text(flatbridge("xtce", self.bench.file).stdout)
        self.definition = space_packet_parser.load_xtce(self.xtce)

    def packets(self):
        while True:
            datagram = self.socket.recv(2000)
            (framed,) = space_packet_parser.ccsds_generator(io.BytesIO(datagram))
            assert len(framed) == len(datagram) <= 1472
            yield self.definition.parse_bytes(datagram)

    def command(self, sequence, *arguments, cut=0):
        """Builds the packet from the dictionary, as a ground system would."""
        tree = etree.parse(self.xtce)
        header = (int(kind.get("initialValue")) for kind in tree.iterfind(".//{*}IntegerArgumentType"))
        packet = bytearray(b"".join(word.to_bytes(2) for word in header))
        for kind, text in zip(tree.iterfind(".//{*}StringArgumentType"), arguments, strict=True):
            packet += text.encode().ljust(int(kind.findtext(".//{*}FixedValue")) // 8, b"\0")
        packet[3] = sequence
        self.socket.sendto(packet[: len(packet) - cut], self.uplink)
        answer = next(packet for packet in self.packets() if packet["packet_kind"] == 0)
        assert answer["command_sequence_count"] == sequence
        return answer["command_outcome"], answer["command_reply"]


@pytest.mark.filterwarnings("error")
def test_every_signal_of_the_full_bench_arrives_with_its_value(start, closing):
    station = Station(start, closing, (ROOT / "config/full.toml").read_text())
    station.bench.json("wait", "3")
    expected = {name.replace(".", "_"): value for name, value in station.bench.json("get", "*").items()}
    heard, counts = {}, []
    for packet in station.packets():
        counts.append(packet["ccsds_sequence_count"])
        heard |= packet if packet["bench_time"] == 3 else {}
        if expected.keys() <= heard.keys():
            break
    assert {name: heard[name] for name in expected} == expected
    assert (heard["ccsds_apid"], counts[:5]) == (2000, [0, 1, 2, 3, 4])


def test_commands_need_the_token_and_their_outcome_comes_back(start, closing, tmp_path):
    (tmp_path / "token").write_text(TOKEN + "\r\n")
    settings = 'commands = "{}"\ntoken_file = "../token"\napid = 77\nsignals = ["plant.rate"]'
    station = Station(start, closing, POWERED_CUBESAT, settings)
    assert validate_xtce(station.xtce, print_results=False).valid
    for noise in [b"", b"\x10", bytes.fromhex("18 01 C0 00 00 06 2F 11 01 00 00 16 1D")]:
        station.socket.sendto(noise, station.uplink)
    assert station.command(1, TOKEN, "set plant.rate.x 2") == ("done", "plant.rate.x = 2 rad/s")
    assert station.command(2, TOKEN[:-1], "set plant.rate.x 3") == ("denied", "its token is wrong")
    assert station.command(3, TOKEN, "set plant.rate.x 4", cut=1)[0] == "malformed"
    assert station.command(4, TOKEN, "swap nothing off")[0] == "failed"
    assert station.command(5, TOKEN, "watch *")[0] == station.command(6, TOKEN, "nonsense")[0] == "malformed"
    assert next(station.packets())["plant_rate_x"] == 2


def test_commands_are_off_unless_asked_for_and_never_open_to_all(start, closing, tmp_path):
    station = Station(start, closing, POWERED_CUBESAT)
    assert "MetaCommand" not in station.xtce.read_text()
    (tmp_path / "bench.toml").write_text(station.bench.file.read_text() + 'commands = "0.0.0.0:10025"')
    assert "need a token" in flatbridge("check", tmp_path).stderr
