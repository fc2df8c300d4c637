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


class NoAnswerError(FlatbridgeError):
    """No unit answers at that address."""
