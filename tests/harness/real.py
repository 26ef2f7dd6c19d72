"""Machines outside any lab: this one, and one that a shell command such as `ssh` reaches."""

import shlex
import signal
from collections.abc import Mapping
from pathlib import Path

from .machine import Machine
from .process import Argument, LocalProcess, Process, check_output, status_from_shell


def _with_environment(env: Mapping[str, str] | None, *command: Argument) -> list[str]:
    return ["env", *(f"{name}={value}" for name, value in (env or {}).items()), *map(str, command)]


class ThisMachine(Machine):
    def start(self, *command: Argument, env: Mapping[str, str] | None = None) -> Process:
        words = _with_environment(env, *command)
        process = LocalProcess(self._describe(command), self._next_log(), words)
        self.journal.append(process)
        return process

    def close(self) -> None:
        """The lab ends the processes in its journal, and there are no others."""


class RemoteMachine(Machine):
    """`shell` is a command that runs its last argument, a script, on the other machine."""

    def __init__(self, shell: str, name: str, directory: Path, journal: list[Process]) -> None:
        super().__init__(name, directory, journal)
        self._shell = shlex.split(shell)
        self.scratch = Path(self.script("mktemp -d").strip())

    def script(self, script: str, stdin: str = "") -> str:
        return check_output(*self._shell, script, stdin=stdin)

    def upload(self, source: Path) -> Path:
        copy = self.scratch / source.name
        self.script(f"cat >{shlex.quote(str(copy))}", stdin=source.read_text())
        return copy

    def start(self, *command: Argument, env: Mapping[str, str] | None = None) -> Process:
        # Killing `ssh` leaves its command running, so the command ends with its input.
        script = f"""
            exec 3<&0; {shlex.join(_with_environment(env, *command))} & job=$!
            (read -r _ <&3; kill -KILL $job) >/dev/null 2>&1 & watcher=$!
            wait $job; status=$?; kill $watcher 2>/dev/null; exit $status
        """
        process = _RemoteProcess(self._describe(command), self._next_log(), [*self._shell, script])
        self.journal.append(process)
        return process

    def close(self) -> None:
        self.script(f"rm -r {shlex.quote(str(self.scratch))}")


class _RemoteProcess(LocalProcess):
    @property
    def returncode(self) -> int | None:
        status = super().returncode
        return status and status_from_shell(status)

    def send_signal(self, number: int) -> None:
        assert number == signal.SIGKILL, "a remote process can only be killed"
        self.close_input()
