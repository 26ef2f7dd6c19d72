"""iproute2's `rdma`, which speaks RDMA netlink."""

import json
import re
import signal
from functools import cache
from pathlib import Path

from harness import (
    compile_c,
    counters,
    rxe,
    rxe_run,
    start_daemon,
    status,
    wait_for_listener,
    wait_until,
)

NOTHING = {"pd": 0, "cq": 0, "qp": 1, "cm_id": 0, "mr": 0, "ctx": 0, "srq": 0}


def rdma(host, words):
    run = host.run(*rxe_run("rdma", *words.split()))
    assert run.stderr == ""
    return run.stdout


def rows(host, words):
    return json.loads(rdma(host, f"-j {words}"))


def totals(host):
    [summary] = rows(host, "resource")
    return {kind: summary[kind] for kind in NOTHING}


@cache
def holder():
    return compile_c(Path(__file__).with_name("hold.c"))


def test_link_and_dev_read_as_with_kernel_rxe(pair):
    host = pair[0]
    start_daemon(host)
    assert rdma(host, "link") == "link rxe0/1 state ACTIVE physical_state LINK_UP netdev eth0 \n"
    [link] = rows(host, "link show rxe0/1")
    assert link["netdev_index"] == int(host.query("cat", "/sys/class/net/eth0/ifindex"))
    [device] = rows(host, "-d dev")
    assert (device["node_type"], device["node_guid"]) == ("ca", status(host)["devices"][0]["guid"])
    assert "XRC" in device["caps"]
    assert "netns exclusive" in rdma(host, "system")
    host.configure("ip link set eth0 down")
    wait_until(lambda: "state DOWN physical_state DISABLED" in rdma(host, "link"), "the change")


def test_a_set_up_script_adds_rxe0_uses_it_and_deletes_it(pair):
    script = """
        rdma link add rxe0 type rxe netdev eth0; rdma link add loop type rxe netdev lo
        cat /sys/class/infiniband/rxe0/parent; ibv_devinfo -d rxe0 | grep -o PORT_ACTIVE
        rdma link delete rxe0; ls /sys/class/infiniband
    """
    shown = pair[0].run(*rxe_run("sh", "-ec", script)).stdout
    assert shown.split() == ["eth0", "PORT_ACTIVE", "loop"]


def test_a_name_can_ask_for_the_lowest_free_number(pair):
    script = """
        rdma link add 'rxe%d' type rxe netdev eth0; rdma link add 'rxe%d' type rxe netdev lo
        cat /sys/class/infiniband/rxe0/parent /sys/class/infiniband/rxe1/parent
    """
    assert pair[0].run(*rxe_run("sh", "-ec", script)).stdout.split() == ["eth0", "lo"]


def test_the_loopback_device_does_not_give_way_while_it_is_open(pair):
    host = pair[0]
    host.start(*rxe_run(holder(), 0)).wait_for_output("made")
    words = ("link", "add", "rxe0", "type", "rxe", "netdev", "eth0")
    assert "already a device rxe0" in host.run(*rxe_run("rdma", *words), check=False).stderr


def test_a_refusal_comes_with_its_reason(host):
    for words, reason in [
        ("link add rxe0 type rxe netdev eth9", "no network interface 'eth9'"),
        ("link add siw0 type siw netdev lo", "the only type is rxe"),
        ("link add ../x type rxe netdev lo", "a device name is"),
        ("dev set rxe0 name other", "does not offer"),
    ]:
        refused = host.run(*rxe_run("rdma", *words.split()), check=False)
        assert refused.returncode != 0 and reason in refused.stderr
    assert [device["name"] for device in status(host)["devices"]] == ["rxe0"]


def test_with_no_daemon_there_is_no_link_and_adding_one_says_why(host):
    env = dict(line.split("=", 1) for line in host.run(*rxe("env", "--plain")).stdout.split())
    assert host.run("rdma", "link", env=env).output == ""
    words = ("link", "add", "rxe0", "type", "rxe", "netdev", "lo")
    assert "no rxe daemon" in host.run("rdma", *words, env=env, check=False).stderr


def test_resources_are_listed_for_as_long_as_they_exist(host):
    start_daemon(host)
    assert totals(host) == NOTHING
    program = host.start(*rxe_run(holder(), 2))
    program.wait_for_output("made")
    program.send_signal(signal.SIGSTOP)
    assert totals(host) == {"pd": 1, "cq": 1, "qp": 3, "cm_id": 0, "mr": 1, "ctx": 1, "srq": 1}
    [pd], [cq], [mr], [srq], [context] = (
        rows(host, f"resource show {kind}") for kind in ("pd", "cq", "mr", "srq", "ctx")
    )
    qps = rows(host, f"resource show qp pid {program.pid}")
    assert (pd["users"], pd["ctxn"], pd["comm"]) == (4, context["ctxn"], "hold")
    assert (cq["users"], mr["mrlen"]) == (4, 12345) and cq["cqe"] >= 64
    assert {row["pdn"] for row in (mr, srq, *qps)} == {pd["pdn"]}
    assert set(map(int, srq["lqpn"])) == {qp["lqpn"] for qp in qps}
    assert rows(host, f"resource show qp lqpn {qps[1]['lqpn']}") == qps[1:]

    program.send_signal(signal.SIGCONT)
    program.write("\n")
    program.wait_for_output("deregistered")
    assert totals(host)["mr"] == 0
    program.kill()
    wait_until(lambda: totals(host) == NOTHING, "the objects to go")


def test_a_listing_may_be_longer_than_a_sockets_buffer(host):
    host.start(*rxe_run(holder(), 4000)).wait_for_output("made")
    assert len({qp["lqpn"] for qp in rows(host, "resource show qp")}) == 4001


def test_a_connection_shows_its_ids_and_its_queue_pairs(pair):
    near, far = pair
    server = near.start(*rxe_run("rping", "-s", "-p", 7174, netdev="eth0"))
    wait_for_listener(near, server)
    client = far.start(*rxe_run("rping", "-c", "-v", "-a", near.ipv4, "-p", 7174, netdev="eth0"))
    client.wait_for_output("ping data")
    client.send_signal(signal.SIGSTOP)

    def listed(host, kind):
        command = rxe_run("rdma", "-j", "resource", "show", kind, netdev="eth0")
        return [row for row in json.loads(host.run(*command).stdout) if row["ifname"] == "rxe0"]

    ids = {row["state"]: row for row in listed(near, "cm_id")}
    assert ids["LISTEN"]["src-addr"] == "0.0.0.0:7174" and ids["LISTEN"]["ps"] == "TCP"
    assert ids["CONNECT"]["dst-addr"].startswith(far.ipv4)
    ours, theirs = (listed(host, "qp")[1] for host in pair)
    assert (ours["type"], ours["state"], ours["lqpn"]) == ("RC", "RTS", ids["CONNECT"]["lqpn"])
    assert (ours["rqpn"], ours["rq-psn"]) == (theirs["lqpn"], theirs["sq-psn"])


def test_statistics_are_the_daemons_counters_by_kernel_rxes_names(host):
    start_daemon(host)
    server = host.start(*rxe_run("ibv_ud_pingpong", "-g", 1, "-n", 20))
    host.wait_for_port(18515)
    host.run(*rxe_run("ibv_ud_pingpong", "-g", 1, "-n", 20, "localhost"))
    server.wait()
    [shown] = rows(host, "statistic")
    assert (shown["sent_pkts"], shown["bytes_sent"]) == (40, counters(host)["bytes_sent"])
    assert re.match(r"link rxe0/1 sent_pkts 40 rcvd_pkts 40 ", rdma(host, "statistic show"))
    assert (shown["rdma_sends"], shown["rdma_recvs"], shown["ack_deferred"]) == (40, 40, 0)
    assert "qp auto off" in rdma(host, "statistic qp mode")
    assert [rdma(host, f"statistic {words}") for words in ("qp", "mr", "mode")] == [""] * 3
