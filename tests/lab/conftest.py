import pytest
from guest import Line, sh


@pytest.fixture
def lines():
    """LAB0 to LAB6, which are the connectors gpio_a to gpio_g, all pulled down."""
    lines = [Line(number) for number in range(7)]
    for line in lines:
        line.pull(0)
    return lines


@pytest.fixture
def vcan():
    sh("ip link add vcan0 type vcan && ip link set vcan0 mtu 72 up")
    yield "vcan0"
    sh("ip link delete vcan0")
