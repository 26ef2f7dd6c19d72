"""The engine with real threads, processes and timers. The parts are in rxe-verbs/tests/trial."""

import re
import signal
import time
from functools import cache
from pathlib import Path

import pytest

from harness import (
    ROOT,
    counters,
    example,
    rxe_run,
    stage,
    start_daemon,
    status,
    wait_for_listener,
    wait_until,
)
from harness.files import TARGET_DIRECTORY
from harness.process import check_output

HOUR = 3600

# Far more than a socket buffer holds, for the queue pair whose number is given.
FLOOD = """
import socket, sys
packet = bytes(5) + int(sys.argv[2]).to_bytes(3) + bytes(1400)
sender = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(30_000):
    sender.sendto(packet, (sys.argv[1], 4791))
"""


@cache
def optimised():
    build = ("cargo", "build", "--locked", "--profile=soak", "-p=rxe-verbs", "--example=trial")
    check_output(*build, cwd=ROOT)
    return stage(TARGET_DIRECTORY / "soak/examples/trial")


def trial():
    return example("trial")


def quick_and_soak(name, quick, soak):
    cases = [(trial, quick), pytest.param(optimised, soak, marks=pytest.mark.soak)]
    return pytest.mark.parametrize(("program", name), cases)


def endpoint(process, number):
    def printed():
        return re.findall(r"^endpoint (\S+)\n", process.stdout, re.M)[number:]

    return process.wait_for(printed, "an endpoint")[0]


def introduce(first, second, number=0):
    """Connect `second` to the queue pair of `first` that has this number."""
    ours, theirs = endpoint(first, number), endpoint(second, 0)
    first.write(f"{theirs}\n")
    second.write(f"{ours}\n")


def ping(host, server, dead=0, number=0):
    client = host.start(trial(), "ping", dead)
    introduce(server, client, number)
    server.wait_for_output("^ready")
    client.write("go\n")
    client.wait()
    server.wait()


def stream(sender, receiver, timeout_ms):
    sink, source = receiver.start(trial(), "sink", 1), sender.start(trial(), "source", timeout_ms)
    introduce(sink, source)
    source.wait_for_output("^streaming")
    return source, sink


def read_greedily(a, b):
    server, greedy = b.start(trial(), "readable"), a.start(trial(), "reader")
    introduce(server, greedy)
    greedy.write(server.wait_for_output(r"^region (.*\n)")[1])
    greedy.wait_for_output("^reading")
    greedy.wait_for(lambda: counters(b)["bytes_sent"] > 1 << 20, "the long READs to begin")
    return greedy, server


def finish(sources, sink):
    """End the streams, check that all of them arrived, and return how many messages that was."""
    for source in sources:
        source.close_input()
    sent = sum(int(source.wait().wait_for_output(r"^(\d+) sent")[1]) for source in sources)
    sink.wait_for_output(f"^{sent} received")
    return sent


@pytest.fixture
def hosts(pair):
    for host in pair:
        start_daemon(host)
    return pair


@quick_and_soak("count", 2000, 1_000_000)
def test_teardown_under_traffic_loses_no_buffer_and_touches_none_late(host, program, count):
    assert " lifecycles" in host.run(program(), "lifecycles", count, timeout=HOUR).stdout


@quick_and_soak("count", 2000, 1_000_000)
def test_event_driven_ping_pongs_lose_no_wake_up(host, program, count):
    assert f"{count} ping-pongs" in host.run(program(), "ping-pongs", count, timeout=HOUR).stdout


@quick_and_soak("seconds", 1, 300)
def test_two_senders_under_loss_on_busy_cpus_never_run_out_of_retries(lab, program, seconds):
    receiver, *senders = hosts = [lab.bridged_host() for _ in range(3)]
    for host in hosts:
        start_daemon(host)
    lossy = {"RXE_FAULT": "loss=1%,reorder=0.5%"}
    sink = receiver.start(program(), "sink", 2, env=lossy)
    # 67 ms and seven retries are what most programs ask for.
    sources = [sender.start(program(), "source", 67, env=lossy) for sender in senders]
    for number, source in enumerate(sources):
        introduce(sink, source, number)
    for source in sources:
        source.wait_for_output("^streaming")
    receiver.start("sh", "-c", "for _ in $(seq $(nproc)); do while :; do :; done & done; wait")
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        asked = time.monotonic()
        assert counters(receiver)["qp_errors"] == 0
        assert time.monotonic() - asked < 5, "the daemon is slow to answer"
        time.sleep(0.5)
    print(finish(sources, sink), "messages")
    assert all(counters(sender)["resends"] > 0 for sender in senders)


def test_a_slow_receiver_costs_one_packet_for_each_rnr_wait(host):
    start_daemon(host)
    host.run(trial(), "slow-receiver")
    totals = counters(host)
    # The first two refusals of each of the 4 messages may each cost all 32 packets.
    assert 0 < totals["resends"] <= totals["rnr_naks_received"] + totals["probes"] + 4 * 2 * 32
    assert totals["rnr_naks_received"] > 8


def test_a_server_that_exits_on_its_last_completion_does_not_strand_its_client(hosts):
    a, b = hosts
    for _ in range(5):
        ping(a, b.start(trial(), "echo"))


def test_dead_neighbours_do_not_hold_up_a_live_peer(hosts):
    a, b = hosts
    ping(a, b.start(trial(), "echo"), dead=100)


def test_a_sleeping_program_serves_a_greedy_reader_and_still_answers_others(hosts):
    a, b = hosts
    _, server = read_greedily(a, b)
    server.write("echo\n")
    ping(a, server, number=1)


def test_a_killed_daemon_gives_a_fatal_event_and_flushed_queues(host):
    daemon = start_daemon(host)
    clients = [host.start(trial(), "waiter") for _ in range(3)]
    for client in clients:
        client.wait_for_output("^waiting")
    daemon.kill()
    for client in clients:
        client.wait_for_output("^flushed")
    start_daemon(host)
    for client in clients:
        client.write("again\n")
        client.wait()
    assert counters(host)["packets_received"] >= len(clients)


def test_a_daemon_restarts_while_a_peer_keeps_sending_and_drops_the_old_traffic(pair):
    a, b = pair
    _, daemon = map(start_daemon, pair)
    source, _ = stream(a, b, timeout_ms=1000)
    daemon.kill()
    start_daemon(b)
    source.wait_for(lambda: counters(b)["dropped_unknown_qp"], "old packets to be dropped")
    ping(a, b.start(trial(), "echo"))


def test_programs_killed_while_posting_or_being_read_from_are_reclaimed(hosts):
    a, b = hosts
    reader, readable = read_greedily(a, b)
    source, sink = stream(a, b, timeout_ms=500)
    source.kill()
    readable.kill()
    ping(a, b.start(trial(), "echo"))
    assert f"no reply from {b.ipv4} after 8 tries" in reader.wait(check=False).stderr

    def held(host):
        report = status(host)
        pids = [client["pid"] for client in report["clients"]]
        return pids, report["devices"][0]["receive_sockets"]

    wait_until(lambda: [held(a), held(b)] == [([], 0), ([sink.pid], 1)], "all else to be reclaimed")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("set eth0 down", "this machine could not send"),
        ("set eth0 mtu 600", "too long for the path"),
        ("delete eth0", "flushed|the device has gone"),
    ],
)
def test_work_fails_and_its_program_ends_when_the_link_changes_under_load(hosts, change, reason):
    a, b = hosts
    source, _ = stream(a, b, timeout_ms=130)
    a.configure(f"ip link {change}")
    # A wait that runs out of patience, or a panic, would take longer or have another status.
    assert source.wait(timeout=30, check=False).returncode == 1
    assert re.search(reason, source.stderr)


def test_a_connection_outlasts_a_link_that_is_down_for_less_than_its_retries(hosts):
    a, b = hosts
    watch = a.start(*rxe_run("ibv_asyncwatch"))
    watch.wait_for_output("async event FD")
    source, sink = stream(a, b, timeout_ms=1000)
    a.configure("ip link set eth0 down")
    watch.wait_for_output("IBV_EVENT_PORT_ERR")
    a.configure("ip link set eth0 up")
    finish([source], sink)


def test_a_full_socket_counts_its_losses_and_keeps_no_new_connection_out(hosts):
    a, b = hosts
    source, sink = stream(a, b, timeout_ms=4000)
    sink.send_signal(signal.SIGSTOP)
    a.run("python3", "-c", FLOOD, b.ipv4, status(b)["clients"][0]["qps"][0]["qpn"])

    rping = ("rping", "-a", b.ipv4, "-C", 1, "-V")
    wait_for_listener(b, b.start(*rxe_run(*rping, "-s")))
    a.run(*rxe_run(*rping, "-c"))

    sink.send_signal(signal.SIGCONT)
    sink.wait_for(lambda: counters(b)["socket_overflows"], "the losses to be counted")
    finish([source], sink)


def test_a_stopped_program_times_its_peer_out_and_hinders_nobody_else(hosts):
    a, b = hosts
    source, sink = stream(a, b, timeout_ms=130)
    sink.send_signal(signal.SIGSTOP)
    ping(a, b.start(trial(), "echo"))
    assert f"no reply from {b.ipv4} after 8 tries" in source.wait(check=False).stderr


def test_a_pause_longer_than_all_retries_together_costs_at_most_one(hosts):
    a, b = hosts
    source, sink = stream(a, b, timeout_ms=130)
    source.send_signal(signal.SIGSTOP)
    before = counters(a)["timeouts"]
    time.sleep(1.5)
    source.send_signal(signal.SIGCONT)
    finish([source], sink)
    assert counters(a)["timeouts"] - before <= 1


def test_thousands_of_idle_queue_pairs_wake_no_thread(host):
    program = host.start(trial(), "idle", 2000)
    program.wait_for_output("^idle")

    def activity():
        """Each thread's state and its counts of context switches."""
        threads = sorted(Path(f"/proc/{program.pid}/task").glob("*/status"))
        return [re.findall(r"State:\s+(\w)|switches:\s+(\d+)", t.read_text()) for t in threads]

    def sleeps_through_half_a_second():
        before = activity()
        time.sleep(0.5)
        return activity() == before and all(thread[0][0] == "S" for thread in before)

    wait_until(sleeps_through_half_a_second, "every thread to stay asleep")


def test_each_valid_member_of_a_group_gets_one_copy_and_the_last_to_go_leaves_it(hosts):
    hosts[0].run(trial(), "multicast")
