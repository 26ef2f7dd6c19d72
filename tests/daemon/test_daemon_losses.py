"""Real programs whose daemon or device goes away under them."""

import signal
import time
from pathlib import Path

import pytest

from harness import ROOT, compile_c, rxe, rxe_run, start_daemon, status, wait_until


def start_case(host, name):
    program = compile_c(Path(__file__).with_name("losses.c"), ROOT / "tests/verbs/cases.c")
    return host.start(*rxe_run(program, name))


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_when_the_daemon_ends_every_client_is_told_and_a_new_one_starts_at_once(host, ending):
    daemon = start_daemon(host)
    clients = [start_case(host, "a_lost_device_is_fatal_and_a_new_one_works") for _ in range(3)]
    for client in clients:
        client.wait_for_output("^ready")
    ended = time.monotonic()
    daemon.stop(ending)
    start_daemon(host)
    for client in clients:
        assert float(client.wait_for_output(r"flushed at (\S+)\n")[1]) - ended < 1
        client.write("\n")
        client.wait()


def test_a_deleted_link_is_fatal_to_its_users_and_can_be_added_again(host):
    start_daemon(host)
    client = start_case(host, "a_lost_device_is_fatal_and_a_new_one_works")
    client.wait_for_output("^ready")
    host.run(*rxe("link", "del", "rxe0"))
    host.run(*rxe("link", "add", "rxe0", "--netdev", "lo"))
    client.write("\n")
    client.wait()


def test_a_deleted_interface_is_fatal_to_its_users(pair):
    host, _ = pair
    start_daemon(host)
    client = start_case(host, "a_lost_device_is_fatal_and_a_new_one_works")
    client.wait_for_output("^ready")
    host.configure("ip link del eth0")
    client.wait_for_output("^flushed")
    host.run(*rxe("link", "add", "rxe0", "--netdev", "lo"))
    client.write("\n")
    client.wait()


def test_removing_an_address_under_load_gives_an_event_and_an_error(pair):
    host, _ = pair
    start_daemon(host)
    client = start_case(host, "work_fails_in_bounded_time_once_the_address_has_gone")
    client.wait_for_output("^ready")
    host.configure(f"ip address del {host.ipv4}/24 dev eth0")
    client.wait()


def test_a_forked_child_keeps_neither_its_parents_place_nor_the_port(host):
    daemon = start_daemon(host)
    parent = start_case(host, "a_child_outlives_its_parent")
    parent.wait_for_output("^ready")
    parent.kill()
    wait_until(lambda: not status(host)["clients"], "the parent to be reclaimed")
    daemon.kill()
    assert host.pids(), "the child should still be there"
    start_daemon(host)


def test_a_client_out_of_descriptors_gets_errors_and_recovers(host):
    start_daemon(host)
    start_case(host, "each_step_can_run_out_of_descriptors_and_leaves_nothing").wait()
    wait_until(lambda: not status(host)["devices"][0]["receive_sockets"], "the sockets' return")


def test_status_shows_each_queue_pair_with_its_state_and_peer(host):
    start_daemon(host)
    client = start_case(host, "a_lost_device_is_fatal_and_a_new_one_works")
    a, b = map(int, client.wait_for_output(r"^ready (\d+) (\d+)\n").groups())
    wait_until(lambda: status(host)["counters"]["rnr_naks_sent"], "the refused SEND to be counted")
    (shown,) = status(host)["clients"]
    qps = {qp["qpn"]: (qp["type"], qp["state"], qp["peer"]) for qp in shown["qps"]}
    peers = [{"address": "127.0.0.1", "qpn": qpn} for qpn in (b, a)]
    assert qps == {a: ("RC", "RTS", peers[0]), b: ("RC", "RTS", peers[1])}
    row = f"{a:#08x} {client.pid} rxe0 RC RTS 127.0.0.1 QP {b:#08x}"
    assert row.split() in map(str.split, host.run(*rxe("status")).stdout.splitlines())


@pytest.mark.full
def test_sixty_four_programs_use_one_daemon_at_once(host):
    daemon = start_daemon(host)
    clients = [start_case(host, "a_lost_device_is_fatal_and_a_new_one_works") for _ in range(64)]
    for client in clients:
        client.wait_for_output("^ready")
    assert [len(client["qps"]) for client in status(host)["clients"]] == [2] * 64
    daemon.kill()
    for client in clients:
        client.wait_for_output("^flushed")
