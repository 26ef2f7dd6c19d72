"""Running programs, with their output in files and a deadline on every wait."""

import os
import re
import shlex
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self, TypeVar

Argument = str | int | Path
T = TypeVar("T")

# Deadlines only catch hangs, so they leave room for a heavily loaded machine.
TIMEOUT = 120.0
SHOWN_CHARACTERS = 6000


class Failure(AssertionError):
    """A program failed, or something awaited did not happen."""


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT) -> T:
    """Poll `condition` until it returns something true, and return that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise Failure(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def check_output(*command: Argument, cwd: Path | None = None, stdin: str = "") -> str:
    """Run a set-up command outside any test host, and return its standard output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"{shlex.join(words)}: status {done.returncode}\n{done.stdout}{done.stderr}")
    return done.stdout


def status_from_shell(status: int) -> int:
    """A shell reports death by signal N as 128 + N, and `Process` as -N."""
    return 128 - status if 0 < status - 128 < signal.SIGRTMIN else status


class Process(ABC):
    """A program started on some machine, whose output goes to `log`.out and `log`.err."""

    def __init__(self, description: str, log: Path) -> None:
        self.description = description
        self.stdout_path = log.with_suffix(".out")
        self.stderr_path = log.with_suffix(".err")
        self.stdout_path.touch()
        self.stderr_path.touch()

    @property
    @abstractmethod
    def pid(self) -> int:
        """The process id, on the machine where it runs."""

    @property
    @abstractmethod
    def returncode(self) -> int | None:
        """The exit status (negative for a signal), or None while it runs."""

    @abstractmethod
    def send_signal(self, number: int) -> None:
        """Send a signal to the process, if it still runs."""

    @property
    def stdout(self) -> str:
        return self.stdout_path.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_path.read_text(errors="replace")

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def wait(self, timeout: float = TIMEOUT, check: bool = True) -> Self:
        """Wait for the exit, which must be successful unless `check` is false."""
        try:
            wait_until(lambda: self.returncode is not None, "the exit", timeout)
        except Failure as failure:
            raise Failure(f"{failure} of\n{self.report()}") from None
        if check and self.returncode:
            raise Failure(self.report())
        return self

    def wait_for(self, condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT) -> T:
        """Like `wait_until`, but gives up as soon as this process has exited."""

        def attempt() -> T | None:
            exited = self.returncode is not None
            result = condition()
            if exited and not result:
                raise Failure(f"exited while waiting for {what}")
            return result

        try:
            return wait_until(attempt, what, timeout)
        except Failure as failure:
            raise Failure(f"{failure}\n{self.report()}") from None

    def wait_for_output(self, pattern: str, timeout: float = TIMEOUT) -> re.Match[str]:
        """Wait for a regular expression. C programs may need `stdbuf -oL` to print in time."""
        return self.wait_for(lambda: re.search(pattern, self.output, re.M), repr(pattern), timeout)

    def stop(self, number: int = signal.SIGTERM) -> Self:
        """Send a signal and wait for the exit, whatever its status."""
        self.send_signal(number)
        return self.wait(check=False)

    def kill(self) -> Self:
        return self.stop(signal.SIGKILL)

    def report(self) -> str:
        """The command, its state and the end of its output."""
        state = "still running" if self.returncode is None else f"status {self.returncode}"
        streams = (text[-SHOWN_CHARACTERS:].rstrip() for text in (self.stdout, self.stderr))
        return "\n".join([f"{self.description} [{state}]", *filter(None, streams)])


class LocalProcess(Process):
    """A child of this process. Its standard input is a pipe that stays open."""

    def __init__(self, description: str, log: Path, command: Sequence[str]) -> None:
        super().__init__(description, log)
        with self.stdout_path.open("ab") as stdout, self.stderr_path.open("ab") as stderr:
            self._child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=stdout, stderr=stderr, start_new_session=True
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        status = self._child.poll()
        if status is not None:
            self.close_input()
        return status

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def write(self, text: str) -> None:
        """Send `text` to the standard input."""
        assert self._child.stdin
        with suppress(BrokenPipeError):
            os.write(self._child.stdin.fileno(), text.encode())

    def close_input(self) -> None:
        assert self._child.stdin
        self._child.stdin.close()
