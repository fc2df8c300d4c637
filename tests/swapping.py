"""What the tests of swapping share, on the desk and in the lab."""

import concurrent.futures
import itertools
import json
import threading

from harness import TIMEOUT, wait_until


def assert_one_reply_each(bench, unit, ask, swaps=1000):
    """Polls with `ask(tag)` without a pause while another thread swaps the unit, and returns how often.

    A lost or doubled reply puts the tags out of step.
    """
    answered = threading.Event()

    def swap_to_and_fro():
        with bench.socket("control.sock").makefile("rw") as control:
            for mode in ["virtual", "real"] * (swaps // 2):
                # Waits for two replies, so that each responder serves a whole request between swaps.
                for _ in range(2):
                    answered.clear()
                    assert answered.wait(TIMEOUT)
                print("swap", unit, mode, file=control, flush=True)
                result, _ = json.loads(control.readline())["data"], control.readline()
                assert result["from"] != result["mode"] == mode

    with concurrent.futures.ThreadPoolExecutor() as pool:
        swapper = pool.submit(swap_to_and_fro)
        for count in itertools.count(1):
            ask(b"%d" % count)
            answered.set()
            if swapper.done():
                break
        swapper.result()
    ask(b"last")
    assert bench.json("units")[unit]["conflicts"] == 0
    return count + 1


def pair(start, kind, model, lines="", real_lines="", model_lines=""):
    """The real unit's bench, and the one that shadows it."""
    unit = f'[ports.bus]\nkind = "{kind}"\n[units.u]\nmodel = "{model}"\nport = "bus"\n{lines}\n'
    real = start(unit + real_lines).booted()
    role = 'role = "controller"' * (kind == "i2c")
    port = f'[ports.real]\nkind = "{kind}"\n{role}\ndevice = "{real.path("bus")}"\n'
    shadowed = 'real_port = "real"\nreal_timeout = "20 s"\ntolerance.latency = "20 s"\nmode = "shadow"'
    bench = start(f"{port}{unit}{model_lines}\n{shadowed}")
    bench.let_pass(0.6)
    return real, bench


def report(bench):
    return json.loads(wait_until(lambda: bench.ctl("--json", "shadow", "report", "u").stdout))


def departures(bench):
    return set(report(bench)["departures"])
