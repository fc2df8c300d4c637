"""The Debian packages. Installing happens on a throwaway copy of this machine's root."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import POWERED_CUBESAT, wait_until
from wire import PING, PING_REPLY, Csp, exchange

PACKAGES = Path(os.environ["FLATBRIDGE_PACKAGES"])

# $1 is an empty folder, $2 the package, and $3 what to run once it is installed. The other packages are in /tmp.
SANDBOX = """
mount -t tmpfs none "$1" && cd "$1" && mkdir upper work root
mount -t overlay none -o lowerdir=/,upperdir=upper,workdir=work root
mount --rbind /dev root/dev && mount --rbind /proc root/proc
mount -t tmpfs none root/run && mount -t tmpfs none root/tmp
cp "$2" root/tmp/package.deb && cp "${2%/*}"/flatbridge-* root/tmp
chroot root sh -ec "dpkg -i /tmp/package.deb >/dev/null; $3"
"""


def output(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def package(architecture):
    (found,) = PACKAGES.glob(f"flatbridge_*_{architecture}.deb")
    return found


@pytest.fixture
def installed(tmp_path):
    native = package(output("dpkg", "--print-architecture").strip())
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    return lambda script: output(*sudo, "unshare", "--mount", "sh", "-ec", SANDBOX, "sh", tmp_path, native, script)


def test_it_installs_runs_the_demo_as_its_own_user_and_goes_away(installed):
    demo = "setpriv --reuid=flatbridge --regid=flatbridge --groups=dialout,gpio,i2c,spi env -i /usr/bin/flatbridge demo"
    assert "converged" in installed(f"{demo}; dpkg --purge flatbridge; test ! -e /usr/bin/flatbridge")


def test_systemd_accepts_the_units(installed):
    units = "flatbridge@bench.service flatbridge-zenoh.socket flatbridge-zenoh@1.service"
    verify = f"dpkg -i /tmp/flatbridge-zenoh_* >/dev/null; systemd-analyze verify --recursive-errors=no {units}"
    assert not re.search(r"flatbridge(@|-zenoh)", installed(verify))


# One board reaches its link as it does under systemd, and the other starts its own.
TESTBED = """
dpkg -i /tmp/flatbridge-zenoh_* >/dev/null
unshare --net sh -ec '
ip link set dev lo up
trap "kill \\$started" EXIT
systemd-socket-activate --accept --inetd -l /run/link.sock flatbridge-zenoh & started=$!
until [ -S /run/link.sock ]; do sleep 0.1; done
run="flatbridge run /usr/share/doc/flatbridge/config/testbed.toml"
FLATBRIDGE_ZENOH=/run/link.sock $run --as power --dir /tmp/power & started="$started $!"
env -u FLATBRIDGE_ZENOH $run --as sensors --dir /tmp/sensors & started="$started $!"
env -u FLATBRIDGE_ZENOH timeout 60 $run --as main --dir /tmp/main --speed max --for 1s
flatbridge dump /tmp/main'
"""


def test_a_testbed_runs_from_the_packages(installed):
    lines = installed(TESTBED)
    assert all(f"board `{name}` has joined" in lines for name in ("power", "sensors"))


@pytest.mark.parametrize(("architecture", "machine"), [("arm64", "AArch64"), ("armhf", "ARM"), ("amd64", "X86-64")])
def test_each_holds_its_binary_and_nothing_of_the_lab(tmp_path, architecture, machine):
    output("dpkg-deb", "-x", package(architecture), tmp_path)
    assert f" {machine}\n" in output("readelf", "-h", tmp_path / "usr/bin/flatbridge")
    assert (tmp_path / "lib/udev/rules.d/60-flatbridge.rules").exists()
    firmware = (tmp_path / "usr/share/flatbridge/front-end.uf2").read_bytes()
    assert firmware == Path(os.environ["FLATBRIDGE_FIRMWARE"]).read_bytes(), "it is not the image that the rig ran"
    assert not list(tmp_path.rglob("lab_wires*"))
    assert len(list(tmp_path.glob("lib/firmware/flatbridge-*.dtbo"))) == 5
    newest = max(map(int, re.findall(r"GLIBC_2\.(\d+)", output("readelf", "-V", tmp_path / "usr/bin/flatbridge"))))
    assert f"libc6 (>= 2.{newest})" in output("dpkg-deb", "-f", package(architecture), "Depends")


def test_the_armhf_binary_runs_a_bench(start, tmp_path):
    output("dpkg-deb", "-x", package("armhf"), tmp_path / "armhf")
    launcher = ["qemu-arm", "-L", "/usr/arm-linux-gnueabihf", tmp_path / "armhf/usr/bin/flatbridge"]
    bench = start(POWERED_CUBESAT.replace("1 kHz", "100 Hz"), launcher=launcher)
    wait_until(lambda: bench.json("status")["units_running"] == 5)
    assert exchange(bench.serial("wheels"), PING) == PING_REPLY
    assert list(Csp(bench.can("bus"), 1).ask(8, b"\x00")[32:40]) == [1, 1, 1, 1, 0, 0, 0, 0]
