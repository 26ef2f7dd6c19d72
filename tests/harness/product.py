"""Command lines for `rxe` and `rxe-daemon`, and what they report."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from .files import binary
from .host import USER, Host
from .machine import Machine
from .process import Argument, Failure, LocalProcess, Process, check_output


def rxe(*arguments: Argument) -> list[Argument]:
    return [binary("rxe"), *arguments]


def rxe_run(
    *command: Argument, netdev: str | None = None, options: tuple[Argument, ...] = ()
) -> list[Argument]:
    """The command line that runs a stock program on our libraries."""
    return rxe("run", *(["--netdev", netdev] if netdev else []), *options, "--", *command)


def start_daemon(
    host: Host, *arguments: Argument, env: Mapping[str, str] | None = None, user: int = USER
) -> LocalProcess:
    """Start `rxe-daemon` on the host's interface, and wait until it answers."""
    command = (binary("rxe-daemon"), "--netdev", host.netdev, *arguments)
    daemon = host.start(*command, env=env, user=user)
    daemon.wait_for(lambda: _answers(host, env, user), "the daemon to answer")
    return daemon


def _answers(host: Host, env: Mapping[str, str] | None, user: int) -> bool:
    try:
        return bool(check_output(*host.command(*rxe("status", "--json"), env=env, user=user)))
    except Failure:
        return False


def status(machine: Machine) -> Any:
    """The report of `rxe status --json`."""
    return json.loads(machine.query(*rxe("status", "--json")))


def wait_for_listener(machine: Machine, server: Process) -> None:
    """Wait until `server` listens through the connection manager, perhaps starting its daemon."""

    def listens() -> bool:
        with suppress(Failure):
            return bool(status(machine)["listeners"])
        machine.journal.pop()
        return False

    server.wait_for(listens, "a listener")


def counters(machine: Machine) -> Counter[str]:
    """The daemon's totals by name. Subtract two readings to see what happened between them."""
    return Counter(status(machine)["counters"])
