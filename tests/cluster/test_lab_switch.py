"""The lab's switch. Times are only checked from below, where a busy machine cannot matter."""

import json
import re

import pytest

from harness.cluster import RPING, start_lab
from harness.process import check_output

ROUNDS = 20


def pingpong(host, size, *options):
    """Returns the seconds that it took, and the client's counters."""
    program = f"ibv_rc_pingpong -g 1 -e -c -n {ROUNDS} -s {size}"
    script = f"""
        {program} >/dev/null & until ss -Hltn | grep -q 18515; do sleep .05; done
        rxe on 2 {program} host1; rxe on 2 rxe status --json
    """
    output = start_lab(host, script, *options).wait().stdout
    seconds = float(re.search(r"iters in ([\d.]+) seconds", output)[1])
    return seconds, json.loads(output.splitlines()[-1])["counters"]


@pytest.mark.parametrize("switch", [(), ("--delay", "0")], ids=["bridge", "taps"])
@pytest.mark.parametrize("mtu, path_mtu", [(700, 512), (9000, 4096)])
def test_the_mtu_sets_the_path_mtu_and_full_packets_pass(host, mtu, path_mtu, switch):
    script = "ibv_devinfo" + RPING.replace("-C 5", "-C 5 -S 20000").replace(" -v", "")
    output = start_lab(host, script, "--mtu", mtu, *switch).wait().stdout
    assert re.search(rf"active_mtu:\s+{path_mtu} ", output)


def test_each_way_takes_the_delay(host):
    seconds, _ = pingpong(host, 64, "--delay", "10ms")
    assert seconds >= ROUNDS * 2 * 0.010


def test_no_host_receives_faster_than_the_rate(host):
    seconds, _ = pingpong(host, 32768, "--rate", "20Mb")
    assert seconds >= ROUNDS * 2 * 32768 * 8 / 20e6


def test_loss_takes_about_its_share_of_any_traffic(host):
    sent = 2000
    script = f"""
        rxe on 2 python3 -c "import socket
s = socket.socket(type=socket.SOCK_DGRAM)
s.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
for _ in range({sent}): s.sendto(b'', ('192.0.2.255', 9))"
        until [ "$(cat /sys/class/net/eth0/statistics/rx_packets)" -gt {sent * 0.6:.0f} ]
        do sleep .05; done
        # Whatever answers this has come through the same queue, after all those.
        rxe on 2 bash -c 'true </dev/tcp/host1/9' 2>&1 | grep -q refused
        cat /sys/class/net/eth0/statistics/rx_packets
    """
    assert int(start_lab(host, script, "--loss", "25%").wait().stdout) < sent * 0.9


def test_the_capture_holds_each_packet_once_as_it_was_on_the_wire(host):
    script = f"{RPING} rxe on 1 rxe status --json"
    output = start_lab(host, script, "--pcap", "lab.pcap").wait().stdout
    fields = ("-T", "fields", "-e", "eth.src", "-e", "ip.dst", "-e", "infiniband.bth.opcode")
    listing = check_output("tshark", "-r", host.directory / "lab.pcap", "-Y", "infiniband", *fields)
    packets = [tuple(line.split()) for line in listing.splitlines()]
    read_request, write_only = "12", "10"
    for opcode in read_request, write_only:
        resent = json.loads(output.splitlines()[-1])["counters"]["resends"]
        assert 5 <= packets.count(("02:00:00:00:00:01", "192.0.2.2", opcode)) <= 5 + resent


def test_a_capture_that_cannot_be_written_stops_the_lab_before_its_command(host):
    refused = start_lab(host, "echo ran", "--pcap", "/dev/full").wait(check=False)
    assert (refused.returncode, refused.stdout) == (125, "")
    assert 'cannot capture to "/dev/full"' in refused.stderr
