"""Clients that die, misbehave or come in crowds."""

import signal
import time
from pathlib import Path

import pytest

from harness import (
    OTHER_USER,
    ROOT_USER,
    USER,
    binary,
    compile_c,
    counters,
    rxe,
    rxe_run,
    start_daemon,
    status,
    wait_until,
)

from .scripts import (
    cpu_seconds,
    descriptors,
    needs_real_users,
    only_line,
    python,
    resident_kib,
    start_script,
)

HOLD_A_SHARD = "client = Client(); slot, receiver, page = client.open_shard()\n"


def held(host):
    """How many clients and how many lent sockets the daemon has."""
    report = status(host)
    return len(report["clients"]), report["devices"][0]["receive_sockets"]


def wait_until_reclaimed(host):
    wait_until(lambda: held(host) == (0, 0), "the daemon to reclaim everything")


def test_a_dead_client_is_reclaimed_even_while_its_child_has_its_descriptors(host):
    start_daemon(host)
    parent = start_script(host, HOLD_A_SHARD + "if not os.fork(): signal.pause()")
    assert held(host) == (1, 1)
    parent.kill()
    wait_until_reclaimed(host)


@needs_real_users
def test_a_new_process_with_a_dead_clients_id_is_not_taken_for_it(host):
    # In a PID namespace of its own, the script can choose the next ID. The daemon is stopped
    # meanwhile, and a grandchild keeps the connection open, so only the ID could mislead it.
    script = f"""
        import subprocess
        daemon = subprocess.Popen(["{binary("rxe-daemon")}", "--netdev=lo"], stderr=subprocess.PIPE)
        while b"ready" not in daemon.stderr.readline(): pass
        if not (first := os.fork()):
            client = Client(); shard = client.open_shard()
            if not os.fork(): signal.pause()
            os.kill(daemon.pid, signal.SIGSTOP); os._exit(0)
        os.waitpid(first, 0)
        with open("/proc/sys/kernel/ns_last_pid", "w") as last: last.write(str(first - 1))
        if not (second := os.fork()): signal.pause()
        assert first == second
        os.kill(daemon.pid, signal.SIGCONT); ready(); signal.pause()
    """
    namespace = ("unshare", "--pid", "--fork", "--mount-proc")
    host.start(*namespace, *python(script), user=ROOT_USER).wait_for_output("^ready")
    report = lambda: host.run(*rxe("status"), user=ROOT_USER).stdout  # noqa: E731
    wait_until(lambda: "python3" not in report(), "the dead client to be reclaimed")


def test_garbage_on_a_statistics_page_harms_neither_the_daemon_nor_status(host):
    start_daemon(host)
    vandal = """
import random
size = os.fstat(page).st_size
try: os.ftruncate(page, 0); sys.exit("the page shrank")
except PermissionError: pass
random.seed(1)
os.pwrite(page, b"\\xff" * 4096 + bytes(random.choices([0, 0, 1, 2, 255], k=size - 4096)), 0)
"""
    vandals = [start_script(host, HOLD_A_SHARD + vandal) for _ in range(2)]
    assert status(host)["clients"][0]["qps"], "some of the garbage should pass for queue pairs"
    assert "more, which --json lists" in host.run(*rxe("status")).stdout
    for process in vandals:
        process.kill()
    wait_until_reclaimed(host)
    assert not +counters(host)


def test_a_clients_name_is_escaped_in_status_and_in_the_log(host):
    daemon = start_daemon(host, "--log-level", "debug")
    start_script(host, 'open("/proc/self/comm", "w").write("a\\x1b[2J\\nb"); client = Client()')
    for text in host.run(*rxe("status")).stdout, daemon.stderr:
        assert r"a\u{1b}[2J\nb" in text and "\x1b" not in text


def test_malformed_messages_end_only_their_own_connection_and_little_is_logged(host):
    daemon = start_daemon(host)
    start_script(host, HOLD_A_SHARD)
    rubbish = """
        for message in [b"\\xff" * 4, frame(99), frame(OPEN_SHARD), frame(DEVICES, 1)] * 100:
            client = Client(); client.socket.sendall(message)
            assert client.socket.recv(1) == b"", message
        for cut in range(len(frame(OPEN_SHARD, 0))):
            Client().socket.sendall(frame(OPEN_SHARD, 0)[:cut])
    """
    host.run(*python(rubbish))
    wait_until(lambda: held(host) == (1, 1), "only the good client to remain")
    assert 0 < daemon.stderr.count("sent a malformed message") <= 100


@pytest.mark.parametrize("requests", ["frame(STATUS)", "frame(OPEN_SHARD, 0)"])
def test_a_client_that_never_reads_takes_bounded_memory_and_delays_nobody(host, requests):
    daemon = start_daemon(host)
    before = resident_kib(daemon)
    flood = f"""
        client = Client(); client.socket.settimeout(0.3)
        try:
            for _ in range(2000): client.socket.sendall({requests} * 500)
            sys.exit("the daemon never stopped reading")
        except TimeoutError: pass
    """
    deaf = start_script(host, flood)
    assert held(host)[0] == 1
    assert resident_kib(daemon) - before < 8 << 10
    assert descriptors(daemon) < 700
    deaf.kill()
    wait_until_reclaimed(host)


def test_a_client_past_its_limit_of_sockets_is_refused_and_others_are_not(host):
    start_daemon(host)
    greedy = """
        client = Client()
        for _ in range(256): os.close(client.open_shard()[2])
        try: client.open_shard(); sys.exit("there is no limit")
        except Refused as refusal: assert b"receive sockets for one process" in refusal.args[0]
        Client().open_shard()
    """
    host.run(*python(greedy))


def test_a_daemon_out_of_descriptors_refuses_without_spinning_and_recovers(host):
    daemon = host.start("prlimit", "--nofile=40", binary("rxe-daemon"), "--netdev", "lo")
    daemon.wait_for_output("ready")
    exhaust = """
        client = Client()
        try:
            while True: client.open_shard()
        except Refused: pass
        others = []
        try:
            while True: others.append(Client())
        except Refused: pass
    """
    hog = start_script(host, exhaust)
    daemon.wait_for_output("refused: the daemon cannot .* Too many open files")
    assert "Too many open files" in only_line(host.run(*rxe("status"), check=False))
    # Below this limit even the descriptor that the daemon keeps for refusing is of no use.
    host.run("prlimit", f"--pid={daemon.pid}", "--nofile=3:40")
    start_script(host, "late = socket.socket(socket.AF_UNIX); late.connect(SERVICE)").kill()
    daemon.wait_for_output("cannot accept a client: Too many open files")
    spent = cpu_seconds(daemon)
    time.sleep(0.5)
    assert cpu_seconds(daemon) - spent < 0.05
    host.run("prlimit", f"--pid={daemon.pid}", "--nofile=40")
    hog.kill()
    start_script(host, HOLD_A_SHARD).kill()
    wait_until_reclaimed(host)


def test_sixty_four_processes_share_one_port_and_each_gets_only_its_own_packets(host):
    start_daemon(host)
    crowd = """
        from multiprocessing import Barrier, Process
        def member():
            client = Client(); slot, receiver, _ = client.open_shard(); receiver.settimeout(60)
            everyone.wait()
            sender = socket.socket(type=socket.SOCK_DGRAM)
            sender.sendto(packet_for(slot % 64 + 1), ("127.0.0.1", 4791))
            assert receiver.recv(99) == packet_for(slot)
            everyone.wait()
        everyone = Barrier(64, timeout=60)
        members = [Process(target=member) for _ in range(64)]
        for process in members: process.start()
        for process in members: process.join()
        assert [process.exitcode for process in members] == [0] * 64
    """
    host.run(*python(crowd))
    wait_until_reclaimed(host)


@pytest.mark.parametrize("cycles", [300, pytest.param(10_000, marks=pytest.mark.full)])
def test_clients_that_come_and_go_leave_memory_and_descriptors_flat(host, cycles):
    daemon = start_daemon(host)

    def churn(count):
        host.run(*python(f"for _ in range({count}): os.close(Client().open_shard()[2])"))
        wait_until_reclaimed(host)
        return descriptors(daemon), resident_kib(daemon)

    (open_before, memory_before), (open_after, memory_after) = churn(200), churn(cycles)
    assert open_after <= open_before + 8
    assert memory_after <= memory_before + 512


def test_bad_packets_are_counted_by_reason_and_not_logged(host):
    daemon = start_daemon(host)
    log = daemon.stderr
    flood = """
        sender = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        for packet in [b"", b"short", packet_for(0), packet_for(700), bytes(9000)] * 10:
            sender.sendto(packet, ("::1", 4791))
    """
    host.run(*python(flood))
    expected = {"dropped_truncated": 20, "dropped_bad_icrc": 20, "dropped_oversized": 10}
    wait_until(lambda: +counters(host) == expected, "every packet to be counted")
    assert daemon.stderr == log


def test_a_stopped_client_is_still_shown_with_its_counters(host):
    start_daemon(host)
    client = start_script(host, HOLD_A_SHARD + "os.pwrite(page, (7).to_bytes(8, sys.byteorder), 0)")
    client.send_signal(signal.SIGSTOP)
    (shown,) = status(host)["clients"]
    assert (shown["pid"], shown["counters"]["packets_sent"]) == (client.pid, 7)


@needs_real_users
def test_one_user_can_neither_see_nor_take_nor_inherit_anothers_socket(host):
    command = (binary("rxe-daemon"), "--netdev", "lo", "--group", OTHER_USER)
    host.start(*command).wait_for_output("ready")
    owner = start_script(host, HOLD_A_SHARD + "assert slot == 1", user=USER)
    neighbour = """
        client = Client()
        try: client.call(CLOSE_SHARD, 0, 1); sys.exit("closed another user's socket")
        except Refused: pass
        slot, receiver, _ = client.open_shard(); receiver.settimeout(60)
        for to in 1, slot:
            socket.socket(type=socket.SOCK_DGRAM).sendto(packet_for(to), ("127.0.0.1", 4791))
        assert receiver.recv(99) == packet_for(slot)
    """
    host.run(*python(neighbour), user=OTHER_USER)
    seen = host.run(*rxe("status"), env={"RXE_DAEMON_UID": USER}, user=OTHER_USER).stdout
    assert "rxe0" in seen and "python3" not in seen
    assert [client["pid"] for client in status(host)["clients"]] == [owner.pid]

    owner.kill()
    wait_until_reclaimed(host)
    turnover = "assert 1 not in [Client().open_shard()[0] for _ in range(100)]"
    host.run(*python(turnover), user=OTHER_USER)


def test_a_client_cannot_offer_anothers_queue_pair_in_a_connection(host):
    start_daemon(host)
    owner = host.start(*rxe_run("ibv_rc_pingpong", "-g", 1))
    (qp,) = owner.wait_for(lambda: [q for c in status(host)["clients"] for q in c["qps"]], "a QP")
    program = compile_c(Path(__file__).with_name("borrowed_qp.c"))
    assert host.run(*rxe_run(program, qp["qpn"])).stderr.count("belongs to another process") == 2
