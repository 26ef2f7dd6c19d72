"""Sockets programs on rsockets, each against itself on TCP."""

from collections.abc import Iterator
from functools import partial

from ..probes import rsockets, sockets
from ..sweep import Tuned
from .applications import contenders
from .row import Row, register

BETWEEN_HOSTS, ON_ONE_HOST = (1.2, 0.8), (2, 2)
MODES = {"sleeping": "blocking", "spinning": "nonblocking"}


def rows() -> Iterator[Row]:
    rates = contenders("rstream", rsockets.bandwidth, "gbps", rsockets.bulk_choices)
    yield Row("rsockets/rstream", "rstream, 1 MiB / TCP", *rates, *BETWEEN_HOSTS)

    ours = register("iperf3-rsockets", rsockets.iperf3)
    tcp = register("tcp-1500", Tuned(partial(sockets.tcp, mtu=1500), sockets.tcp_choices, "gbps"))
    yield Row("rsockets/iperf3", "iperf3 under librspreload / TCP", ours, tcp, *BETWEEN_HOSTS)

    for one_host in False, True:
        for manner, mode in MODES.items():
            name = f"{'local/' * one_host}rsockets/{manner}"
            probe = partial(rsockets.round_trips, mode=mode, one_host=one_host)
            times = contenders(name.replace("/", "-"), probe, "one_way")
            title = f"{'One host: ' * one_host}rstream round trips, {manner}, speed / TCP"
            target, floor = ON_ONE_HOST if one_host else BETWEEN_HOSTS
            yield Row(name, title, *times, target, floor, as_speed=True)
