"""The SRP example serves a file to Linux's `ib_srp` on kernel rxe, and refuses bad commands."""

import os
import random
import re
from pathlib import Path

import pytest

from harness import boot, compile_c, counters, example, rxe_run, start_daemon, status, wait_until

INITIATOR = Path(__file__).with_name("srp-initiator.c")
PORT, LENGTH, SLICE = 7471, 2 << 20, 32 << 10
LOGINS = 50

# The guest has no other disk, so the unit is sda.
STEPS = f"""
    log_in() {{
        # The kernel remembers a target for a moment after its SCSI host has gone.
        until echo "id_ext=1,ioc_guid=2,dest=$TARGET:{PORT}" 2>/tmp/refusal \\
            >/sys/class/infiniband_srp/*/add_target; do grep 'File exists' /tmp/refusal; done
        until [ -b /dev/sda ] && dd if=/dev/sda of=/dev/null count=1 status=none; do sleep 0.1; done
    }}
    log_out() {{
        echo 1 >/sys/class/srp_remote_ports/*/delete
        while compgen -G '/sys/class/scsi_host/*' >/dev/null || [ -e /dev/sda ]; do sleep 0.05; done
    }}
"""
# Each login writes its own slice. Every fifth ends in the middle of reading and rewriting the rest.
MANY_LOGINS = f"""
    for round in $(seq 0 {LOGINS - 1}); do
        log_in
        dd if=data of=/dev/sda bs={SLICE} count=1 skip=$round seek=$round oflag=direct status=none
        if ((round % 5 == 4)); then
            rm -f /tmp/busy
            while dd if=/dev/sda of=/dev/sda bs=128K skip=13 seek=13 iflag=direct oflag=direct \\
                conv=nocreat status=none; do : >/tmp/busy; done &
            until [ -e /tmp/busy ]; do sleep 0.05; done
        fi
        log_out
        wait
    done
"""


class Target:
    def __init__(self, host):
        self.host, self.disk = host, host.directory / "disk"
        start_daemon(host)
        self.disk.write_bytes(random.randbytes(LENGTH))
        self.disk.chmod(0o666)
        self.start()

    def start(self):
        # On one CPU it has one shard. Each further one would look like a leak when it starts.
        alone = ("taskset", "-c", max(os.sched_getaffinity(0)), example("srp"))
        self.process = self.host.start(*alone, self.disk, f"{self.host.ipv4}:{PORT}")
        self.process.wait_for_output("^serving")

    def holdings(self):
        """Its descriptors and threads, once no session is left."""

        def is_idle():
            return not any(client["qps"] for client in status(self.host)["clients"])

        self.process.wait_for(is_idle, "the target to destroy its queue pairs")
        return [len(os.listdir(f"/proc/{self.process.pid}/{kind}")) for kind in ("fd", "task")]


def test_a_malformed_or_out_of_range_command_gets_a_scsi_error_and_changes_nothing(pair):
    target, written = Target(pair[0]), 768 << 10
    expected = b"\x5a" * written + target.disk.read_bytes()[written:]
    pair[1].run(*rxe_run(compile_c(INITIATOR), target.host.ipv4, netdev="eth0"))
    target.holdings()
    assert target.disk.read_bytes() == expected


class Initiator:
    def __init__(self, lab):
        self.target, self.guest = Target(lab.bridged_host()), boot(lab)
        self.guest.load_modules("crc32c_generic", "ib_srp", "sd_mod")
        self.data = random.randbytes(LENGTH)
        (self.guest.directory / "data").write_bytes(self.data)

    def start(self, script):
        env = {"TARGET": self.target.host.ipv4}
        return self.guest.start("bash", "-ec", STEPS + script, env=env)

    def run(self, script, timeout=120):
        return self.start(script).wait(timeout)

    def read_back(self):
        self.run("dd if=/dev/sda of=read bs=1M iflag=direct")
        return (self.guest.directory / "read").read_bytes()


@pytest.fixture
def initiator(lab):
    initiator = Initiator(lab)
    yield initiator
    assert not re.search("BUG|WARNING|Oops", initiator.guest.query("dmesg"))


@pytest.mark.full
def test_the_kernel_reads_back_what_it_wrote_and_is_told_of_bad_commands(initiator):
    target = initiator.target
    initiator.run("log_in; dd if=data of=/dev/sda bs=1M oflag=direct conv=fsync")
    assert initiator.read_back() == initiator.data == target.disk.read_bytes()
    assert counters(target.host)["bytes_received"] >= LENGTH
    for cdb, sense in (
        ("28 00 00 00 10 00 00 00 01 00", "Logical block address out of range"),
        ("28 e0 00 00 00 00 00 00 01 00", "Invalid field in cdb"),
        ("c7 00 00 00 00 00 00 00 00 00", "Invalid command operation code"),
    ):
        assert sense in initiator.run(f"! sg_raw -r 512 /dev/sda {cdb}").output
    initiator.run("sg_reset --device /dev/sda; log_out")


@pytest.mark.full
def test_fifty_logins_and_logouts_some_under_load_leave_no_leak_and_no_wrong_byte(initiator):
    target, written = initiator.target, LOGINS * SLICE
    expected = initiator.data[:written] + target.disk.read_bytes()[written:]
    initiator.run("log_in; log_out")
    before = target.holdings()
    initiator.run(MANY_LOGINS, timeout=900)
    wait_until(lambda: target.holdings() <= before, "the target to hold no more than before")
    said = target.process.stdout
    assert said.count("logged in") == said.count("logged out") > LOGINS
    assert target.disk.read_bytes() == expected
    assert "ib_srp" not in initiator.guest.query("rdma", "resource", "show", "qp")


@pytest.mark.full
def test_a_target_that_is_killed_and_restarted_under_load_loses_no_byte(initiator):
    target = initiator.target
    initiator.run("""
        log_in; cd /sys/class/srp_remote_ports/*
        echo 1 >reconnect_delay; echo off >fast_io_fail_tmo
    """)
    writer = initiator.start("dd if=data of=/dev/sda bs=4K oflag=direct")
    writer.wait_for(lambda: target.disk.read_bytes().startswith(initiator.data[:SLICE]), "data")
    target.process.kill()
    assert target.disk.read_bytes() != initiator.data, "the target died too late to prove anything"
    target.start()
    writer.wait()
    assert initiator.read_back() == initiator.data == target.disk.read_bytes()
    initiator.run("log_out")
    target.holdings()
