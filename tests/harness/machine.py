"""What every place that runs programs can do: a namespace, a guest or a remote peer."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path

from .process import TIMEOUT, Argument, Process, wait_until

TCP_LISTEN = "0A"


class Machine(ABC):
    """Has addresses and runs programs, by default in `directory`, which they may write to."""

    def __init__(self, name: str, directory: Path, journal: list[Process]) -> None:
        self.name = name
        self.directory = directory
        self.netdev = "lo"
        self.ipv4 = "127.0.0.1"
        self.ipv6 = "::1"
        self.port = ""
        """The machine's interface on the lab's switch, if it has one."""
        self.journal = journal
        self._serial = count()

    @abstractmethod
    def start(self, *command: Argument, env: Mapping[str, str] | None = None) -> Process:
        """Start a program in the background."""

    @abstractmethod
    def close(self) -> None:
        """End every process on the machine."""

    def run(
        self,
        *command: Argument,
        env: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
        check: bool = True,
    ) -> Process:
        """Run a program to its end."""
        return self.start(*command, env=env).wait(timeout, check)

    def query(self, *command: Argument, check: bool = True) -> str:
        """The output of a command that is not worth a place in the transcript."""
        process = self.run(*command, check=check)
        self.journal.remove(process)
        return process.stdout

    def listens_on(self, port: int) -> bool:
        """Whether a TCP socket listens on `port`."""
        rows = map(str.split, self.query("cat", "/proc/net/tcp", "/proc/net/tcp6").splitlines())
        return any(row[1].endswith(f":{port:04X}") and row[3] == TCP_LISTEN for row in rows)

    def wait_for_port(self, port: int, timeout: float = TIMEOUT) -> None:
        wait_until(lambda: self.listens_on(port), f"TCP port {port} on {self.name}", timeout)

    def _describe(self, command: Sequence[Argument]) -> str:
        return f"{self.name}$ {shlex.join(map(str, command))}"

    def _next_log(self) -> Path:
        logs = self.directory / ".logs"
        logs.mkdir(exist_ok=True)
        return logs / str(next(self._serial))
