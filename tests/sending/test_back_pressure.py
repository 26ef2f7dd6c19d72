"""A transmit queue that is slower than the sender loses no unreliable message."""

import pytest

from harness import counters

from .traffic import Traffic

TBF = "tc qdisc add dev eth0 root handle 1: tbf rate 100mbit"
QUEUES = {
    "that cuts batches up": f"{TBF} burst 32k latency 50ms",
    "shorter than a batch": f"{TBF} burst 8k limit 16k",
    "that takes batches whole": f"{TBF} burst 128k limit 128k",
    "that drops old packets in silence": f"""
        {TBF} burst 32k limit 1m
        tc qdisc add dev eth0 parent 1: pfifo_head_drop limit 200
    """,
    "of classes": """
        tc qdisc add dev eth0 root handle 1: htb default 1
        tc class add dev eth0 parent 1: classid 1:1 htb rate 100mbit quantum 1514
        tc qdisc add dev eth0 parent 1:1 bfifo limit 40k
    """,
}


@pytest.mark.parametrize("queue", QUEUES)
@pytest.mark.parametrize(
    ("kind", "length", "count", "family"),
    [("uc", 64 << 10, 64, "ipv4"), ("ud", 1024, 2048, "ipv6")],
)
def test_every_message_passes_a_queue(served, queue, kind, length, count, family):
    near, far = served
    near.configure(QUEUES[queue])
    traffic = Traffic(kind, length, count, getattr(near, family))
    receiver, peer = traffic.receive(far, getattr(far, family))
    traffic.send(near, [peer])
    receiver.wait()
    assert counters(near)["send_errors"] == 0
