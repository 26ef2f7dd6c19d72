"""The tools, with the first release at the other end of the control socket."""

import json

import pytest

from harness import rxe_run, start_daemon, wait_until
from harness.released import released_binary

pytestmark = pytest.mark.full


def test_its_daemon_has_a_view_and_links_but_no_resources(host):
    daemon = host.start(released_binary("rxe-daemon"), "--netdev", "old=lo")
    daemon.wait_for_output("ready")
    script = "cat /sys/class/infiniband/old/ports/1/state; rdma link; rdma statistic"
    shown = host.run(*rxe_run("sh", "-ec", script)).stdout
    assert shown.startswith("4: ACTIVE\nlink old/1 state ACTIVE") and "sent_pkts 0" in shown
    assert "too old" in host.run(*rxe_run("rdma", "resource"), check=False).stderr


def test_its_programs_show_their_queue_pairs(host):
    start_daemon(host)
    server = host.start(released_binary("rxe"), "run", "--", "ibv_rc_pingpong", "-g", 1)
    command = rxe_run("rdma", "-j", "resource", "show", "qp", "pid", server.pid)
    [qp] = wait_until(lambda: json.loads(host.query(*command)), "its queue pair")
    assert qp["type"] == "RC"
