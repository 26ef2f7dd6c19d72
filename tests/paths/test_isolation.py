"""Three hundred queue pairs that cannot finish a request, beside one that can."""

import pytest

from .links import link_between, printed

REASONS = pytest.mark.parametrize("reason", ["gone", "gone-read", "not-ready", "no-neighbour"])
TRIES_MS, RNR_WAITS_MS = 8 * 67, 6 * 81
# The specification lets a timer run this many times too long.
LATEST = 4


@REASONS
def test_a_live_queue_pair_does_not_wait_for_those_that_are_stuck(pair, reason):
    client, _ = link_between(*pair).scenario(f"beside-waiters={reason}")
    (longest,) = printed(client, r"^longest wait (\d+) ms")
    # A stall would last until a neighbour's timeout, 17 s, or the 3 s that ARP takes to fail.
    assert longest < 2000


@REASONS
def test_each_stuck_queue_pair_fails_in_its_own_time_on_a_busy_link(pair, reason):
    client, _ = link_between(*pair).scenario(f"beside-failures={reason}")
    first, last = printed(client, r"^failed from (\d+) to (\d+) ms")
    nominal = RNR_WAITS_MS if reason == "not-ready" else TRIES_MS
    assert nominal <= first and last <= LATEST * nominal
