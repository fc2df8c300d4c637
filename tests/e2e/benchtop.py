"""A bench and its real unit, both in lockstep, with the test as the wire between them."""

import struct

from wire import INIT, nsp

from flatbridge import Clock

SPEED, TORQUE, IDLE = 0x03, 0x12, 0x00
READINGS = [nsp(0x87, bytes([file])) for file in (0x15, 0x16, 0x1F)]


class Benchtop:
    def __init__(self, start, model, real_lines="", lines="", mode="shadow"):
        unit = f'[bench]\ntick = 200\n[ports.bus]\nkind = "uart"\n[units.u]\nmodel = "{model}"\nport = "bus"\n'
        wiring = f'real_port = "real"\nmode = "{mode}"\non_release = "none"\n[ports.real]\nkind = "uart"\n'
        self.real = start(unit.replace("200", "200\nseed = 77") + real_lines, "--lockstep=flight", "--speed=max")
        self.bench = start(f"{unit}{lines}\n{wiring}", "--lockstep=flight", "--speed=max")
        self.clocks = [Clock(self.bench.folder), Clock(self.real.folder)]
        self.flight, self.near, self.far = self.bench.serial("bus"), self.bench.serial("real"), self.real.serial("bus")
        self.sleep(0.5)

    def sleep(self, seconds):
        for clock in self.clocks:
            clock.sleep(seconds)

    def ask(self, request):
        self.flight.write(request)
        for source, sink in [(self.near, self.far), (self.far, self.near)]:
            self.sleep(0)
            sink.write(source.read_all())
        self.sleep(0)
        return self.flight.read_all()

    def exercise_wheel(self, steps=((TORQUE, 0.002), (IDLE, 0), (SPEED, 20), (SPEED, -150), (IDLE, 0))):
        self.ask(INIT)
        self.sleep(0.2)
        for mode, setpoint in steps:
            self.ask(nsp(0x88, struct.pack("<BBf", 0, mode, setpoint)))
            for _ in range(20):
                self.sleep(0.2)
                assert all(self.ask(request) for request in READINGS)

    def finish(self):
        """Returns the bench's run folder."""
        for clock, bench in zip(self.clocks, [self.bench, self.real], strict=True):
            assert bench.json("status")["heap_calls"] == 0
            clock.close()
            assert bench.process.wait() == 0, bench.errors()
        return self.bench.folder
