"""One stream over a network with delay, loss or a bottleneck, on rxe or on TCP."""

import json
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from math import ceil

from harness import Argument, Failure, Network, Process, counters

from ..sweep import Setting
from ..testbed import Pair, Testbed
from .common import TIMEOUT, Figures, find
from .counters import counted
from .perftest import oriented, start_perftest

MIB = 1 << 20


@dataclass(frozen=True)
class Course:
    """Where and for how long a stream runs. It is the same for every contender."""

    network: Network
    ramp: int = 1
    """The seconds at the start that are left out."""
    length: int = 2
    """The seconds that are measured, for each second that the command line asks for."""
    buffer: int | None = None
    """rxe's socket buffer, if not its default."""

    def pair(self, bed: Testbed) -> Pair:
        return bed.across(self.network, self.buffer)


@dataclass(frozen=True)
class Load:
    """What perftest keeps outstanding."""

    operation: str
    size: int
    depth: int
    flags: tuple[Argument, ...] = ()


class _VerbsStream:
    def __init__(self, bed: Testbed, course: Course, load: Load) -> None:
        self._sender = course.pair(bed).client.machine
        self.counted_before = counters(self._sender)
        self._size, self._seconds = load.size, course.length * bed.seconds
        # perftest leaves out as much at the end as at the start.
        self.duration = self._seconds + 2 * course.ramp
        self._ends = start_perftest(
            bed,
            oriented(course.pair(bed), load.operation),
            *(f"ib_{load.operation}_bw", "-s", load.size, "-t", load.depth, *load.flags),
            *("-D", self.duration, "-f", course.ramp),
        )

    def wait_until_flowing(self) -> None:
        """perftest may take a second or more to begin."""

        def flowing() -> bool:
            return counters(self._sender)["packets_sent"] > self.counted_before["packets_sent"]

        self._ends[1].wait_for(flowing, "the first packet")

    def megabits(self) -> float:
        server, client = self._ends
        client.wait(TIMEOUT + self.duration)
        server.wait(TIMEOUT)
        # The columns for rates have too few digits for a slow path.
        messages = int(find(r"^ #bytes.*\n\s*\d+\s+(\d+)", client.stdout))
        return messages * self._size * 8e-6 / self._seconds


class _TcpStream:
    def __init__(self, bed: Testbed, pair: Pair) -> None:
        self._pair, self._port = pair, next(bed.ports)
        self._server = pair.server.start("iperf3", "-s", "-1", "-p", self._port, "--json")
        pair.server.wait_for_port(self._server, self._port)

    def start(self, duration: int) -> Process:
        flags = ("-p", self._port, "-l", "1M", "-t", duration, "--json")
        return self._pair.client.start("iperf3", "-c", self._pair.server.address, *flags)

    def megabits(self, ramp: int, seconds: int) -> float:
        """As the receiver saw it, in the same seconds of the stream as perftest counts."""
        intervals = json.loads(self._server.wait(TIMEOUT).stdout)["intervals"]
        sums = [interval["sum"] for interval in intervals[ramp : ramp + seconds]]
        return float(sum(s["bytes"] for s in sums) * 8e-6 / sum(s["seconds"] for s in sums))


def _check_congestion(client: Process, setting: Setting) -> None:
    used = json.loads(client.wait(TIMEOUT).stdout)["end"]["sender_tcp_congestion"]
    if used != setting.get("congestion", used):
        raise Failure(f"asked for {setting['congestion']}, but TCP used {used}")


def verbs(bed: Testbed, course: Course, load: Load) -> Figures:
    pair = course.pair(bed)
    return counted(
        lambda: {"mbps": _VerbsStream(bed, course, load).megabits()}, pair.server, pair.client
    )


def tcp(bed: Testbed, seconds: float, setting: Setting, course: Course) -> Figures:
    """What the setting does not name stays as the system has it."""
    pair, measured = course.pair(bed), ceil(course.length * seconds)
    with ExitStack() as changes:
        if "congestion" in setting:
            changes.enter_context(pair.congestion_control(setting["congestion"]))
        if "buffers" in setting:
            changes.enter_context(pair.tcp_buffers(int(setting["buffers"].rstrip("M")) * MIB))
        stream = _TcpStream(bed, pair)
        client = stream.start(course.ramp + measured)
        _check_congestion(client.wait(TIMEOUT + measured), setting)
        return {"mbps": stream.megabits(course.ramp, measured)}


def _resent_percent(sent: Counter[str]) -> float:
    return 100 * sent["resends"] / max(sent["packets_sent"], 1)


def through_bottleneck(bed: Testbed, course: Course, load: Load) -> Figures:
    """Also the share of the sender's packets that were resends, with and without the ramp."""
    pair = course.pair(bed)
    sender = pair.client.machine

    def measure() -> Figures:
        stream = _VerbsStream(bed, course, load)
        stream.wait_until_flowing()
        time.sleep(course.ramp)
        after_ramp = counters(sender)
        megabits = stream.megabits()
        at_last = counters(sender)
        return {
            "mbps": megabits,
            "resent_percent": _resent_percent(at_last - after_ramp),
            "resent_percent_with_ramp": _resent_percent(at_last - stream.counted_before),
        }

    return counted(measure, pair.server, pair.client)


def beside_cubic(bed: Testbed, course: Course, load: Load) -> Figures:
    """Both streams start together, and both outlast the seconds that are measured."""
    pair = course.pair(bed)

    def measure() -> Figures:
        rival = _TcpStream(bed, pair)
        stream = _VerbsStream(bed, course, load)
        stream.wait_until_flowing()
        client = rival.start(stream.duration)
        ours = stream.megabits()
        _check_congestion(client, {"congestion": "cubic"})
        theirs = rival.megabits(course.ramp, course.length * bed.seconds)
        smaller = 100 * min(ours, theirs) / (ours + theirs)
        return {"smaller_percent": smaller, "mbps": ours, "cubic_mbps": theirs}

    with pair.congestion_control("cubic"):
        return counted(measure, pair.server, pair.client)
