"""What a pin of `board` is wired to."""

from collections.abc import Callable
from functools import cache

from ..ports import MOST_BYTES, Gpio, I2c, Spi


class Pin:
    """A pin that leads nowhere, or to a bus that only `busio` can drive."""

    def __init__(self, name: str, port: str = "", role: str = "") -> None:
        self.name, self.port, self.role = name, port, role

    def __repr__(self) -> str:
        return f"board.{self.name}"

    def drive(self, level: bool | None) -> None:
        """None lets go of it."""
        if self.role and level is not None:
            raise NotImplementedError(f"{self} is a pin of a bus, which the bench takes only through busio")

    def sense(self) -> bool | None:
        """The level at which something else holds it, if anything does."""
        return None


class BenchInput(Pin):
    def __init__(self, name: str, connect: Callable[[], Gpio]) -> None:
        super().__init__(name)
        self._line, self._level = cache(connect), "z"

    def drive(self, level: bool | None) -> None:
        if (wanted := "z" if level is None else str(level)) != self._level:
            self._level = wanted
            self._line().drive(level, wait=True)


class BenchOutput(Pin):
    def __init__(self, name: str, connect: Callable[[], Gpio]) -> None:
        super().__init__(name)
        self._line = cache(connect)

    def drive(self, level: bool | None) -> None:
        if level is not None:
            raise ValueError(f'the bench drives {self}; to drive it from here, give its port direction = "in"')

    def sense(self) -> bool | None:
        return self._line().level()


class I2cClock(Pin):
    """SCL, which a program pulses by hand to free a stuck bus."""

    def __init__(self, name: str, port: str, bus: Callable[[], I2c]) -> None:
        super().__init__(name, port, "SCL")
        self._bus, self._is_low = bus, False

    def drive(self, level: bool | None) -> None:
        was_low, self._is_low = self._is_low, level is False
        if was_low and not self._is_low:
            self._bus().recover(1)

    def sense(self) -> bool | None:
        return not self._is_low


class I2cData(Pin):
    """SDA. Driving it by hand can only make a start or a stop, and neither changes an idle or a stuck bus."""

    def __init__(self, name: str, port: str, bus: Callable[[], I2c]) -> None:
        super().__init__(name, port, "SDA")
        self._bus = bus

    def drive(self, level: bool | None) -> None:
        pass

    def sense(self) -> bool | None:
        return self._bus().recover(0)


class SpiWires:
    """An SPI port, with the chip selects that are low."""

    def __init__(self, connect: Callable[[], Spi]) -> None:
        self._bus = cache(connect)
        self._selected: list[ChipSelect] = []

    def select(self, pin: "ChipSelect", is_low: bool) -> None:
        if is_low == (pin in self._selected):
            return
        self._selected = [other for other in self._selected if other is not pin] + [pin] * is_low
        if self._selected:
            self._bus().transfer(b"", self._selected[-1].number, hold=True)
        else:
            self._bus().release()

    def transfer(self, data: bytes) -> bytes:
        if not self._selected:
            return b"\xff" * len(data)
        if len(self._selected) > 1:
            raise RuntimeError(f"{self._selected} are all low, and the bench takes one chip select at a time")
        pieces = (data[start : start + MOST_BYTES] for start in range(0, len(data), MOST_BYTES))
        return b"".join(self._bus().transfer(piece, self._selected[0].number, hold=True) for piece in pieces)


class ChipSelect(Pin):
    def __init__(self, name: str, wires: SpiWires, number: int) -> None:
        super().__init__(name)
        self._wires, self.number = wires, number

    def drive(self, level: bool | None) -> None:
        self._wires.select(self, level is False)
