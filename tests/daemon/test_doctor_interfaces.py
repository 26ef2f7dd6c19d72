"""What `rxe doctor` says of sibling interfaces, and of NICs that do more than pass packets on."""

import pytest

from harness import rxe_run, start_daemon, wait_for_listener

from .scripts import examine

STRICT_ARP = "cd /proc/sys/net/ipv4/conf/all; echo 1 >arp_ignore; echo 2 >arp_announce"


def test_traffic_that_reaches_a_peer_on_a_sibling_interface_is_named_and_the_fix_works(lab):
    here, peer = lab.bridged_host(), lab.bridged_host()
    lab.switch.configure(f"ip link add second up type veth peer eth1 netns {peer.pid}")
    peer.configure("ip address add 192.0.2.12/24 dev eth1; ip link set eth1 up")
    start_daemon(here)
    start_daemon(peer, "--netdev", "eth1")
    found = examine(here, "192.0.2.12")["peer"]
    assert "arrive there on another interface" in found and "arp_ignore=1" in found
    assert "eth0 is on the subnet of eth1 and answers ARP for 192.0.2.12" in examine(peer)["arp"]

    lab.plug_in("second")
    peer.configure(STRICT_ARP)
    here.configure("ip neighbour flush dev eth0")
    assert "arp" not in examine(peer)
    wait_for_listener(peer, peer.start(*rxe_run("rping", "-s", "-a", "192.0.2.12", "-C", 1)))
    here.run(*rxe_run("rping", "-c", "-a", "192.0.2.12", "-C", 1))


def test_answers_that_come_back_on_a_sibling_interface_are_not_blamed_on_a_firewall(lab):
    here, peer = lab.bridged_host(), lab.bridged_host()
    lab.switch.configure(f"ip link add second type veth peer eth1 netns {here.pid}")
    lab.plug_in("second")
    here.configure("ip link set eth1 address 02:00:00:00:01:01 up")
    here.configure("cd /proc/sys/net/ipv4/conf; echo 0 | tee all/rp_filter eth1/rp_filter")
    peer.configure(f"ip neighbour replace {here.ipv4} lladdr 02:00:00:00:01:01 dev eth0")
    for host in here, peer:
        start_daemon(host)
    assert "arrive on another interface, eth1, not eth0" in examine(here, peer.ipv4)["peer"]


@pytest.mark.parametrize(
    ("rule", "diagnosis"),
    [
        ("accept", "ok: the packets of a batch keep their IP IDs"),
        ("ip id set 0", "warning: a NIC or hypervisor renumbers the IP IDs of a batch"),
        ("ip id set 7", "warning: something on the way changes each packet's IP ID"),
    ],
)
def test_ip_ids_that_change_on_the_way_are_found(pair, rule, diagnosis):
    here, peer = pair
    here.configure("ethtool -K eth0 tx-udp-segmentation off")
    chain = f"type filter hook prerouting priority 0; udp dport 4791 {rule};"
    peer.configure("nft -f -", stdin=f"table ip nic {{ chain rules {{ {chain} }}; }}\n")
    for host in pair:
        start_daemon(host)
    found = examine(here, peer.ipv4)
    assert found["ip-id"].startswith(diagnosis) and found["icrc"].startswith("ok")


@pytest.mark.parametrize(
    ("nic", "node_type", "is_found"),
    [("eth0", "1: CA", True), ("eth0/lower_eth5", "1: CA", True), ("eth0", "4: RNIC", False)],
)
def test_a_nic_that_does_roce_itself_is_a_warning(pair, nic, node_type, is_found):
    host, _ = pair
    start_daemon(host)
    host.configure(f"""
        mount -t tmpfs none /sys/class/net; cd /sys/class/net
        mkdir -p {nic} 0000:03:00.0/infiniband/mlx5_0/ports/1; ln -s $PWD/0000:03:00.0 {nic}/device
        cd {nic}/device/infiniband/mlx5_0
        echo {node_type} >node_type; echo Ethernet >ports/1/link_layer
    """)
    found = examine(host).get("adapter", "")
    assert ("does RoCE itself, as mlx5_0" in found and "pci/0000:03:00.0" in found) == is_found
