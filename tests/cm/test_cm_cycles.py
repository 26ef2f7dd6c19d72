"""Many connections, and what becomes of them when a process or the daemon goes."""

import os
import re
import time
from pathlib import Path

import pytest

from harness import compile_c, rxe, rxe_run, start_daemon, status, wait_until

CYCLES = Path(__file__).with_name("cycles.c")


class Rig:
    """A daemon on each host, with the server of cycles.c on one and its client on the other."""

    def __init__(self, pair):
        self.hosts = pair
        self.daemons = [start_daemon(host) for host in pair]
        self.server = pair[0].start(*rxe_run(compile_c(CYCLES), "server", pair[0].ipv4))
        self.server.wait_for_output("listening")
        self.client = pair[1].start(*rxe_run(compile_c(CYCLES), "client", pair[0].ipv4))
        self.commands = 0

    def command(self, text):
        self.commands += 1
        self.client.write(f"{text}\n")
        self.client.wait_for_output(f"command {self.commands} took", timeout=900)

    def seconds_until_idle(self, act):
        start = time.monotonic()
        act()
        return float(self.server.wait_for_output(r"idle at (\S+)\n")[1]) - start

    def usage(self):
        """Private memory in KiB and descriptors, for each of the four processes."""
        pids = [process.pid for process in (*self.daemons, self.server, self.client)]
        texts = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
        memory = [int(re.search(r"RssAnon:\s+(\d+)", text)[1]) for text in texts]
        return memory, [len(os.listdir(f"/proc/{pid}/fd")) for pid in pids]


@pytest.fixture
def rig(pair):
    return Rig(pair)


@pytest.mark.parametrize("cycles", [300, pytest.param(10_000, marks=pytest.mark.soak)])
def test_connecting_and_closing_leaves_memory_and_descriptors_flat(rig, cycles):
    # The daemon remembers its last 1,024 requests, which the first third of the soak fills.
    rig.command(f"cycle {cycles // 3}")
    memory, descriptors = rig.usage()
    rig.command(f"cycle {cycles}")
    memory_after, descriptors_after = rig.usage()
    assert descriptors_after == descriptors
    assert max(after - before for before, after in zip(memory, memory_after, strict=True)) < 256


def test_a_killed_peer_is_reported_within_a_second(rig):
    rig.command("hold 100")
    assert rig.seconds_until_idle(rig.client.kill) < 1


@pytest.mark.full
def test_all_of_a_killed_peers_ten_thousand_connections_are_reported(rig):
    rig.command("hold 10000")
    rig.client.kill()
    rig.server.wait_for_output("idle at")


def test_a_daemon_that_is_told_to_stop_disconnects_its_peers(rig):
    rig.command("hold 100")
    rig.daemons[1].stop()
    rig.server.wait_for_output("idle at")


def test_a_removed_device_is_reported_at_both_ends(rig):
    rig.command("hold 1")
    rig.hosts[1].run(*rxe("link", "del", "rxe0"))
    rig.server.wait_for_output("idle at")
    rig.hosts[0].run(*rxe("link", "del", "rxe0"))
    rig.server.wait_for_output("DEVICE_REMOVAL")


def test_a_killed_daemon_is_reported_to_every_id_and_wakes_the_reader(rig):
    rig.command("hold 2")
    rig.daemons[0].kill()
    assert rig.server.wait().stdout.count("DEVICE_REMOVAL") == 3
    assert "no more events: No such device" in rig.server.stdout


def test_a_listener_is_listed_until_its_process_dies(rig):
    [listener] = status(rig.hosts[0])["listeners"]
    assert (listener["pid"], listener["port"]) == (rig.server.pid, 7471)
    rig.server.kill()
    wait_until(lambda: not status(rig.hosts[0])["listeners"], "the listener to go")
