"""Whole programs, each against itself on TCP."""

from collections.abc import Callable, Iterator
from functools import partial

from ..probes import applications
from ..probes.common import Figures
from ..sweep import Choices, Setting, Tuned
from ..testbed import Testbed
from .row import Figure, Row, register

VALKEY_PREFIX = "valkey/"
# The target and the floor of a server's request rate, by its number of connections.
SERVER_BARS = {1: (1.1, 0.8), 50: (1.5, 0.8)}


def contenders(
    name: str,
    probe: Callable[[Testbed, float, Setting | None], Figures],
    figure: str,
    choices: Callable[[], Choices] = applications.tcp_choices,
) -> tuple[Figure, Figure]:
    tuned = Tuned(probe, choices, figure, lower_is_better=figure == "one_way")
    return (
        register(f"{name}-rxe", lambda bed: probe(bed, bed.seconds, None), figure),
        register(f"{name}-tcp", tuned, figure),
    )


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _valkey() -> Iterator[Row]:
    for clients, bars in SERVER_BARS.items():
        probe = partial(applications.valkey, clients=clients)
        rates = contenders(f"valkey-{clients}", probe, "per_second")
        title = f"Valkey GET, {counted(clients, 'client')} / TCP"
        yield Row(f"{VALKEY_PREFIX}{clients}", title, *rates, *bars)


def _request_response() -> Iterator[Row]:
    for connections, bars in SERVER_BARS.items():
        probe = partial(applications.request_response, connections=connections)
        rates = contenders(f"requests-{connections}", probe, "per_second")
        name, title = f"requests/{connections}", f"Requests, {counted(connections, 'connection')}"
        yield Row(f"{name}/rate", f"{title} / TCP", *rates, *bars)
        ours, tcp = (rate._replace(name="cpu_each") for rate in rates)
        yield Row(f"{name}/cpu", f"{title}, CPU for each / TCP", ours, tcp, 1, None, True)
    probe = partial(applications.request_response, connections=50, pinned=False)
    rates = contenders("requests-unpinned", probe, "per_second")
    title = "Requests, 50 connections, unpinned / TCP"
    yield Row("requests/50/unpinned", title, *rates, *SERVER_BARS[50])


def _qperf() -> Iterator[Row]:
    times = contenders("qperf", applications.qperf, "one_way")
    yield Row("qperf/rc_lat", "qperf rc_lat, speed / tcp_lat", *times, 1.1, 0.8, as_speed=True)


def _ucx() -> Iterator[Row]:
    times = contenders("ucx-tag_lat", partial(applications.ucx, test="tag_lat"), "one_way")
    yield Row("ucx/tag_lat", "UCX tag_lat, 8 B, speed / TCP", *times, 1, None, as_speed=True)
    probe = partial(applications.ucx, test="tag_bw")
    rates = contenders("ucx-tag_bw", probe, "gbps", applications.ucx_bandwidth_choices)
    yield Row("ucx/tag_bw", "UCX tag_bw, 64 KiB / TCP", *rates, 1.5, 1)


def _spinning() -> Iterator[Row]:
    probe, choices = applications.spinning_threads, applications.spinning_choices
    rates = contenders("spinning", probe, "gbps", choices)
    yield Row("spinning/write", "More spinning threads than cores, 1 MiB / TCP", *rates, 1.2, 0.5)


def rows() -> Iterator[Row]:
    yield from _valkey()
    yield from _request_response()
    yield from _qperf()
    yield from _ucx()
    yield from _spinning()
