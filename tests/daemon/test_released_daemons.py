"""Today's `rxe` with the released one, as each other's private daemon and as the doctor's peer."""

import pytest

from harness import binary
from harness.released import released_binary

pytestmark = [
    pytest.mark.full,
    pytest.mark.parametrize(
        "builds", [(binary, released_binary), (released_binary, binary)], ids=["today", "released"]
    ),
]


def test_each_ones_run_shares_the_others_private_daemon(pair, builds):
    (host, _), (first, second) = pair, (build("rxe") for build in builds)
    host.start(first, "run", "--", "sh", "-c", "echo ready; exec cat").wait_for_output("ready")
    run = host.run(second, "run", "--netdev", "eth0", "--", "ibv_devices")
    assert "rxe0" in run.stdout and "rxe1" in run.stdout and not run.stderr


def test_each_ones_doctor_is_echoed_by_the_others_daemon(pair, builds):
    (here, peer), (ours, theirs) = pair, builds
    for host, build in (here, ours), (peer, theirs):
        host.start(build("rxe-daemon"), "--netdev", "eth0").wait_for_output("ready")
    report = here.run(ours("rxe"), "doctor", peer.ipv4).stdout
    assert "the path carries MTU 1024" in report and "IP ID" not in report
