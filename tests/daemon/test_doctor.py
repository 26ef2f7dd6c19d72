"""Each diagnosis of `rxe doctor`, with the fault set up for it."""

import signal

import pytest

from harness import rxe, rxe_run, start_daemon, wait_for_listener, wait_until

from .scripts import examine, python, start_script

FAMILIES = pytest.mark.parametrize("family", ["ipv4", "ipv6"])


def add_rule(host, chain, rule):
    rules = f"table inet fault {{ chain rules {{ type {chain}; udp dport 4791 {rule}; }}; }}"
    host.configure("nft -f -", stdin=rules + "\n")


@pytest.fixture
def served(pair):
    for host in pair:
        start_daemon(host)
    return pair


@FAMILIES
def test_a_healthy_path_gets_a_clean_bill(served, family):
    here, peer = served
    report = here.run(*rxe("doctor", getattr(peer, family))).stdout
    assert "answers on UDP port 4791" in report and "the path carries MTU 1024" in report
    assert "PROBLEM" not in report and "\x1b" not in report


def test_a_distant_peer_that_is_connected_already_is_not_taken_for_a_firewall(pair):
    here, peer = pair
    start_daemon(here)
    start_daemon(peer, env={"RXE_FAULT": "delay=100ms"})
    wait_for_listener(peer, peer.start(*rxe_run("rping", "-s", "-a", peer.ipv4)))
    client = here.start(*rxe_run("rping", "-c", "-v", "-a", peer.ipv4))
    client.wait_for_output("ping data")
    client.send_signal(signal.SIGSTOP)
    assert examine(here, peer.ipv4)["peer"].startswith("ok")


def test_a_missing_daemon_is_found_and_the_peer_is_checked_all_the_same(pair):
    here, peer = pair
    start_daemon(peer)
    found = examine(here, "fe80::ff:fe00:2%eth0")
    assert found["daemon"].startswith("problem: no rxe daemon") and "--netdev" in found["daemon"]
    assert found["port"].startswith("ok") and found["peer"].startswith("ok")


def test_a_port_held_by_a_process_is_found(host):
    holder = start_script(host, "s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 4791))")
    assert f"held by python3 (pid {holder.pid}) | end it" in examine(host)["port"]


def test_kernel_rxe_is_found_on_the_port_and_recognised_as_a_peer(lab, kernel):
    assert "held by kernel rxe | remove its links" in examine(kernel)["port"]
    found = examine(lab.bridged_host(), kernel.ipv4)
    assert found["peer"].startswith("ok") and "only an rxe daemon can confirm" in found["mtu"]


def test_small_socket_buffers_are_a_warning(host):
    start_daemon(host, "--socket-buffer", "64KiB")
    found = examine(host)["buffers"]
    assert found.startswith("warning: socket buffers are 64 KiB") and "rmem_max" in found


def test_an_interface_that_is_down_or_has_no_address_is_found(host):
    start_daemon(host)
    host.configure("ip address flush dev lo")
    wait_until(lambda: "has no address" in examine(host)["device"], "the diagnosis")
    host.configure("ip link set lo down")
    wait_until(lambda: "is down | `sudo ip link set lo up`" in examine(host)["device"], "the next")


def test_packets_already_dropped_for_their_icrc_are_explained(host):
    start_daemon(host)
    send = "socket.socket(socket.AF_INET6, socket.SOCK_DGRAM).sendto(bytes(32), ('::1', 4791))"
    host.run(*python(send))
    assert "wrong ICRC" in wait_until(lambda: examine(host).get("counters"), "the warning")


def test_a_peer_with_no_route_or_no_device_for_its_route_is_found(pair):
    here, peer = pair
    start_daemon(peer)
    start_daemon(here, "--netdev", "lo")
    assert "no route to 198.51.100.1" in examine(here, "198.51.100.1")["route"]
    here.run(*rxe("link", "del", "rxe0"))
    assert "no RDMA device | rxe link add NAME --netdev eth0" in examine(here, peer.ipv4)["route"]


def test_a_peer_that_is_not_there_is_unreachable(pair):
    here, _ = pair
    here.configure("echo 50 >/proc/sys/net/ipv4/neigh/eth0/retrans_time_ms")
    assert "192.0.2.99 is unreachable" in examine(here, "192.0.2.99")["peer"]


@FAMILIES
def test_a_peer_without_a_daemon_is_told_from_a_missing_one(pair, family):
    here, peer = pair
    assert "is up, but UDP port 4791 is closed" in examine(here, getattr(peer, family))["peer"]


@pytest.mark.parametrize(
    ("side", "hook", "rule", "diagnosis"),
    [
        (0, "output", "drop", "this host's firewall stops RoCE"),
        (0, "input", "drop", "a firewall stops those that it sends here"),
        (1, "input", "drop", "it is down, or a firewall drops RoCE"),
        (1, "input", "reject with icmpx admin-prohibited", "a firewall refuses RoCE"),
    ],
)
def test_a_firewall_is_found_wherever_it_is(served, side, hook, rule, diagnosis):
    add_rule(served[side], f"filter hook {hook} priority 0", rule)
    found = examine(served[0], served[1].ipv4)["peer"]
    assert diagnosis in found and "allow UDP port 4791" in found


@FAMILIES
def test_a_path_that_silently_drops_long_packets_is_measured(lab, family):
    here, peer = lab.pair(mtu=4000)
    peer.configure("ip link set eth0 mtu 1500")
    for host in here, peer:
        start_daemon(host)
    found = examine(here, getattr(peer, family))["mtu"]
    assert "it carries 1024, and eth0 offers 2048" in found and "eth0 mtu 1500" in found


def test_a_route_with_a_small_mtu_is_found(served):
    here, peer = served
    here.configure(f"ip route add {peer.ipv4} dev eth0 mtu 1000")
    assert "it carries 512, and eth0 offers 1024" in examine(here, peer.ipv4)["mtu"]


def test_translation_of_the_source_is_found(served):
    here, peer = served
    here.configure("ip address add 192.0.2.50/24 dev eth0")
    add_rule(here, "nat hook postrouting priority 100", "snat ip to 192.0.2.50")
    found = examine(here, peer.ipv4)["icrc"]
    assert "address translation breaks the ICRC" in found and "arrive from 192.0.2.50" in found


def test_translation_of_the_destination_is_found(served):
    here, peer = served
    add_rule(here, "nat hook output priority -100", f"dnat ip6 to {peer.ipv6}")
    assert "2001:db8::50 are redirected" in examine(here, "2001:db8::50")["icrc"]
