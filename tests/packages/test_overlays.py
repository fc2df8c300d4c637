"""The BeagleBone's overlays, applied to its tree from the lab's Linux sources."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from harness import ROOT

OVERLAYS = ROOT / "boards/overlays"
# For each overlay: its controller, and the pad and the mode of each header pin, by the AM335x's data sheet.
EXPECTED = {
    "can0": ("dcan0", {"P9_20": ("UART1_CTSN", 2), "P9_19": ("UART1_RTSN", 2)}),
    "can1": ("dcan1", {"P9_26": ("UART1_RXD", 2), "P9_24": ("UART1_TXD", 2)}),
    "i2c1": ("i2c1", {"P9_18": ("SPI0_D1", 2), "P9_17": ("SPI0_CS0", 2)}),
    "uart4-rs485": ("uart4", {"P9_11": ("GPMC_WAIT0", 6), "P9_13": ("GPMC_WPN", 6), "P9_27": ("MCASP0_FSR", 7)}),
    "spi1-target": (
        "spi1",
        {
            "P9_31": ("MCASP0_ACLKX", 3),
            "P9_29": ("MCASP0_FSX", 3),
            "P9_30": ("MCASP0_AXR0", 3),
            "P9_28": ("MCASP0_AHCLKR", 3),
        },
    ),
}
FIRST_PAD = 0x800


def output(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options).strip()


@pytest.fixture(scope="module")
def linux():
    return Path(output(ROOT / "tests/lab/build-kernel"))


@pytest.fixture(scope="module")
def base(linux, tmp_path_factory):
    source, tree = linux / "arch/arm/boot/dts/ti/omap/am335x-boneblack.dts", tmp_path_factory.mktemp("tree") / "base"
    text = output("cpp", "-nostdinc", "-undef", "-x", "assembler-with-cpp", "-I", linux / "include", source)
    output("dtc", "-q", "-@", "-i", source.parent, "-O", "dtb", "-o", tree, "-", input=text)
    return tree


@pytest.mark.parametrize("name", EXPECTED)
def test_it_applies_and_sets_just_its_own_pads(linux, base, tmp_path, name):
    overlay, tree, (controller, pins) = tmp_path / "overlay", tmp_path / "tree", EXPECTED[name]
    output("dtc", "-q", "-@", "-O", "dtb", "-o", overlay, OVERLAYS / f"flatbridge-{name}.dts")
    output("fdtoverlay", "-i", base, "-o", tree, overlay)

    def get(label, key, below="", kind="u"):
        return output("fdtget", "-t", kind, tree, output("fdtget", tree, "/__symbols__", label) + below, key)

    pads = dict(re.findall(r"AM335X_PIN_(\w+)\s+0x(\w+)", (linux / "include/dt-bindings/pinctrl/am33xx.h").read_text()))
    nodes = {pin: f"/flatbridge-{pin.lower().replace('_', '-')}-pins" for pin in pins}
    for pin, (pad, mode) in pins.items():
        offset, value, spare = map(int, get("am33xx_pinmux", "pinctrl-single,pins", nodes[pin]).split())
        assert (FIRST_PAD + offset, value & 7, spare) == (int(pads[pad], 16), mode, 0)
    assert get(controller, "pinctrl-0").split() == [get("am33xx_pinmux", "phandle", node) for node in nodes.values()]
    assert get(controller, "status", kind="s") == "okay"
    assert get("i2c2", "status", kind="s") == ("disabled" if name == "can0" else "okay")


def test_the_board_names_each_overlay_with_its_pins():
    connectors = tomllib.loads((ROOT / "boards/beaglebone-black.toml").read_text())["connectors"].values()
    named = {
        name: {pin.split()[1] for pin in connector[f"{variant}pins"]}
        for connector in connectors
        for variant in ("", "rs485_", "target_")
        for name in re.findall(r"flatbridge-([\w-]+)\.dtbo", " ".join(connector.get(f"{variant}boot", [])))
    }
    assert named == {name: set(pins) for name, (_, pins) in EXPECTED.items()}
    assert {path.stem for path in OVERLAYS.glob("*.dts")} == {f"flatbridge-{name}" for name in EXPECTED}
