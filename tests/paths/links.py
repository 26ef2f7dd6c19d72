"""Links between today's build and each kind of peer."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from random import Random

import pytest

from harness import Argument, Host, Machine, Process
from interop.ends import End, OurEnd
from interop.link import Cell, Link

PATH_MTU = 1024
LOSS_PERIOD = 100_003
ROLES = ("client", "server")
EACH_DIALECT = pytest.mark.parametrize(
    "extensions", ["on", pytest.param("off", marks=pytest.mark.full)]
)


class StandardEnd(OurEnd):
    """Today's build, with its extensions turned off."""

    def start(self, *command: Argument) -> Process:
        return super().start("env", "RXE_EXTENSIONS=off", *command)


def link_between(client: Machine, server: Machine, extensions: str = "on") -> Link:
    """Today's build at both ends, with nothing to capture packets."""
    end = {"on": OurEnd, "off": StandardEnd}[extensions]
    return Link(Cell(4, PATH_MTU, "client"), end(client), end(server), None)


@contextmanager
def losing(link: Link) -> Iterator[None]:
    """Lose 1% of the packets each way, and an early one for certain.

    Every hundredth would be the same packet each time that a peer goes back over a hundred.
    """
    chosen = ", ".join(map(str, {5, *Random(1).sample(range(LOSS_PERIOD), LOSS_PERIOD // 100)}))
    match = f"numgen inc mod {LOSS_PERIOD} {{ {chosen} }}"
    with link.dropping(*(f"{link.sent_by(end)} {match}" for end in (link.client, link.server))):
        yield


def split_batches(end: End) -> None:
    """Have single packets cross the switch. A guest's always do."""
    if isinstance(end.machine, Host):
        end.machine.configure(f"ethtool -K {end.machine.netdev} tx-udp-segmentation off")


def printed(process: Process, pattern: str) -> list[int]:
    """The numbers that the pattern's groups find in a program's output."""
    found = re.search(pattern, process.stdout, re.M)
    assert found, process.report()
    return [int(group) for group in found.groups()]
