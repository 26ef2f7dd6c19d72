"""Two processes on one host: rxe's shared memory, its wire, and UCX's shared memory."""

from dataclasses import replace

from ..sweep import Choices, Setting
from ..testbed import Pair, Testbed
from .applications import ucx_microseconds
from .common import Figures

# UCX runs for a count, not for a time. These take roughly a second.
UCX_MESSAGES_PER_SECOND = {("tag_lat", 8): 2000000, ("tag_bw", 8): 10000000}
UCX_BULK_PER_SECOND = 150000


def _with_sides(pair: Pair, on_rxe: bool, *variables: str) -> Pair:
    enter = ("env", *variables)
    server, client = (replace(s, on_rxe=on_rxe, enter=enter) for s in (pair.server, pair.client))
    return replace(pair, server=server, client=client)


def on_the_wire(bed: Testbed) -> Pair:
    return _with_sides(bed.one_host, True, "RXE_CARRIER=udp")


def ucx_bulk_choices() -> Choices:
    """One copy by the kernel, or two through segments of UCX's usual size or a larger one."""
    return {"rendezvous": ("auto", "inf"), "segment": ("8256", "32K")}


def ucx(bed: Testbed, seconds: float, setting: Setting, test: str, size: int) -> Figures:
    variables = ["UCX_TLS=posix,cma"]
    if setting:
        variables += [f"UCX_RNDV_THRESH={setting['rendezvous']}"]
        variables += [f"UCX_MM_SEG_SIZE={setting['segment']}"]
    count = UCX_MESSAGES_PER_SECOND.get((test, size), UCX_BULK_PER_SECOND) * seconds
    each = ucx_microseconds(bed, _with_sides(bed.one_host, False), variables, test, size, count)
    return {"one_way": each, "mpps": 1 / each, "gbps": size * 8e-3 / each}
