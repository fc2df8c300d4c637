"""Clients for a running flatbridge bench. docs/python.md is the guide.

The adapters are modules of their own, since each needs its simulator: `flatbridge.basilisk`, `flatbridge.fmi` and
`flatbridge.nasa42`.
"""

from .clock import Clock
from .control import Control
from .errors import BenchStoppedError, CommandError, FlatbridgeError, NoAnswerError
from .host import Simulator, serve
from .mirror import Frame, Link, Mirror
from .ports import Edge, Gpio, I2c, Spi

__all__ = [
    "BenchStoppedError",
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
    "NoAnswerError",
    "Simulator",
    "Spi",
    "serve",
]
