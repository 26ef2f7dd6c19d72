"""iSER: `tgtd` on our libraries serves a disk to the Linux initiator on kernel rxe."""

import random

import pytest

from harness import boot, counters, rxe_run, start_daemon, status

TARGET, INITIATOR = "iqn.2026-01.test:target", "iqn.2026-01.test:initiator"
ROUNDS, LENGTH = 20, 2 << 20

START_INITIATOR = f"""
    mount -t tmpfs tmpfs /etc/iscsi
    mkdir -p /run/lock/iscsi
    echo InitiatorName={INITIATOR} >/etc/iscsi/initiatorname.iscsi
    touch /etc/iscsi/iscsid.conf
    iscsid
"""
# The guest has no other disk, so the LUN is sda.
SESSION = """
    "$@" --login
    until [ -b /dev/sda ] && dd if=/dev/sda of=/dev/null count=1 status=none; do sleep 0.1; done
    dd if=written of=/dev/sda bs=512K oflag=direct
    dd if=/dev/sda of=read bs=512K iflag=direct
    "$@" --logout
    while [ -e /dev/sda ]; do sleep 0.1; done
"""


def serve(host, disk):
    env = {"TGT_IPC_SOCKET": str(host.directory / "tgtd")}
    tgtd = host.start(*rxe_run("tgtd", "--foreground"), env=env)
    tgtd.wait_for(lambda: status(host)["listeners"], "tgtd to listen")
    tgtd.wait_for((host.directory / "tgtd.0").exists, "tgtd's management socket")
    for step in (
        f"--op new --mode target -T {TARGET}",
        f"--op new --mode logicalunit --lun 1 -b {disk}",
        "--op bind --mode target -I ALL",
        f"--op bind --mode target -Q {INITIATOR}",
    ):
        host.run("tgtadm", "--lld", "iser", "--tid", 1, *step.split(), env=env)
    return tgtd


@pytest.mark.full
def test_the_kernels_initiator_logs_in_writes_reads_and_logs_out_twenty_times(lab):
    host, guest = lab.bridged_host(), boot(lab)
    start_daemon(host)
    disk = host.directory / "disk"
    disk.write_bytes(bytes(LENGTH))
    disk.chmod(0o666)
    tgtd = serve(host, disk)

    guest.load_modules("crc32c_generic", "ib_iser", "sd_mod")
    guest.run("sh", "-ec", START_INITIATOR)
    node = ("iscsiadm", "-m", "node", "-T", TARGET, "-p", f"{host.ipv4}:3260", "-I", "iser")
    guest.run(*node, "-o", "new")

    for _ in range(ROUNDS):
        data, before = random.randbytes(LENGTH), counters(host)
        (guest.directory / "written").write_bytes(data)
        guest.run("sh", "-ec", SESSION, "sh", *node)
        copies = {"on the disk": disk, "read back": guest.directory / "read"}
        assert not [name for name, file in copies.items() if file.read_bytes() != data]
        moved = counters(host) - before
        assert moved["bytes_received"] >= LENGTH and moved["bytes_sent"] >= LENGTH

    def no_queue_pair_is_left():
        return not any(client["qps"] for client in status(host)["clients"])

    tgtd.wait_for(no_queue_pair_is_left, "tgtd to destroy its queue pairs")
    assert tgtd.returncode is None
