"""The harness keeps the promises that other tests rest on."""

from pathlib import Path

import pytest

from harness import ROOT_USER, Failure, Lab

RECEIVE = """
import socket
s = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
s.bind(("::", 4791))
print("bound", flush=True)
print(s.recv(9000).decode().strip())
"""


def send(host, address, text):
    host.run("bash", "-c", f"echo {text} >/dev/udp/{address}/4791")


def test_programs_run_without_privileges_unless_asked(host):
    assert host.run("ip", "link", "set", "lo", "mtu", 9000, check=False).returncode != 0
    host.run("ip", "link", "set", "lo", "mtu", 9000, user=ROOT_USER)


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
@pytest.mark.parametrize("link", ["veth", "bridge"])
def test_packets_cross_a_link_unless_dropped(lab, link, family):
    a, b = lab.pair() if link == "veth" else (lab.bridged_host(), lab.bridged_host())
    receiver = b.start("python3", "-c", RECEIVE)
    receiver.wait_for_output("bound")
    with b.losing(100):
        send(a, getattr(b, family), "lost")
        receiver.wait_for(lambda: b.dropped() == 1, "the drop")
    send(a, getattr(b, family), "kept")
    assert receiver.wait().stdout.split() == ["bound", "kept"]


def test_a_hang_is_reported_with_its_output(host):
    hung = host.start("sh", "-c", "echo $((6 * 7)); exec sleep 600")
    hung.wait_for_output("42")
    with pytest.raises(Failure, match=r"still running\]\n42"):
        hung.wait(timeout=0.1)


def test_detached_processes_end_with_the_lab():
    with Lab() as lab:
        pid = lab.host().run("sh", "-c", "setsid sleep 600 & echo $!").stdout.strip()
    assert not Path(f"/proc/{pid}/ns/net").exists()


def test_the_guest_offers_kernel_rxe_on_the_bridge(lab, kernel):
    assert f"::ffff:{kernel.ipv4}, RoCE v2" in kernel.run("ibv_devinfo", "-v").stdout
    server = kernel.start("qperf")
    kernel.wait_for_port(19765)
    lab.bridged_host().run("qperf", kernel.ipv6, "conf")
    assert server.kill().returncode == -9
