"""GID indexes, as programs that pick one by number need them."""

from harness import rxe_run, start_daemon, status, wait_for_listener, wait_until


def gids(host):
    return {gid["index"]: gid["address"] for gid in status(host)["devices"][0]["gids"]}


def test_index_zero_is_link_local_and_works_from_the_moment_that_a_link_is_up(pair):
    near, far = pair
    start_daemon(far)
    near.configure("""
        ip link set eth0 down
        echo 1 >/proc/sys/net/ipv6/conf/eth0/accept_dad
        echo 2 >/proc/sys/net/ipv6/conf/eth0/dad_transmits
        echo 0 >/proc/sys/net/ipv6/conf/eth0/router_solicitation_delay
    """)
    start_daemon(near)
    assert gids(near) == {1: near.ipv4}
    near.configure("ip link set eth0 up")
    far.wait_for_link()
    wait_until(lambda: gids(near).get(0) == "fe80::ff:fe00:1", "the link-local GID")
    pingpong = ("ibv_rc_pingpong", "-g", 0, "-n", 5)
    server = near.start(*rxe_run(*pingpong))
    near.wait_for_port(18515)
    far.run(*rxe_run(*pingpong, near.ipv4))
    server.wait()


def test_an_index_gets_another_address_only_once_its_programs_have_gone(pair):
    host = pair[0]
    start_daemon(host)
    table = gids(host)
    program = host.start(*rxe_run("ibv_asyncwatch"))
    program.wait_for_output("async event FD")
    host.configure(f"ip address del {table.pop(1)}/24 dev eth0")
    host.configure("ip address add 198.51.100.1/24 dev eth0")
    table[3] = "198.51.100.1"
    wait_until(lambda: gids(host) == table, "a hole and a new index")
    program.kill()
    table[1] = table.pop(3)
    wait_until(lambda: gids(host) == table, "IPv4 at index 1 again, and only there")


def test_index_zero_follows_the_hardware_address_once_its_programs_have_gone(pair):
    host = pair[0]
    start_daemon(host)
    program = host.start(*rxe_run("ibv_asyncwatch"))
    program.wait_for_output("async event FD")
    host.configure("ip link set eth0 down; ip link set eth0 address 02:00:00:00:00:09 up")
    wait_until(lambda: "fe80::ff:fe00:9" in gids(host).values(), "the new link-local address")
    assert 0 not in gids(host)
    program.kill()
    table = {0: "fe80::ff:fe00:9", 1: host.ipv4}
    wait_until(lambda: gids(host) == table, "it to move to index 0")
    assert "Port GUID: 0x000000fffe000009" in host.run(*rxe_run("ibstat")).stdout


def test_a_program_that_moves_its_own_queue_pair_can_use_an_index_above_255(pair):
    near, far = pair
    batch = "".join(f"address add 2001:db8::1:{n}/64 dev eth0 nodad\n" for n in range(300))
    near.configure("ip -batch -", stdin=batch)
    start_daemon(near)
    table = gids(near)
    assert len(set(table.values())) == 303
    server = near.start(*rxe_run("rping", "-s", "-q", "-a", table[290], "-C", 3, "-V"))
    wait_for_listener(near, server)
    far.run(*rxe_run("rping", "-c", "-q", "-a", table[290], "-C", 3, "-V", netdev="eth0"))
    server.wait()
