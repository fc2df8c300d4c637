"""The flight computer's end of the lab's wires."""

import subprocess
from pathlib import Path

from harness import TIMEOUT

# Emulation is far too slow for 1 kHz.
LAB = '[bench]\nboard = "lab"\ntick = "64 Hz"\n'


def sh(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT).stdout


class Line:
    """A line of gpio-sim, from outside."""

    def __init__(self, number):
        self.folder = next(Path("/sys/devices/platform").glob(f"gpio-sim.0/gpiochip*/sim_gpio{number}"))

    def pull(self, level):
        (self.folder / "pull").write_text("pull-up" if level else "pull-down")

    def level(self):
        return int((self.folder / "value").read_text())


def line(name, connector, direction, **settings):
    """A [ports.NAME] table. Values are TOML."""
    rest = "".join(f"{key} = {value}\n" for key, value in settings.items())
    return f'[ports.{name}]\nkind = "gpio"\nconnector = "gpio_{connector}"\ndirection = "{direction}"\n{rest}'
