"""Clients for a running flatbridge bench. docs/python.md is the guide.

The adapters are modules of their own, since each needs its simulator: `flatbridge.basilisk`, `flatbridge.fmi`,
`flatbridge.mujoco` and `flatbridge.nasa42`. So is `flatbridge.circuitpython`, which runs such flight software.
"""

from .bench import Bench
from .clock import Clock
from .control import Control, wait_for_bench
from .errors import (
    BenchStoppedError,
    BusError,
    BusStuckError,
    BusTimeoutError,
    CheckError,
    CommandError,
    FlatbridgeError,
    NackError,
    NoAnswerError,
)
from .host import Simulator, serve
from .mirror import Frame, Link, Mirror
from .ports import Edge, Gpio, I2c, Spi
from .radio import Radio

__all__ = [
    "Bench",
    "BenchStoppedError",
    "BusError",
    "BusStuckError",
    "BusTimeoutError",
    "CheckError",
    "Clock",
    "CommandError",
    "Control",
    "Edge",
    "FlatbridgeError",
    "Frame",
    "Gpio",
    "I2c",
    "Link",
    "Mirror",
    "NackError",
    "NoAnswerError",
    "Radio",
    "Simulator",
    "Spi",
    "serve",
    "wait_for_bench",
]
