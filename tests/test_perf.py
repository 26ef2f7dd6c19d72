"""`rxe perf`, on one machine and between two."""

import json

import pytest

from harness import counters, rxe, start_daemon, status

PORT = 18791
QUICK = ("--seconds", "0.01")
OPERATIONS = ["send", "write", "read", "fetch_add", "compare_swap"]
MIB = 1 << 20


def check_report(text):
    report = json.loads(text)
    assert [row["operation"] for row in report["results"]] == OPERATIONS
    for row in report["results"]:
        latency = row["round_trip_microseconds"]
        assert 0 < latency["p50"] <= latency["p99"] <= latency["p999"] <= latency["max"]
        assert row["messages_per_second"] > 0 and row["verified_bytes"] > 0
    assert all(row["gigabits_per_second"] > 0 for row in report["results"][:3])
    return report


def listening(host, *arguments):
    server = host.start(*rxe("perf", "--listen", *arguments))
    host.wait_for_port(PORT)
    return server


def test_an_ordinary_user_gets_verified_results_with_no_set_up(host):
    run = host.run(*rxe("perf"))
    for word in ("SEND", "WRITE", "READ", "FETCH_ADD", "CMP_SWAP", "Gb/s", "p99", "intact"):
        assert word in run.stdout
    assert run.stderr == ""
    assert counters(host)["bytes_received"] > 12 * MIB


def test_progress_is_shown_on_a_terminal(host):
    spawn = "import pty, sys; pty.spawn(sys.argv[1:])"
    output = host.run("python3", "-c", spawn, *rxe("perf", *QUICK)).stdout
    assert "checking READ" in output and "measuring WRITE" in output and "intact" in output


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_two_hosts_report_the_same_results(pair, family):
    a, b = pair
    server = listening(b, "--json")
    report = check_report(a.run(*rxe("perf", "--json", *QUICK, getattr(b, family))).stdout)
    assert (report["client"], report["server"]) == (getattr(a, family), getattr(b, family))
    assert check_report(server.wait().stdout)["netdev"] == "eth0"
    assert counters(b)["bytes_received"] > 8 * MIB


def test_it_uses_a_running_daemon_and_survives_injected_faults(pair):
    host, _ = pair
    start_daemon(host)
    faults = {"RXE_FAULT": "loss=1%,reorder=1%,duplicate=1%"}
    run = host.run(*rxe("perf", "--json", "--size", "1M", *QUICK), env=faults)
    assert check_report(run.stdout)["netdev"] == "eth0"
    assert counters(host)["resends"] > 0


def test_a_stranger_does_not_end_the_listener(host):
    server = listening(host)
    host.run("bash", "-c", f"echo hello >/dev/tcp/127.0.0.1/{PORT}")
    server.wait_for_output("Ignoring 127.0.0.1")
    host.run(*rxe("perf", "--size", 1, *QUICK, "127.0.0.1"))
    assert "intact" in server.wait().stdout


@pytest.mark.parametrize("victim", [0, 1])
def test_one_end_notices_that_the_other_has_died(pair, victim):
    a, b = pair
    ends = [listening(b), a.start(*rxe("perf", "--seconds", 600, b.ipv4))]

    def measuring():
        found = b.run(*rxe("status"), check=False).returncode == 0
        return found and status(b)["counters"]["bytes_received"] > 10 * MIB

    ends[1].wait_for(measuring, "the first measurement")
    ends.pop(victim).kill()
    survivor = ends[0].wait(check=False)
    assert (survivor.returncode, survivor.stdout) == (1, "")
    assert "the other end has gone" in survivor.stderr


def test_a_blocked_port_is_reported_with_the_peer(pair):
    a, b = pair
    listening(b)
    with b.dropping(""):
        run = a.run(*rxe("perf", b.ipv4), check=False)
    assert run.returncode == 1 and f"no reply from {b.ipv4}" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["127.0.0.1"], 1, "is `rxe perf --listen` running there?"),
        (["--size", "1G"], 2, "expected 1 to 64M"),
        (["--seconds", "nan"], 2, "expected 0.001 to 3600"),
        (["127.0.0.1", "--listen"], 2, "cannot be used with"),
    ],
)
def test_mistakes_get_their_cause_and_an_exit_status(host, arguments, code, message):
    run = host.run(*rxe("perf", *arguments), check=False)
    assert (run.returncode, run.stdout) == (code, "") and message in run.stderr
