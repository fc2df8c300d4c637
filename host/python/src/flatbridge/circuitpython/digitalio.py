"""CircuitPython's `digitalio`."""

from enum import Enum

from ._pins import Pin
from ._session import Deinitable
from ._timeline import CALL_TIME


class Direction(Enum):
    INPUT = "input"
    OUTPUT = "output"


class DriveMode(Enum):
    PUSH_PULL = "push-pull"
    OPEN_DRAIN = "open-drain"


class Pull(Enum):
    UP = "up"
    DOWN = "down"


class DigitalInOut(Deinitable):
    def __init__(self, pin: Pin) -> None:
        super().__init__(pin)
        self._pin, self._direction, self._drive_mode, self._value = pin, Direction.INPUT, DriveMode.PUSH_PULL, False
        self._pull: Pull | None = None

    def deinit(self) -> None:
        was_in_use = self._owning is not None
        super().deinit()
        if was_in_use:
            self._pin.drive(None)

    def switch_to_output(self, value: bool = False, drive_mode: DriveMode = DriveMode.PUSH_PULL) -> None:
        self._session.timeline.spend(CALL_TIME)
        self._pin.drive(None if value and drive_mode == DriveMode.OPEN_DRAIN else bool(value))
        self._direction, self._drive_mode, self._value, self._pull = Direction.OUTPUT, drive_mode, bool(value), None

    def switch_to_input(self, pull: Pull | None = None) -> None:
        self._session.timeline.spend(CALL_TIME)
        self._pin.drive(None)
        self._direction, self._pull = Direction.INPUT, pull

    @property
    def direction(self) -> Direction:
        return self._direction

    @direction.setter
    def direction(self, direction: Direction) -> None:
        if direction == Direction.OUTPUT:
            self.switch_to_output()
        elif direction == Direction.INPUT:
            self.switch_to_input()
        else:
            raise ValueError("Invalid direction")

    @property
    def value(self) -> bool:
        self._session.timeline.spend(CALL_TIME)
        if self._direction == Direction.OUTPUT and not (self._value and self._drive_mode == DriveMode.OPEN_DRAIN):
            return self._value
        level = self._pin.sense()
        return (self._pull == Pull.UP or self._direction == Direction.OUTPUT) if level is None else level

    @value.setter
    def value(self, value: bool) -> None:
        if self._direction != Direction.OUTPUT:
            raise AttributeError("Cannot set value when direction is input.")
        self.switch_to_output(value, self._drive_mode)

    @property
    def drive_mode(self) -> DriveMode:
        if self._direction != Direction.OUTPUT:
            raise AttributeError("Drive mode not used when direction is input.")
        return self._drive_mode

    @drive_mode.setter
    def drive_mode(self, drive_mode: DriveMode) -> None:
        if self.drive_mode != drive_mode:
            self.switch_to_output(self._value, drive_mode)

    @property
    def pull(self) -> Pull | None:
        if self._direction != Direction.INPUT:
            raise AttributeError("Pull not used when direction is output.")
        return self._pull

    @pull.setter
    def pull(self, pull: Pull | None) -> None:
        if self.pull != pull:
            self.switch_to_input(pull)
