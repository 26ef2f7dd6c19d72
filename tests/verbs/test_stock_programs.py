"""Debian's ibverbs-utils and perftest, unmodified, on one host and between two."""

import re

import pytest

from harness import Lab, counters, rxe_run

PORT = 18515
PINGPONG = ("-g", 1, "-n", 20)
PERFTEST = ("-x", 1, "-n", 20, "-F")


@pytest.fixture(scope="module", params=["one-host", "two-hosts"])
def ends(request):
    with Lab() as lab:
        hosts = lab.pair() if request.param == "two-hosts" else (lab.host(),) * 2
        for host in set(hosts):
            # ibv_xsrq_pingpong leaves a file there that other users cannot open.
            host.configure("mount -t tmpfs tmpfs /tmp")
        yield hosts


def run_on(host, *command):
    return rxe_run(*command, netdev=None if host.netdev == "lo" else host.netdev)


def converse(ends, *command):
    """Run a server and its client, which must succeed with no word from us or the loader."""
    a, b = ends
    server = a.start(*run_on(a, *command))
    server.wait_for(lambda: a.listens_on(PORT), "the server to listen")
    before = counters(a)
    client = b.run(*run_on(b, *command, a.ipv4))
    server.wait()
    assert (counters(a) - before)["packets_received"] >= 20
    # On one host, both ends of ibv_xsrq_pingpong name the same domain, and are told so.
    complaint = r"^rxe: (?!ibv_open_xrcd)|version information|ld\.so"
    assert not re.search(complaint, server.stderr + client.stderr, re.M)
    return server, client


def test_the_device_is_listed_and_described(ends):
    host = ends[0]
    listed = host.run(*run_on(host, "ibv_devices"))
    described = host.run(*run_on(host, "ibv_devinfo", "-v"))
    assert listed.stderr == described.stderr == ""
    assert re.search(r"rxe0\s+[0-9a-f]{16}", listed.stdout)
    assert "PORT_ACTIVE" in described.stdout
    # Older tools have no names for the paging capabilities of FLUSH and atomic WRITE.
    assert set(re.findall(r"Unknown.*", described.stdout)) <= {"Unknown flags: 0xC0"}
    assert re.search(rf"GID\[  1\]:\s+::ffff:{host.ipv4}, RoCE v2", described.stdout)


@pytest.mark.parametrize(
    "command",
    [
        "ibv_rc_pingpong -c -s 8192",
        "ibv_rc_pingpong -c -s 8192 -e",
        "ibv_rc_pingpong -c -s 8192 -N",
        "ibv_rc_pingpong -c -s 8192 -e --odp --iodp --prefetch",
        "ibv_rc_pingpong --ts --dm",
        "ibv_uc_pingpong -c -s 8192",
        "ibv_ud_pingpong -c -s 1000",
        "ibv_srq_pingpong -c -s 8192",
        "ibv_xsrq_pingpong",
    ],
)
def test_pingpong(ends, command):
    server, client = converse(ends, *command.split(), *PINGPONG)
    assert "invalid data" not in server.output
    assert re.search(r"20 iters in|success", client.stdout)


@pytest.mark.parametrize("measure", ["bw", "lat"])
@pytest.mark.parametrize("operation", ["send", "write", "read", "atomic"])
def test_perftest(ends, operation, measure):
    _, client = converse(ends, f"ib_{operation}_{measure}", *PERFTEST)
    assert re.search(r"^ \d+\s+20\s+\d", client.stdout, re.M)


def test_pingpong_over_ipv6(pair):
    converse(pair, "ibv_rc_pingpong", "-g", 2, "-n", 20, "-e")


def test_pingpong_without_a_gid_is_told_what_to_pass(host):
    server = host.start(*rxe_run("ibv_rc_pingpong"))
    server.wait_for(lambda: host.listens_on(PORT), "the server to listen")
    host.run(*rxe_run("ibv_rc_pingpong", host.ipv4), check=False)
    assert server.wait(check=False).returncode == 1
    assert "RoCE needs a GID: pass -g 1" in server.stderr


def test_asyncwatch_sees_the_interface_change(pair):
    host = pair[0]
    watch = host.start(*run_on(host, "ibv_asyncwatch"))
    watch.wait_for_output("async event FD")
    for change, event in [
        ("address add 192.0.2.77/24 dev eth0", "GID_CHANGE"),
        ("link set eth0 down", "PORT_ERR"),
        ("link set eth0 up", "PORT_ACTIVE"),
        ("link delete eth0", "DEVICE_FATAL"),
    ]:
        host.configure(f"ip {change}")
        watch.wait_for_output(f"IBV_EVENT_{event}")
