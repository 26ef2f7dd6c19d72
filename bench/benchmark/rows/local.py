"""Two processes on one host, through shared memory."""

from collections.abc import Iterator
from functools import partial

from ..probes import applications, local, perftest
from ..probes.common import Figures
from ..sweep import Setting, Tuned
from ..testbed import Testbed
from .applications import VALKEY_PREFIX, contenders, counted
from .row import Figure, Row, register

BULK, SMALL = 65536, 64
ROUND_TRIPS = 500000


def _ucx(bed: Testbed, test: str, size: int = 8) -> Figures:
    return local.ucx(bed, bed.seconds, {}, test, size)


def _bandwidth(bed: Testbed, operation: str, size: int) -> Figures:
    return perftest.bandwidth(bed, bed.one_host, operation, size)


def _latency(bed: Testbed, operation: str) -> Figures:
    return perftest.latency(bed, bed.one_host, operation, ROUND_TRIPS * bed.seconds)


def _wire_latency(bed: Testbed) -> Figures:
    return perftest.latency(bed, local.on_the_wire(bed), "write")


def _valkey(bed: Testbed, seconds: float, tcp: Setting | None, clients: int) -> Figures:
    return applications.valkey(bed, seconds, tcp, clients, bed.one_host)


def rows() -> Iterator[Row]:
    ours = register("local-send-lat", partial(_latency, operation="send"), "median")
    ucx = register("local-ucx-lat", partial(_ucx, test="tag_lat"), "one_way")
    yield Row("local/send/latency", "One host: SEND latency / UCX's", ours, ucx, 2, 4, True)

    ours = register("local-write-lat", partial(_latency, operation="write"), "median")
    wire = register("local-write-lat-udp", _wire_latency, "median")
    title = "One host: WRITE latency / rxe's on UDP"
    yield Row("local/write/latency", title, ours, wire, 0.2, 0.7, True)

    ucx = register("local-ucx", partial(_ucx, test="tag_bw", size=BULK))
    for operation in "write", "send", "read":
        ours = register(f"local-{operation}", partial(_bandwidth, operation=operation, size=BULK))
        title = f"One host: {operation.upper()}, 64 KiB / UCX"
        yield Row(f"local/{operation}/64k", title, ours, ucx, 2.5, 1.2)
    tuned = Tuned(partial(local.ucx, test="tag_bw", size=BULK), local.ucx_bulk_choices, "gbps")
    figures = Figure("local-write"), register("local-ucx-tuned", tuned)
    yield Row("local/write/64k-tuned", "One host: WRITE, 64 KiB / tuned UCX", *figures, 1, None)

    ours = register("local-small", partial(_bandwidth, operation="write", size=SMALL), "mpps")
    ucx = register("local-ucx-small", partial(_ucx, test="tag_bw"), "mpps")
    yield Row("local/write/rate", "One host: WRITEs of 64 B / UCX's of 8 B", ours, ucx, 1, 0.5)

    for clients in 1, 50:
        probe = partial(_valkey, clients=clients)
        rates = contenders(f"local-valkey-{clients}", probe, "per_second")
        title = f"One host: Valkey GET, {counted(clients, 'client')} / TCP"
        yield Row(f"local/{VALKEY_PREFIX}{clients}", title, *rates, 2, 1)
