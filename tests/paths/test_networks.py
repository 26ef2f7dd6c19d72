"""Every byte arrives across networks with delay, loss and a bottleneck."""

import pytest

from harness import Bottleneck, Network, Wire, counters, start_daemon

from .links import EACH_DIALECT, link_between

EACH_WAY_OF_MOVING = pytest.mark.parametrize("operation", ["write", "read", "send"])
FULL = pytest.mark.full


def stream(lab, network, operation, mib, extensions):
    wire = Wire(lab, network)
    hosts = wire.sender, wire.receiver
    for host in hosts:
        start_daemon(host)
    client, server = reversed(hosts) if operation == "read" else hosts
    link_between(client, server, extensions).scenario(f"stream={operation},{mib}")
    return wire


@EACH_DIALECT
@EACH_WAY_OF_MOVING
@pytest.mark.parametrize(
    ("network", "mib"),
    [
        pytest.param(Network(5, loss_percent=2), 1, id="5ms"),
        pytest.param(Network(120, loss_percent=0.5), 4, id="120ms", marks=FULL),
    ],
)
def test_a_stream_crosses_a_long_lossy_wire_intact(lab, network, mib, operation, extensions):
    wire = stream(lab, network, operation, mib, extensions)
    assert counters(wire.receiver)["out_of_order"] > 0


@EACH_DIALECT
@EACH_WAY_OF_MOVING
def test_a_stream_crosses_a_bottleneck_that_overflows_intact(lab, operation, extensions):
    network = Network(2, bottleneck=Bottleneck(50, 8 << 10))
    assert stream(lab, network, operation, 2, extensions).overflows() > 0


@FULL
@EACH_DIALECT
@EACH_WAY_OF_MOVING
def test_a_stream_crosses_a_deep_buffer_intact_and_never_times_out(lab, operation, extensions):
    wire = stream(lab, Network(20, bottleneck=Bottleneck(50, 256 << 10)), operation, 16, extensions)
    assert counters(wire.sender)["timeouts"] == counters(wire.receiver)["timeouts"] == 0
