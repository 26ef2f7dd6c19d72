"""Networks like those between real machines, and the loads that depend most on the path."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from harness import Bottleneck, Network

from ..probes import paths, perftest, scale
from ..probes.paths import MIB, Course, Load
from ..sweep import Choices, Setting, Tuned
from ..testbed import SMALL_BUFFER, congestion_controls
from .row import Figure, Row, register

KIB = 1024
OPERATIONS = ("write", "read")
# By the round trip. Each is at least twice what the wire holds, so that it does not limit TCP.
TCP_BUFFERS = {2: "32M", 20: "64M"}
BOTTLENECKS = {
    "shallow": Network(2, bottleneck=Bottleneck(100, 32 * KIB)),
    "deep": Network(20, bottleneck=Bottleneck(100, 512 * KIB)),
}


def _verbs(name: str, course: Course, load: Load) -> Figure:
    return register(name, partial(paths.verbs, course=course, load=load), "mbps")


def _tcp(name: str, course: Course, setting: Setting) -> Figure:
    return register(name, lambda bed: paths.tcp(bed, bed.seconds, setting, course), "mbps")


def _tuned_tcp(name: str, course: Course, choices: Choices) -> Figure:
    def all_choices() -> Choices:
        return {"congestion": congestion_controls(), **choices}

    # Each trial needs the whole ramp, so the leaders get only one more.
    probe = Tuned(partial(paths.tcp, course=course), all_choices, "mbps", final_trials=1)
    return register(name, probe, "mbps")


def _long() -> Iterator[Row]:
    loads = [Load(operation, MIB, 128) for operation in OPERATIONS]
    for milliseconds, buffers in TCP_BUFFERS.items():
        course, place = Course(Network(milliseconds)), f"{milliseconds}ms"
        tcp = _tuned_tcp(f"{place}-tcp", course, {"buffers": [buffers]})
        for load in loads:
            ours = _verbs(f"{place}-{load.operation}", course, load)
            title = f"{load.operation.upper()}, {milliseconds} ms round trip / tuned TCP"
            yield Row(f"path/{place}/{load.operation}", title, ours, tcp, 1.1, 0.9)

    course = Course(Network(20), buffer=SMALL_BUFFER)
    tcp = _tcp("small-buffer-tcp", course, {})
    for load in loads:
        ours = _verbs(f"small-buffer-{load.operation}", course, load)
        title = f"{load.operation.upper()}, 20 ms, 208 KiB buffer / default TCP"
        yield Row(f"path/small-buffer/{load.operation}", title, ours, tcp, 1, 0.6)


def _lossy() -> Iterator[Row]:
    course = Course(Network(120, loss_percent=0.2), ramp=2, length=5)
    cubic, bbr = (
        _tcp(f"lossy-{name}", course, {"congestion": name, "buffers": "256M"})
        for name in ("cubic", "bbr")
    )
    # perftest's own timeout, 67 ms, is shorter than the round trip.
    timeout = ("-u", 17)
    for load in Load("write", 64 * KIB, 2048, timeout), Load("read", 256 * KIB, 128, timeout):
        ours = _verbs(f"lossy-{load.operation}", course, load)
        name, title = f"path/lossy/{load.operation}", f"{load.operation.upper()}, 120 ms, 0.2% loss"
        yield Row(f"{name}/cubic", f"{title} / CUBIC", ours, cubic, 1, 1)
        yield Row(f"{name}/bbr", f"{title} / BBR", ours, bbr, 0.5, None)


def _bottlenecks() -> Iterator[Row]:
    load = Load("write", 64 * KIB, 128)
    for depth, network in BOTTLENECKS.items():
        course, name, title = Course(network), f"path/{depth}", f"100 Mb/s, {depth} buffer"
        alone = partial(paths.through_bottleneck, course=course, load=load)
        ours = register(f"{depth}-write", alone, "mbps")
        resends = ours._replace(name="resent_percent")
        yield Row(f"{name}/resends", f"{title}: resends", resends, None, 1, 3, True)
        tcp = _tuned_tcp(f"{depth}-tcp", course, {})
        yield Row(f"{name}/goodput", f"{title}: goodput / TCP", ours, tcp, 0.97, 0.92)

        both = partial(paths.beside_cubic, course=replace(course, ramp=2, length=4), load=load)
        share = register(f"{depth}-beside-cubic", both, "smaller_percent")
        # The smaller share cannot pass a half, so "even" allows for noise.
        yield Row(f"{name}/share", f"{title}: smaller share beside CUBIC", share, None, 45, 25)


def _reads() -> Iterator[Row]:
    for kib in 4, 16:
        write, read = (
            register(f"{op}-{kib}k", partial(perftest.on_veth, operation=op, size=kib * KIB))
            for op in OPERATIONS
        )
        yield Row(f"path/short-read/{kib}k", f"READ / WRITE, {kib} KiB", read, write, 0.8, 0.5)

    course = Course(Network(2), length=1)
    one, many = (
        _verbs(f"lone-read-{depth}", course, Load("read", 4 * MIB, 1, ("-o", depth)))
        for depth in (1, 16)
    )
    yield Row("path/lone-read", "One 4 MiB READ, 2 ms, max_rd_atomic 1 / 16", one, many, 1, 0.7)


def _destinations() -> Iterator[Row]:
    few, many = (
        register(f"destinations-{count}", partial(scale.destinations, count=count), "cpu_each")
        for count in (100, 1000)
    )
    title = "CPU for a packet, 1,000 destinations / 100"
    yield Row("path/destinations", title, many, few, 1.1, 1.5, True)


def rows() -> Iterator[Row]:
    yield from _long()
    yield from _lossy()
    yield from _bottlenecks()
    yield from _reads()
    yield from _destinations()
