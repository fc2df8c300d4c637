"""NASA's 42 as the plant, through a blocking TXRX socket on which 42 is the server."""

import argparse
import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from . import host
from .errors import FlatbridgeError
from .mirror import Frame, split_address

LONGEST_FRAME = 1 << 20
PATIENCE = 30


@dataclass(frozen=True)
class Dialect:
    terminator: bytes
    ack: bytes
    vector: str
    actuators: str | None
    """What goes before an actuator's name, if 42 takes commands at all."""


DIALECTS = {
    # It reads five bytes of an acknowledgement, and would take the fifth from the next frame.
    "legacy": Dialect(b"[EOF]\n\n", b"Ack\n\0", "{}", "AC."),
    "upstream": Dialect(b"[ENDMSG]\n", b"Ack\0", "[{}]", None),
    "nos3": Dialect(b"[ENDMSG]\n", b"Ack\0", "[{}]", ""),
}


@dataclass(frozen=True)
class Actuators:
    """The bench's signal for each of 42's actuators, in 42's order. 42 may crash if it has fewer."""

    wheels: Sequence[str] = ("plant.wheel_momentum.x", "plant.wheel_momentum.y", "plant.wheel_momentum.z")
    torquers: Sequence[str] = ()
    thrusters: Sequence[tuple[str, float]] = ()
    """A running total of impulse, and the full thrust that 42 has for that thruster."""


@dataclass(frozen=True)
class State:
    """One of 42's frames."""

    utc: float
    values: dict[str, list[float]]

    @classmethod
    def parse(cls, text: str) -> "State":
        try:
            title, *lines = text.splitlines()
            minute, _, seconds = title.rpartition(":")
            utc = datetime.strptime(minute, "TIME %Y-%j-%H:%M").replace(tzinfo=UTC).timestamp() + float(seconds)
            pairs = (line.split("=", 1) for line in lines if "=" in line)
            return cls(utc, {name.strip(): list(map(float, value.strip(" []").split())) for name, value in pairs})
        except ValueError as error:
            raise FlatbridgeError(f"cannot read 42's frame: {error}") from error

    def __getitem__(self, name: str) -> list[float]:
        if name not in self.values:
            raise FlatbridgeError(f"42 does not send {name}; check the dialect, and the prefixes in Inp_IPC.txt")
        return self.values[name]

    def truth(self, spacecraft: int = 0, orbit: int = 0) -> dict[str, float]:
        craft, centre = f"SC[{spacecraft}].", f"Orb[{orbit}]."
        truth = {"plant.utc": self.utc} | host.named("plant.rate", self[craft + "B[0].wn"])
        truth |= host.named("plant.attitude", self[craft + "B[0].qn"], "xyzw")
        for signal, name in [("sun", "svb"), ("field", "bvb")]:
            if craft + name in self.values:
                truth |= host.named(f"plant.{signal}", self[craft + name])
        for signal, name in [("position", "Pos"), ("velocity", "Vel")]:
            if f"{centre}{name}N" in self.values:
                parts = zip(self[f"{centre}{name}N"], self[f"{craft}{name}R"], strict=True)
                truth |= host.named(f"plant.{signal}", map(sum, parts))
        return truth


class Nasa42:
    """Paces 42 by holding back our frame: it takes one step for each."""

    def __init__(
        self,
        first: Frame,
        address: str,
        dialect: Dialect,
        actuators: Actuators | None = None,
        spacecraft: int = 0,
        orbit: int = 0,
    ) -> None:
        self._dialect, self._actuators = dialect, actuators or Actuators()
        self._spacecraft, self._orbit = spacecraft, orbit
        if dialect.actuators is None and (self._actuators.torquers or self._actuators.thrusters):
            raise FlatbridgeError("upstream 42 takes no torquer or thruster commands; use the legacy or nos3 dialect")
        try:
            self._socket = socket.create_connection(split_address(address), PATIENCE)
        except OSError as error:
            raise FlatbridgeError(f"cannot reach 42 at {address}: {error}; start it anew for each run") from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._received = b""
        self._state = self._read_state()
        self._lead = self._state.utc - first.time
        # Only two frames show how long 42's step is, so the first is taken with no commands.
        start = self._state.utc
        self._exchange([])
        self._step = round(self._state.utc - start, 6)
        if self._step <= 0:
            raise FlatbridgeError("42's clock does not advance; run it in FAST mode")
        self._impulses = [first[signal] for signal, _ in self._actuators.thrusters]
        self._stored = first.optional_vector("plant.wheel_momentum")

    def step(self, frame: Frame) -> dict[str, float]:
        for remaining in range(int((frame.time + self._lead - self._state.utc) / self._step + 0.01), 0, -1):
            is_commanded = self._dialect.actuators is not None
            self._exchange(self._commands(frame, remaining * self._step) if is_commanded else self._overwrites(frame))
        return self._state.truth(self._spacecraft, self._orbit)

    def close(self) -> None:
        self._socket.close()

    def _commands(self, frame: Frame, seconds: float) -> Iterable[str]:
        """Each torque aims at the bench's total from 42's own, which makes up for any command that 42 overwrote."""
        craft = f"SC[{self._spacecraft}]."
        prefix = f"{craft}{self._dialect.actuators}"
        for index, signal in enumerate(self._actuators.wheels):
            # In the legacy dialect the momentum under `AC` is a step old, and a loop closed on that swings.
            torque = (frame[signal] - self._state[f"{craft}Whl[{index}].H"][0]) / seconds
            yield f"{prefix}Whl[{index}].Tcmd = {torque:.12e}"
        for index, signal in enumerate(self._actuators.torquers):
            yield f"{prefix}MTB[{index}].Mcmd = {frame[signal]:.12e}"
        for index, (signal, full) in enumerate(self._actuators.thrusters):
            level = min(max((frame[signal] - self._impulses[index]) / (seconds * full), 0), 1)
            self._impulses[index] += level * full * self._step
            yield f"{prefix}Thr[{index}].ThrustLevelCmd = {level:.12e}"

    def _overwrites(self, frame: Frame) -> Iterable[str]:
        """Writing a wheel's momentum puts no torque on the body, so the body's rate is written too."""
        prefix, stored = f"SC[{self._spacecraft}].", frame.vector("plant.wheel_momentum")
        reaction = _solve(host.inertia_of(frame), [old - new for old, new in zip(self._stored, stored, strict=True)])
        self._stored = stored
        for index, signal in enumerate(self._actuators.wheels):
            yield f"{prefix}Whl[{index}].H = {frame[signal]:.12e}"
        rate = " ".join(f"{a + b:.12e}" for a, b in zip(self._state[prefix + "B[0].wn"], reaction, strict=True))
        yield from (f"{prefix}{name} = {self._dialect.vector.format(rate)}" for name in ["wn", "B[0].wn"])

    def _exchange(self, lines: Iterable[str]) -> None:
        # 42 takes a frame in one read, so it goes in one write.
        self._send("".join(line + "\n" for line in lines).encode() + self._dialect.terminator)
        self._state = self._read_state()

    def _read_state(self) -> State:
        while self._dialect.terminator not in self._received:
            if any(other.terminator in self._received for other in DIALECTS.values()):
                raise FlatbridgeError("42 ends its frames as another dialect does; choose that one")
            try:
                data = self._socket.recv(65536)
            except OSError as error:
                raise FlatbridgeError(f"42 does not answer: {error}; is its socket TXRX and blocking?") from error
            if not data or len(self._received) > LONGEST_FRAME:
                raise FlatbridgeError("42 has stopped")
            self._received += data
        text, _, self._received = self._received.partition(self._dialect.terminator)
        self._send(self._dialect.ack)
        # Its acknowledgement of our last frame comes first.
        return State.parse(text[max(text.find(b"TIME"), 0) :].decode(errors="replace"))

    def _send(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError as error:
            raise FlatbridgeError(f"42 has stopped: {error}") from error


def _solve(matrix: list[list[float]], vector: list[float]) -> list[float]:
    """Cramer's rule, for a symmetric 3 x 3 matrix."""

    def determinant(rows: list[list[float]]) -> float:
        a, b, c = rows
        return sum(a[i] * (b[i - 2] * c[i - 1] - b[i - 1] * c[i - 2]) for i in range(3))

    return [determinant([*matrix[:i], vector, *matrix[i + 1 :]]) / determinant(matrix) for i in range(3)]


def _thruster(text: str) -> tuple[str, float]:
    signal, _, full = text.rpartition(":")
    if not signal or not float(full) > 0:
        raise argparse.ArgumentTypeError("write it like jet.impulse:0.12")
    return signal, float(full)


def _main() -> None:
    parser = host.arguments(__doc__)
    parser.add_argument("--dialect", choices=DIALECTS, required=True)
    parser.add_argument("--connect", default="127.0.0.1:10001", metavar="ADDRESS", help="42's; default: %(default)s")
    parser.add_argument("--spacecraft", type=int, default=0, metavar="N", help="the index of SC")
    parser.add_argument("--orbit", type=int, default=0, metavar="N", help="the index of its Orb")
    parser.add_argument("--wheels", nargs="*", default=Actuators.wheels, metavar="SIGNAL", help="momentum of each")
    parser.add_argument("--torquers", nargs="*", default=[], metavar="SIGNAL", help="dipole of each")
    parser.add_argument("--thrusters", nargs="*", default=[], type=_thruster, metavar="SIGNAL:NEWTONS")
    given = parser.parse_args()
    actuators, dialect = Actuators(given.wheels, given.torquers, given.thrusters), DIALECTS[given.dialect]
    host.main(given, lambda first: Nasa42(first, given.connect, dialect, actuators, given.spacecraft, given.orbit))


if __name__ == "__main__":
    _main()
