"""What this host refuses to send is counted and named. What the network refuses is not."""

import pytest

from harness import counters, rxe_run, status, wait_until

from .traffic import Traffic

FIREWALL = """nft '
    add table inet wall
    add chain inet wall roce {{ type filter hook {} priority 0; }}
    add rule inet wall roce udp dport 4791 {}
'"""
OBSTACLES = {
    "firewall": FIREWALL.format("output", "drop"),
    "queue that takes nothing": "tc qdisc add dev eth0 root pfifo limit 0",
}
MISHAPS = [
    ("ipv4", OBSTACLES["firewall"], "Operation not permitted"),
    ("ipv4", OBSTACLES["queue that takes nothing"], "No buffer space available"),
    ("ipv4", "ip route add prohibit $far", "Permission denied"),
    ("ipv4", "ip address delete $near/24 dev eth0", "Cannot assign requested address"),
    ("ipv6", "ip address delete $near/64 dev eth0", "Cannot assign requested address"),
    ("ipv6", "ip route delete 2001:db8::/64", "Network is unreachable"),
]


@pytest.mark.parametrize(
    ("family", "mishap", "reason"),
    [MISHAPS[0], *(pytest.param(*mishap, marks=pytest.mark.full) for mishap in MISHAPS[1:])],
    ids=range(len(MISHAPS)),
)
def test_a_connection_that_this_host_breaks_names_the_reason(served, family, mishap, reason):
    near, far = served
    gids = status(near)["devices"][0]["gids"]
    gid = next(gid["index"] for gid in gids if gid["address"] == getattr(near, family))
    command = ("ib_write_bw", "-x", gid, "-s", 64, "-t", 1, "--run_infinitely", "-u", 15, "-F")
    far.start(*rxe_run(*command))
    far.wait_for_port(18515)
    client = near.start(*rxe_run(*command, far.ipv4))
    client.wait_for(lambda: counters(near)["packets_received"] > 100, "traffic")
    near.configure(f"near={getattr(near, family)} far={getattr(far, family)}; {mishap}")
    client.wait_for_output(f"^rxe: .*{reason}")


def test_an_ipv4_peer_with_no_route_is_reached_only_if_it_is_on_the_link(served):
    near, far = served
    near.configure("ip route delete 192.0.2.0/24")
    traffic = Traffic("ud", 64, 100, near.ipv4)
    receiver, live = traffic.receive(far, far.ipv4)
    traffic.send(near, [live, ("192.0.2.99", live[1])])
    receiver.wait()
    # One packet has gone to the kernel, to look for it.
    wait_until(lambda: counters(near)["send_errors"] == 99, "99 send errors")


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_every_packet_that_is_refused_here_is_counted(served, obstacle, family):
    near, far = served
    # With its neighbour known, a packet comes as far as the queue.
    near.configure(f"ip neighbour replace {getattr(far, family)} lladdr 2:0:0:0:0:2 dev eth0")
    near.configure(OBSTACLES[obstacle])
    Traffic("ud", 512, 100, getattr(near, family)).send(near, [(getattr(far, family), 1 << 14)])
    wait_until(lambda: counters(near)["send_errors"] == 100, "100 send errors")


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_icmp_errors_for_one_flow_cost_no_other_a_packet(served, family):
    near, far = served
    closed = {"ipv4": "192.0.2.9", "ipv6": "2001:db8::9"}[family]
    header = {"ipv4": "ip", "ipv6": "ip6"}[family]
    far.configure(f"""
        ip address add {closed} dev eth0
        {FIREWALL.format("input", f"{header} daddr {closed} reject with icmpx type no-route")}
        echo 0 >/proc/sys/net/ipv4/icmp_ratemask; echo 0 >/proc/sys/net/ipv6/icmp/ratelimit
    """)
    traffic = Traffic("ud", 64, 200, getattr(near, family))
    receiver, live = traffic.receive(far, getattr(far, family))
    # The first flow gets a socket to itself, and the other two share one.
    traffic.send(near, [(closed, live[1] + (1 << 14)), (closed, live[1]), live])
    receiver.wait()
    assert counters(near)["send_errors"] == 0
    name = {"ipv4": "IcmpInDestUnreachs", "ipv6": "Icmp6InDestUnreachs"}[family]
    assert int(near.query("nstat", "-asz", name).split()[2]) > 0
