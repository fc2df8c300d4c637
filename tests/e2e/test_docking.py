"""The docking example: two benches and their flight software in lockstep, in one MuJoCo world."""

import contextlib
import subprocess
import sys

import numpy as np
import pytest
from docking import DOCKING, FLIGHT_TIMEOUT, Recording, fly_example
from harness import flatbridge
from namespaces import Switch
from recordings import assert_replays

MODULE_MASS, DRY_MASS, CUT_TIME = 8, 111, 8


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    return fly_example(tmp_path_factory.mktemp("docking"))


@pytest.fixture(scope="module")
def servicer(flight):
    return Recording(flight.servicer_folder)


@pytest.fixture(scope="module")
def client(flight):
    return Recording(flight.client_folder)


def in_world_axes(recording, vectors):
    attitudes = recording.series("plant.attitude", "wxyz")
    once = np.cross(attitudes[:, 1:], vectors)
    return vectors + 2 * (attitudes[:, :1] * once + np.cross(attitudes[:, 1:], once))


def test_the_servicer_recovers_over_the_backup_bus(flight, servicer):
    assert (flight.servicer_status, flight.client_status) == (0, 0), flight.servicer_log
    assert (CUT_TIME, {"kind": "fault", "text": "fault 1 starts: imu_a cut at=8s"}) in servicer.topic("/events")
    primary, backup = ([time for time, _ in servicer.topic(f"/traffic/{port}")] for port in ("imu_a", "imu_b"))
    assert CUT_TIME - 0.1 < max(primary) <= CUT_TIME
    assert sum(time > CUT_TIME for time in backup) == pytest.approx(125 * (servicer.times()[-1] - CUT_TIME), abs=2)
    assert "8.3 s  servicer: the IMU is silent; changing to its other bus" in flight.servicer_log
    assert "8.4 s  servicer: the IMU is heard again" in flight.servicer_log
    at_cut = np.searchsorted(servicer.times(), CUT_TIME)
    assert servicer.series("tracker.position.x")[at_cut] > 0.5
    assert servicer.series("truth.approach.x")[at_cut] > 0.1


def test_it_docks_gently_and_both_craft_feel_the_contact(servicer, client):
    force, closed = servicer.series("latch.force"), servicer.series("latch.closed")
    contact, speed = np.argmax(force > 0), servicer.series("truth.closing_speed")[-1]
    miss = np.hypot(*servicer.series("tracker.position", "yz")[contact])
    print(f"contact at {servicer.times()[contact]} s, {speed:.4f} m/s, {miss:.4f} m off, {force.max():.1f} N")
    assert 0.02 < speed < 0.04
    assert miss < 0.01
    assert 3 < force.max() < 20
    assert client.series("berth.port_force")[contact] == pytest.approx(force[contact])
    assert not closed[:contact].any()
    assert closed[contact + 15 :].all()
    assert np.abs(servicer.series("tracker.position", "xyz")[contact:]).max() < 0.01


def test_the_module_changes_the_mass_and_inertia_of_both(servicer, client):
    # The first sample may be from before the host's first answer.
    given, taken = servicer.series("plant.mass")[1:], client.series("plant.mass")[1:]
    assert (given[0], given[-1]) == pytest.approx((50.5, 50.5 - MODULE_MASS))
    assert (taken[0], taken[-1]) == pytest.approx((60.5, 60.5 + MODULE_MASS))
    assert given + taken == pytest.approx(DRY_MASS)
    assert 2 < client.series("berth.seat_force").max() < 100

    # By the parallel axis theorem, for a cube of 0.16 m that sits 0.33 m above the client's centre.
    before, after = client.series("plant.inertia.xx")[[1, -1]]
    assert after - before == pytest.approx(8 * 0.16**2 / 6 + 8 * 60.5 / 68.5 * 0.33**2, rel=0.02)
    # What stays on the servicer is its cube of 0.5 m, and the raised arm at 0.5 m above its centre.
    before, after = servicer.series("plant.inertia.xx")[[1, -1]]
    assert after == pytest.approx(40 * 0.5**2 / 6 + 2 * 40.5 / 42.5 * 0.5**2, rel=0.01)
    assert before - after > 0.5


def test_momentum_is_conserved_through_contact_and_the_transfer(servicer, client):
    linear = servicer.series("truth.drift", "xyz") * (DRY_MASS + servicer.series("plant.propellant"))[:, None]
    pulses = np.diff(servicer.series("plant.impulse", "xyz"), axis=0, prepend=0)
    # The tolerance is for the momentum that the spent gas had while it was on board.
    assert linear[-1] == pytest.approx(in_world_axes(servicer, pulses).sum(axis=0), abs=0.02)

    wheels = in_world_axes(client, client.series("plant.wheel_momentum", "xyz"))
    angular = servicer.series("truth.angular_momentum", "xyz") + wheels
    coasting = np.flatnonzero(pulses.any(axis=1))[-1] + 2
    assert coasting < np.argmax(servicer.series("latch.force") > 0)
    for momentum, tolerance in ((linear, 1e-6), (angular, 5e-4)):
        size, drift = np.linalg.norm(momentum[coasting]), np.abs(momentum[coasting:] - momentum[coasting]).max()
        print(f"momentum of {size:.3g} changes by {drift:.2g} from {servicer.times()[coasting]} s")
        assert drift < tolerance


def test_a_second_run_by_the_examples_own_script_gives_the_same_bytes(flight, servicer, client, tmp_path):
    run = subprocess.run([sys.executable, DOCKING / "run.py", tmp_path], timeout=FLIGHT_TIMEOUT, check=False)
    assert run.returncode == 0
    for first, craft in ((servicer, "servicer"), (client, "client")):
        second = Recording(tmp_path / craft)
        assert len(first.messages) == len(second.messages) > 5000
        for message, repeat in zip(first.messages, second.messages, strict=True):
            assert message == repeat
    assert_replays(flight.servicer_folder)


def test_a_servicer_of_two_boards_delivers_too_and_repeats(tmp_path):
    # The example's address is a fixed one, so it gets a loopback of its own.
    with contextlib.closing(Switch("desk")) as switch:
        for run in ("first", "second"):
            command = [*switch.launchers["desk"], sys.executable, DOCKING / "run.py", tmp_path / run, "--split"]
            subprocess.run(command, timeout=FLIGHT_TIMEOUT, check=True)
    navigation, servicer = (Recording(tmp_path / "first" / board) for board in ("navigation", "servicer"))
    assert max(time for time, _ in navigation.topic("/traffic/imu_a")) <= CUT_TIME
    assert max(time for time, _ in navigation.topic("/traffic/imu_b")) > 39
    assert servicer.topic("/traffic/imu_b") == []
    assert servicer.series("plant.mass")[-1] == pytest.approx(50.5 - MODULE_MASS)
    for board in ("servicer", "navigation", "client"):
        first, second = (Recording(tmp_path / run / board).messages for run in ("first", "second"))
        assert [it for it in first if it[0] != "/events"] == [it for it in second if it[0] != "/events"]
        assert_replays(tmp_path / "first" / board)


def test_without_recovery_the_servicer_aborts_and_nothing_touches(tmp_path):
    flight = fly_example(tmp_path, "--no-recovery")
    assert (flight.servicer_status, flight.client_status) == (1, 1)
    assert "ABORT: no IMU" in flight.servicer_log
    servicer = Recording(flight.servicer_folder)
    assert servicer.series("truth.peak_force")[-1] == 0
    assert servicer.series("plant.mass")[-1] == 50.5


@pytest.mark.parametrize("file", sorted(DOCKING.glob("devices/*.toml")), ids=lambda file: file.stem)
def test_each_device_file_passes_its_check(file):
    result = flatbridge("check", file)
    assert result.returncode == 0, result.stderr
