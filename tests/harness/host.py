"""A test host: a network namespace with no route out."""

import os
import re
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from .machine import Machine
from .process import TIMEOUT, Argument, LocalProcess, Process, check_output, wait_until

# Two accounts that every Debian system has. Not `nobody`, whose id also means "unmapped".
ROOT_USER, USER, OTHER_USER = 0, 1, 2
ROCE_PORT = 4791
SEARCH_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def become_root() -> None:
    """Restart this program in a user namespace, unless it can already make hosts."""
    if os.geteuid():
        os.execvp("unshare", ["unshare", "--map-root-user", *sys.orig_argv])


def has_real_users() -> bool:
    """False in an ordinary user's namespace, where all users are one, without capabilities."""
    return int(Path("/proc/self/uid_map").read_text().split()[2]) > OTHER_USER


def _as_user(user: int) -> list[str]:
    if user == ROOT_USER:
        return []
    if has_real_users():
        return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    return ["setpriv", "--securebits=+noroot", "--bounding-set=-all", "--inh-caps=-all"]


class Host(Machine):
    """Has its own network, mounts and host name. Programs run unprivileged unless told not to."""

    def __init__(self, name: str, directory: Path, journal: list[Process]) -> None:
        super().__init__(name, directory, journal)
        # The namespaces last while `cat` has its input, so they cannot outlive this process.
        setup = f"""
            mount -t sysfs sysfs /sys; hostname {name}; ip link set lo up
            echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
            echo ready; exec cat
        """
        command = ["unshare", "--net", "--mount", "--uts", "sh", "-ec", setup]
        self._holder = LocalProcess(f"namespace {name}", self._next_log(), command)
        self._holder.wait_for_output("^ready")

    @property
    def pid(self) -> int:
        """A process in the host's namespaces, as `nsenter --target` and `ip ... netns` take."""
        return self._holder.pid

    def command(
        self, *command: Argument, env: Mapping[str, str] | None = None, user: int = USER
    ) -> list[str]:
        """The command line that runs `command` here. Each wrapper execs, keeping the pid."""
        home = self.directory / f"home-{user}"
        if not home.exists():
            home.mkdir(0o700)
            if has_real_users():
                os.chown(home, user, user)
        variables = {"PATH": SEARCH_PATH, "HOME": home, "RUST_BACKTRACE": "1", **(env or {})}
        return [
            *("nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"),
            *_as_user(user),
            *("env", "-i", f"--chdir={self.directory}"),
            *(f"{name}={value}" for name, value in variables.items()),
            *map(str, command),
        ]

    def start(
        self, *command: Argument, env: Mapping[str, str] | None = None, user: int = USER
    ) -> LocalProcess:
        wrapped = self.command(*command, env=env, user=user)
        process = LocalProcess(self._describe(command), self._next_log(), wrapped)
        self.journal.append(process)
        return process

    def run(
        self,
        *command: Argument,
        env: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
        check: bool = True,
        user: int = USER,
    ) -> LocalProcess:
        return self.start(*command, env=env, user=user).wait(timeout, check)

    def configure(self, script: str, stdin: str = "") -> str:
        """Run shell commands as root, stopping at the first failure, and return their output."""
        return check_output(*self.command("sh", "-ec", script, user=ROOT_USER), stdin=stdin)

    def bring_up(self, netdev: str, ipv4: str, ipv6: str, mac: str, mtu: int) -> None:
        self.netdev, self.ipv4, self.ipv6 = netdev, ipv4, ipv6
        self.configure(f"""
            ip address add {ipv4}/24 dev {netdev}
            ip address add {ipv6}/64 dev {netdev} nodad
            ip link set {netdev} address {mac} mtu {mtu} up
        """)

    def wait_for_link(self) -> None:
        """Wait until the interface has its link-local address, the last thing to appear."""
        show = f"ip -6 address show dev {self.netdev} scope link -tentative"
        wait_until(lambda: self.configure(show), f"{self.netdev} on {self.name}")

    @contextmanager
    def dropping(self, *matches: str, family: str = "inet", hook: str = "input") -> Iterator[None]:
        """Drop the RoCE packets that any of some nftables expressions match ("" for all).

        A batch that has not been segmented yet counts as one packet.
        """
        table = f"{family} drop{next(self._serial)}"
        rules = f"""
            add table {table}
            add chain {table} roce {{ type filter hook {hook} priority 0; }}
        """
        for match in matches:
            rules += f"add rule {table} roce udp dport {ROCE_PORT} {match} counter drop\n"
        self.configure("nft -f -", stdin=rules)
        try:
            yield
        finally:
            self.configure(f"nft delete table {table}")

    @contextmanager
    def losing(self, percent: float) -> Iterator[None]:
        """Lose a random share of the RoCE packets that arrive."""
        with self.dropping(f"numgen random mod 100000 offset 1 <= {round(percent * 1000)}"):
            yield

    def drops_by_rule(self) -> list[int]:
        """How many packets each rule now in force has dropped."""
        return list(map(int, re.findall(r"packets (\d+)", self.configure("nft list ruleset"))))

    def dropped(self) -> int:
        return sum(self.drops_by_rule())

    def pids(self) -> list[int]:
        """Every process on the host, those that detached themselves included."""
        namespace = os.readlink(f"/proc/{self.pid}/ns/net")
        found = []
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(entry / "ns/net") == namespace:
                    found.append(int(entry.name))
        return [pid for pid in found if pid != self.pid]

    def close(self) -> None:
        def all_gone() -> bool:
            pids = self.pids()
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        wait_until(all_gone, f"the processes on {self.name} to die")
        self._holder.kill()
