"""Bare UDP and TCP: the baselines of perftest's figures."""

import json

from harness import Argument, Failure, binary

from ..sweep import Choices, Setting
from ..testbed import Pair, Testbed, congestion_controls, largest_buffer
from .common import ROUND_TRIPS_PER_SECOND, TIMEOUT, Figures, printed_figures

# iperf3 counts time in whole seconds, so a shorter trial is limited by its volume.
TRIAL_BYTES = "512M"


def udp(bed: Testbed, pair: Pair, listener: list[Argument], talker: list[Argument]) -> Figures:
    """The bare UDP baseline, in two of its roles."""
    port = next(bed.ports)
    there, here = (f"{side.address}:{port}" for side in (pair.server, pair.client))
    program = (binary("udp-baseline"), "--buffer", pair.buffer)
    server = pair.server.start(*program, there, here, *listener)
    server.wait_for_output("^ready")
    return printed_figures(pair.client.start(*program, here, there, *talker))


def pipe_choices() -> Choices:
    return {"window": ("128", "256", "512", "2048")}


def udp_pipe(
    bed: Testbed, seconds: float, setting: Setting, mtu: int, payload: int, batched: bool = True
) -> Figures:
    window, flags = ("--window", setting["window"]), () if batched else ("--unbatched",)
    source: list[Argument] = [*window, "source", payload, str(seconds), *flags]
    return udp(bed, bed.veth(mtu), [*window, "sink", payload], source)


def udp_ping(bed: Testbed) -> Figures:
    return udp(bed, bed.veth(), ["pong"], ["ping", ROUND_TRIPS_PER_SECOND * bed.seconds])


def tcp_choices() -> Choices:
    return {
        "congestion": congestion_controls(),
        "write": ("128K", "256K", "1M"),
        "window": ("auto", "1024K", f"{largest_buffer() // 1024}K"),
    }


def tcp(bed: Testbed, seconds: float, setting: Setting, mtu: int) -> Figures:
    pair, port = bed.veth(mtu), next(bed.ports)
    window = () if setting["window"] == "auto" else ("-w", setting["window"])
    length = ("-n", TRIAL_BYTES) if seconds < 1 else ("-t", round(seconds))
    flags: tuple[Argument, ...] = ("-p", port, "-l", setting["write"], *window, *length, "--json")
    with pair.congestion_control(setting["congestion"]):
        pair.server.wait_for_port(pair.server.start("iperf3", "-s", "-1", "-p", port), port)
        client = pair.client.start("iperf3", "-c", pair.server.address, *flags)
        end = json.loads(client.wait(TIMEOUT + seconds).stdout)["end"]
    if (used := end["sender_tcp_congestion"]) != setting["congestion"]:
        raise Failure(f"asked for {setting['congestion']}, but TCP used {used}")
    return {"gbps": end["sum_received"]["bits_per_second"] / 1e9}
