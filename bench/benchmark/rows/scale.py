"""Many queue pairs and connections, and the cost of doing nothing."""

from collections.abc import Iterator
from functools import partial

from ..probes import perftest
from ..probes.scale import idle_daemon, incast, one_client
from .row import Figure, Row, register


def _scale() -> Iterator[Row]:
    one = register("one-qp", partial(one_client, mode="write", qps=1))
    for name, title, probe in (
        ("qps", "1,000 active QPs", partial(one_client, mode="write", qps=1000)),
        ("senders", "8 senders into one", partial(incast, senders=8)),
    ):
        total = register(f"many-{name}", probe)
        slowest = total._replace(name="slowest")
        yield Row(f"scale/{name}", f"{title} / one QP", total, one, 0.7, 0.5)
        yield Row(f"scale/{name}/fair", f"{title}, slowest / fair share", slowest, None, 0.5, None)


def _idle() -> Iterator[Row]:
    among = register("idle-qps", partial(one_client, mode="idle", qps=10000))
    memory, cpu, alone = (Figure(among.probe, n) for n in ("kib_each", "cpu_percent", "gbps_alone"))
    yield Row("idle/memory", "10,000 idle QPs, each with queues, CM id", memory, None, 4, 4, True)
    yield Row("idle/cpu", "10,000 idle QPs, CPU", cpu, None, 0.5, 0.5, True)
    # "No slowdown" and "flat" allow for the noise between two runs of one program.
    yield Row("idle/active", "One active QP among them / alone", among, alone, 0.95, 0.9)


def _connections() -> Iterator[Row]:
    few, many = (
        register(f"connect-{qps}", partial(one_client, mode="connect", qps=qps), "per_second")
        for qps in (1000, 10000)
    )
    yield Row("cm/rate", "Connect and disconnect, 10,000 in turn", many, None, 2000, None)
    yield Row("cm/flat", "Connect and disconnect, 10,000 / 1,000", many, few, 0.9, 0.8)


def _steady_state() -> Iterator[Row]:
    # Start-up differs by a few allocations from run to run; one per batch would score about 60.
    count = register("allocations", perftest.allocations, "per_thousand")
    yield Row("steady/allocations", "Allocations per 1,000 requests", count, None, 0.2, 0.2, True)
    memory = register("idle-daemon", idle_daemon, "mib")
    yield Row("steady/daemon", "Idle daemon, resident", memory, None, 10, 10, True)


def rows() -> Iterator[Row]:
    yield from _scale()
    yield from _idle()
    yield from _connections()
    yield from _steady_state()
