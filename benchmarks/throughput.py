"""What goes as fast as it can: the engine, the plant, and large benches."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import rig
from Basilisk.simulation import GravityGradientEffector, reactionWheelStateEffector, spacecraft
from Basilisk.utilities import SimulationBaseClass, simIncludeGravBody, simIncludeRW
from rows import Row, compare, judge

RELAYS = 100
AXES = [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
RATE, INERTIA, WHEEL_SPEED, RADIUS = [0.01, -0.02, 0.015], [0.05, 0.04, 0.02], 20.0, 6878137.0


def engine(rounds: int) -> Iterator[Row]:
    def ours(steps: int = 500_000) -> float:
        units = [f'units.r{number}.model = "relay"' for number in range(RELAYS)]
        units += [f'units.r{number}.from = "r{number - 1}.value"' for number in range(1, RELAYS)]
        return RELAYS * steps / rig.time_at_full_speed("\n".join(units), steps / 1000, rig.RELAY)

    def nexosim(threads: int, steps: int = 30_000) -> float:
        return RELAYS * steps / float(rig.output(rig.PEERS, "nexosim-relay", RELAYS, steps, threads))

    peers: dict[str, Callable[[], float]] = {
        f"NeXosim, {threads} thread{'s' * (threads > 1)}": partial(nexosim, threads)
        for threads in range(1, len(rig.CORES) + 1)
    }
    rates = rig.alternate(rounds, {"ours": ours, **peers})
    best = max(peers, key=lambda name: median(rates[name]))
    yield compare("events a second", rates["ours"], best, rates[best], lambda rate: f"{rate / 1e6:.1f} M", at_least=5)


def wheels(axes: list[list[float]]) -> str:
    """A hundred to a port."""
    lines = ["[ports]", *(f'p{port}.kind = "uart"' for port in range(10)), "[units]"]
    for number, axis in enumerate(axes):
        place = f'port = "p{number // 100}", address = {0x20 + number % 100}'
        frictionless = "dry_friction = 0, viscous_friction = 0"
        lines += [
            f'w{number} = {{ model = "nsp-wheel", {place}, axis = {axis}, speed = {WHEEL_SPEED}, {frictionless} }}'
        ]
    return "\n".join(lines)


def own_speed(seconds: int = 10_000) -> float:
    plant = f'[bench]\ntick = "100 Hz"\n[plant]\ninertia = {INERTIA}\nrate = {RATE}\naltitude = "500 km"\n'
    return seconds / rig.time_at_full_speed(plant + wheels(AXES), seconds)


def basilisk_speed(seconds: int = 600) -> float:
    simulation, craft = SimulationBaseClass.SimBaseClass(), spacecraft.Spacecraft()
    simulation.CreateNewProcess("plant").addTask(simulation.CreateNewTask("step", 10_000_000))
    craft.hub.mHub, craft.hub.omega_BN_BInit = 4.0, RATE
    craft.hub.IHubPntBc_B = [[moment * part for part in axis] for moment, axis in zip(INERTIA, AXES, strict=True)]

    gravity, gradient = simIncludeGravBody.gravBodyFactory(), GravityGradientEffector.GravityGradientEffector()
    earth = gravity.createEarth()
    earth.isCentralBody = True
    gravity.addBodiesTo(craft)
    gradient.addPlanetName(earth.planetName)
    craft.addDynamicEffector(gradient)
    craft.hub.r_CN_NInit, craft.hub.v_CN_NInit = [RADIUS, 0.0, 0.0], [0.0, math.sqrt(earth.mu / RADIUS), 0.0]

    factory, rotors = simIncludeRW.rwFactory(), reactionWheelStateEffector.ReactionWheelStateEffector()
    for axis in AXES:
        factory.create("custom", axis, Js=5e-5, useMaxTorque=False).Omega = WHEEL_SPEED
    factory.addToSpacecraft("wheels", rotors, craft)

    for model in (rotors, gradient, craft):
        simulation.AddModelToTask("step", model)
    simulation.InitializeSimulation()
    simulation.ConfigureStopTime(seconds * 10**9)
    began = time.perf_counter()
    simulation.ExecuteSimulation()
    return seconds / (time.perf_counter() - began)


def plant(rounds: int) -> Iterator[Row]:
    speeds = rig.alternate(rounds, {"ours": own_speed, "Basilisk": basilisk_speed})
    measure = "simulated seconds a second"
    yield compare(measure, speeds["ours"], "Basilisk", speeds["Basilisk"], lambda speed: f"{speed:,.0f}", at_least=10)


def proves(rounds: int, seconds: int = 3000) -> Iterator[Row]:
    text = (Path(__file__).parents[1] / "config/proves.toml").read_text()
    speeds = [seconds / rig.time_at_full_speed(text, seconds) for _ in range(rounds)]
    speed, spread = median(speeds), f"{min(speeds):,.0f} to {max(speeds):,.0f}"
    yield Row("the PROVES bench, times real time", f"{speed:,.0f} ({spread})", "", "", "≥ 100", judge(speed >= 100))


def scale(rounds: int) -> Iterator[Row]:
    def cost(count: int) -> float:
        """Of one wheel's step: a bench that has none is taken off, and so is each one's start."""
        ticks = 10_000_000 // count
        with_them, without = (
            rig.time_at_full_speed(text, ticks / 1000) - rig.time_at_full_speed(text, 0.001)
            for text in (wheels([AXES[number % 3] for number in range(count)]), wheels([]))
        )
        return (with_them - without) / ticks / count

    costs = rig.alternate(rounds, {f"{count:,}": partial(cost, count) for count in (10, 100, 1000)})
    for count in ("100", "1,000"):
        measure = f"cost of a unit's step, at {count} units"
        yield compare(measure, costs[count], "at 10", costs["10"], lambda cost: f"{cost * 1e9:.0f} ns", at_most=1.3)
