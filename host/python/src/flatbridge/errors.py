"""What this package raises."""


class FlatbridgeError(Exception):
    """The base of every error that this package raises."""


class BenchStoppedError(FlatbridgeError):
    """The bench is not running, or has hung up."""


class CommandError(FlatbridgeError):
    """The bench refused a command."""

    def __init__(self, message: str, is_usage: bool) -> None:
        super().__init__(message)
        self.is_usage = is_usage


class CheckError(CommandError, AssertionError):
    """An `expect`, `always` or `never` has failed, or the timing budget was missed."""


class BusError(FlatbridgeError):
    """An SPI or I2C transfer has failed, and the bus has been released."""


class NoAnswerError(BusError):
    """No unit answers at that address."""


class NackError(BusError):
    """A byte that was written on I2C was not acknowledged."""


class BusStuckError(BusError):
    """A unit holds SDA low."""


class BusTimeoutError(BusError):
    """A unit stretched the I2C clock for longer than the port's `timeout`."""
