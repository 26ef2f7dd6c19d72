"""Many queue pairs, many senders, many destinations, and what they cost when idle."""

from pathlib import Path

from harness.process import LocalProcess

from ..testbed import Testbed
from .common import Figures, find, printed_figures, program
from .counters import counted


def many_qps(bed: Testbed, mode: str, qps: int, senders: int = 1) -> list[Figures]:
    """What each of `senders` processes reports, all connected to one receiving process."""
    pair = bed.veth()
    load, place = program("many-qps"), (pair.server.address, next(bed.ports))
    pair.server.start_verbs(load, "serve", *place).wait_for_output("^ready")
    command = (load, mode, *place, qps, bed.seconds)
    clients = [pair.client.start_verbs(*command) for _ in range(senders)]
    if mode == "write":
        for client in clients:
            client.wait_for_output("^ready")
        for client in clients:
            assert isinstance(client, LocalProcess)
            client.write("\n")
    return [printed_figures(client) for client in clients]


def incast(bed: Testbed, senders: int) -> Figures:
    rates = [figures["gbps"] for figures in many_qps(bed, "write", 1, senders)]
    return {"gbps": sum(rates), "slowest": min(rates) * senders / sum(rates)}


def one_client(bed: Testbed, mode: str, qps: int) -> Figures:
    return many_qps(bed, mode, qps)[0]


def destinations(bed: Testbed, count: int) -> Figures:
    star, port = bed.star, next(bed.ports)
    for side in star.servers:
        side.start_verbs(program("many-qps"), "serve", "0.0.0.0", port).wait_for_output("^ready")
    load, addresses = program("many-destinations"), star.addresses[:count]

    def measure() -> Figures:
        return printed_figures(star.client.start_verbs(load, port, bed.seconds, *addresses))

    return counted(measure, star.client, *star.servers)


def idle_daemon(bed: Testbed) -> Figures:
    side = bed.side(bed.lab.host(), bed.cpus[0])
    status = Path(f"/proc/{side.start_daemon('lo', bed.veth().buffer).pid}/status").read_text()
    return {"mib": int(find(r"^VmRSS:\s*(\d+) kB", status)) / 1024}
