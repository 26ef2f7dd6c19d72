"""Devices as `rxe link`, `rxe status` and the metrics show them."""

import json

from harness import rxe, start_daemon, status, wait_until

from .scripts import only_line, python

SCRAPE = """
    from urllib.request import urlopen
    idler = socket.create_connection(("127.0.0.1", 9791))
    print(urlopen("http://127.0.0.1:9791/metrics").read().decode())
"""


def gids(host):
    return {gid["index"]: gid["address"] for gid in status(host)["devices"][0]["gids"]}


def test_gids_state_and_mtu_follow_the_interface(pair):
    host, _ = pair
    start_daemon(host)
    table = {0: "fe80::ff:fe00:1", 1: host.ipv4, 2: host.ipv6}
    assert gids(host) == table
    assert status(host)["devices"][0]["guid"] == "0000:00ff:fe00:0001"

    host.configure("ip address add 198.51.100.1/24 dev eth0 label eth0:1")
    wait_until(lambda: gids(host) == table | {3: "198.51.100.1"}, "a new GID")
    host.configure(f"ip address del {table.pop(2)}/64 dev eth0")
    wait_until(lambda: gids(host) == table | {3: "198.51.100.1"}, "a hole")

    def shows(line):
        wait_until(lambda: host.query(*rxe("link", "show")) == line, repr(line))

    host.configure("ip link set eth0 mtu 9000")
    shows("link rxe0/1 state ACTIVE mtu 4096 netdev eth0\n")
    host.configure("ip link set eth0 down; ip link set eth0 name wire")
    shows("link rxe0/1 state DOWN mtu 4096 netdev wire\n")
    host.configure("ip link del wire")
    shows("")
    host.configure("ip link add wire type veth peer other")
    shows("link rxe0/1 state DOWN mtu 1024 netdev wire\n")


def test_an_address_that_cannot_be_a_source_yet_is_not_a_gid(pair):
    host, _ = pair
    start_daemon(host)
    host.configure("""
        echo 1 >/proc/sys/net/ipv6/conf/eth0/accept_dad
        echo 200 >/proc/sys/net/ipv6/conf/eth0/dad_transmits
        ip address add 2001:db8::77/64 dev eth0
        ip address add 2001:db8::88/64 dev eth0 nodad
    """)
    wait_until(lambda: "2001:db8::88" in gids(host).values(), "the usable address")
    assert "2001:db8::77" not in gids(host).values()


def test_links_are_added_and_deleted_in_either_spelling(pair):
    host, _ = pair
    start_daemon(host)
    host.run(*rxe("link", "add", "loop", "--netdev", "lo"))
    host.run(*rxe("link", "delete", "rxe0"))
    host.run(*rxe("link", "add", "rxe5", "type", "rxe", "netdev", "eth0"))
    links = json.loads(host.run(*rxe("link", "show", "--json")).stdout)
    assert [(link["name"], link["netdev"]) for link in links] == [("loop", "lo"), ("rxe5", "eth0")]


def test_a_link_that_cannot_be_made_is_refused_with_the_reason(host):
    start_daemon(host)
    for words, code, reason in [
        ("add rxe0 --netdev lo", 1, "already a device rxe0"),
        ("add rxe1 --netdev lo", 1, "lo already has the device rxe0"),
        ("add rxe1 --netdev eth9", 1, "no network interface 'eth9'"),
        ("add ../x --netdev lo", 1, "a device name is"),
        ("add rxe1 type siw netdev lo", 2, "the only type is rxe"),
        ("add rxe1", 2, "no interface was given"),
        ("del rxe9", 1, "no such device"),
        ("show rxe9", 1, "no such device"),
    ]:
        command = host.run(*rxe("link", *words.split()), check=False)
        assert command.returncode == code and reason in only_line(command)


def test_watching_shows_rates_and_ends_when_the_daemon_does(host):
    daemon = start_daemon(host)
    watch = host.start(*rxe("status", "--watch", "0.05"))
    watch.wait_for_output("^rxe0 +lo +ACTIVE +4096 +4791")
    host.run(*python("socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('127.0.0.1', 4791))"))
    watch.wait_for_output(r"PER SECOND\ndropped_truncated +1 +0$")
    daemon.stop()
    assert "the rxe daemon has gone" in only_line(watch.wait(check=False))


def test_watching_as_json_has_rates_from_the_second_report_on(host):
    start_daemon(host)
    watch = host.start(*rxe("status", "--json", "--watch", "0.05"))
    first, second = map(json.loads, watch.wait_for_output(r"^(.+)\n(.+)\n").groups())
    assert "rates" not in first and second["rates"].keys() == second["counters"].keys()


def test_metrics_are_served_on_loopback_even_beside_an_idle_connection(host):
    start_daemon(host, "--metrics")
    assert "127.0.0.1:9791" in host.query("ss", "-Hltn")
    host.run(*python("socket.socket(type=socket.SOCK_DGRAM).sendto(b'', ('127.0.0.1', 4791))"))
    wait_until(lambda: status(host)["counters"]["dropped_truncated"], "the packet")
    lines = host.run(*python(SCRAPE)).stdout.splitlines()
    assert 'rxe_dropped_truncated_total{device="rxe0"} 1' in lines
    assert 'rxe_port_up{device="rxe0"} 1' in lines
