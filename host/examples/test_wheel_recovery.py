"""A scenario as a pytest test. Run it with `pytest host/examples/test_wheel_recovery.py`."""

import pytest

from flatbridge import Bench

pytestmark = pytest.mark.bench("../../config/cubesat.toml", flight='flatbridge flight-computer --dir "$DIR"')


@pytest.mark.bench(seeds=[1, 2])
@pytest.mark.parametrize("fault", ["reset", "hang"])
def test_the_tumble_stops_in_spite_of_a_wheel_fault(bench: Bench, fault: str) -> None:
    bench.never("|wheel_*.speed| > 4000 rpm")
    began = bench.expect("|wheel_x.speed| > 300 rpm", within="10 s")
    bench.add_fault(f"wheel_x {fault}")
    stopped = bench.expect("|plant.rate| < 0.05 deg/s", within="30 s", for_="1 s")
    assert stopped - began < 15
