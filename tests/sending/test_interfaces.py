"""A device's addresses and routes are those that the kernel has for its interface's index."""

import pytest

from harness import rxe_run, start_daemon, status, wait_for_listener, wait_until

from .traffic import Traffic


def gids(host):
    return {gid["address"] for gid in status(host)["devices"][0]["gids"]}


def add_rail(near, far):
    near.configure(f"ip link add eth1 type veth peer eth1 netns {far.pid}")


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_a_device_sends_on_its_own_rail_even_where_any_address_can_be_bound(pair, family):
    near, far = pair
    add_rail(near, far)
    for number, host in enumerate(pair, 11):
        host.bring_up(
            "eth1", f"192.0.2.{number}", f"2001:db8::{number}", f"2:0:0:0:1:{number}", 1500
        )
        host.configure("echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore")
    for host in pair:
        host.wait_for_link()
        start_daemon(host)
    near.configure(f"""
        echo 1 >/proc/sys/net/{family}/ip_nonlocal_bind
        ip route add {getattr(far, family)} dev eth0
    """)
    traffic = Traffic("ud", 64, 10, getattr(near, family))
    receivers, peers = zip(
        *(traffic.receive(far, getattr(far, family)) for _ in range(2)), strict=True
    )
    traffic.send(near, peers)
    for receiver in receivers:
        receiver.wait()


def test_a_renamed_interface_still_carries_traffic(served):
    near, far = served
    near.configure("ip link set eth0 down; ip link set eth0 name wan up")
    wait_until(lambda: status(near)["devices"][0]["netdev"] == "wan", "the new name")
    for host in served:
        wait_until(lambda: status(host)["devices"][0]["state"] == "ACTIVE", "the link")  # noqa: B023
    traffic = Traffic("ud", 64, 10, near.ipv4)
    receiver, peer = traffic.receive(far, far.ipv4)
    traffic.send(near, [peer])
    receiver.wait()


def test_an_address_belongs_to_its_interface_whatever_its_label(pair):
    near, far = pair
    add_rail(near, far)
    near.configure("""
        ip address add 192.0.2.31/24 dev eth0 label eth0:1
        ip address add 192.0.2.32/24 dev eth0 label eth0vip
        ip address add 192.0.2.33 peer 192.0.2.34 dev eth0
        ip link set eth1 name eth
        ip address add 192.0.2.35/24 dev eth label eth0:2
    """)
    start_daemon(near)
    ours = {address for address in gids(near) if "." in address}
    assert ours == {near.ipv4, "192.0.2.31", "192.0.2.32", "192.0.2.33"}


def test_an_unproven_address_is_no_gid_even_where_any_address_can_be_bound(pair):
    near, _ = pair
    near.configure("""
        cd /proc/sys/net/ipv6
        echo 1 >ip_nonlocal_bind; echo 1 >conf/eth0/accept_dad; echo 1000 >conf/eth0/dad_transmits
        ip address add 2001:db8::77/64 dev eth0
    """)
    start_daemon(near)
    assert gids(near) & {near.ipv6, "2001:db8::77"} == {near.ipv6}


def test_of_two_interfaces_with_one_address_a_connection_takes_the_one_with_the_route(pair):
    near, far = pair
    near.configure(f"""
        ip link add stub0 up type veth peer stub1; ip link set stub1 up
        ip address add {near.ipv4}/32 dev stub0
    """)
    near.netdev = "stub0"
    start_daemon(near, "--netdev", "eth0")
    server = far.start(*rxe_run("rping", "-s", "-C", 1, netdev="eth0"))
    wait_for_listener(far, server)
    near.run(*rxe_run("rping", "-c", "-a", far.ipv4, "-C", 1))
