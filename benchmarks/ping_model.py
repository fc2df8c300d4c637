from flatbridge.model import Model, request


class Ping(Model):
    """Answers the benchmarks' ping with the built-in wheel's bytes."""

    device = {"byte_order": "little"}
    frame = {"kind": "slip", "checksum": "crc-16/mcrf4xx"}

    @request("20 11 80", reply=["11 20 A0", "name: text"])
    def ping(self) -> str:
        return "Sinclair Interplanetary Bootloader 1.0.159 RW4-12 Reaction Wheel"
