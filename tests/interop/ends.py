"""The two ends of an interop test: a machine, and the RDMA stack that programs use on it."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from harness import Argument, Machine, Process, binary, compile_c
from harness.real import RemoteMachine

SOURCES = Path(__file__).with_name("scenario")


def build_scenario(compile: Callable[..., Path] = compile_c) -> Path:
    main = SOURCES / "main.c"
    others = sorted(set(SOURCES.glob("*.c")) - {main})
    return compile(main, *others, name="scenario")


def build_scenario_on(peer: RemoteMachine) -> Path:
    files = [peer.upload(source) for source in sorted(SOURCES.iterdir())]
    program = peer.scratch / "scenario"
    sources = [file for file in files if file.suffix == ".c"]
    peer.run("cc", "-O1", "-o", program, *sources, "-lrdmacm", "-libverbs")
    return program


class End:
    """Programs run as they are, on the machine's kernel driver."""

    is_ours = False

    def __init__(self, machine: Machine, scenario: Path | None = None) -> None:
        self.machine = machine
        self.scenario = scenario or build_scenario()

    def start(self, *command: Argument) -> Process:
        return self.machine.start(*command)

    def device(self, address: str) -> tuple[str, int]:
        """The name of the device that has `address`, and its GID index."""
        name, index = self.start(self.scenario, "device", address).wait().stdout.split()
        return name, int(index)

    def has_listener(self, port: int) -> bool:
        """Whether the connection manager listens on `port`."""
        ids = self.machine.query("rdma", "resource", "show", "cm_id")
        return bool(re.search(rf"state LISTEN .*src-addr \S+:{port}\b", ids))


class OurEnd(End):
    """Programs run under `rxe run`."""

    is_ours = True

    def __init__(
        self,
        machine: Machine,
        scenario: Path | None = None,
        rxe: Path | None = None,
        options: Callable[[], list[Argument]] = list,
    ) -> None:
        super().__init__(machine, scenario)
        self.rxe = rxe or binary("rxe")
        self._options = options

    def start(self, *command: Argument) -> Process:
        run = (self.rxe, "run", "--netdev", self.machine.netdev, *self._options())
        return self.machine.start(*run, "--", *command)

    def has_listener(self, port: int) -> bool:
        # Until the program has started the daemon there is no status.
        report = self.machine.query(self.rxe, "status", "--json", check=False)
        listeners = json.loads(report)["listeners"] if report else []
        return any(listener["port"] == port for listener in listeners)
