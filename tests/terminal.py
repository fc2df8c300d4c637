"""A terminal on the far end of a pseudo-terminal."""

import os
import select

import pyte
from harness import wait_until


class Terminal:
    """A screen, drawn by an independent terminal emulator."""

    def __init__(self, port, columns=80, rows=24):
        self.port, self.screen = port, pyte.Screen(columns, rows)
        self.screen.write_process_input = lambda answer: port.write(answer.encode())
        self.received = 0
        self.stream = pyte.ByteStream(self.screen)

    def lines(self):
        while select.select([self.port], [], [], 0)[0]:
            self.stream.feed(data := os.read(self.port.fileno(), 4096))
            self.received += len(data)
        return [line.rstrip() for line in self.screen.display if line.strip()]

    def type(self, keys, *last_lines):
        self.port.write(keys)
        wait_until(lambda: self.lines()[-len(last_lines) :] == list(last_lines))

    def row(self, *words):
        """Waits for a row that has all of these words."""
        return wait_until(lambda: next((line for line in self.lines() if set(words) <= set(line.split())), None))
