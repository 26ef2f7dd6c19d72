"""What two rxe ends add to the wire reaches nobody else. Loss gives it every reason to."""

import pytest

from .dialect import extensions_in, is_response, reserved_bits
from .links import ROLES, losing

SCENARIOS = ("pipeline=4", "stream=write,1", "stream=read,1")
# The first burst of `pipeline` has at most this many PSNs, and completes before the next begins.
FIRST_BURST = 32 * 4


def connections_under_loss(link):
    """The packets of each scenario, in both directions."""
    captured, seen = {}, 0
    for scenario in SCENARIOS:
        with losing(link):
            link.scenario(scenario)
        packets = link.capture.packets()
        captured[scenario], seen = packets[seen:], len(packets)
    return captured


def used_by(link, end, packets):
    return set().union(*extensions_in(packets, link.address(end)))


def check_that_it_only_offers(link, end, captured):
    for packets in captured.values():
        assert used_by(link, end, packets) == ({"offer"} if end is link.client else set())
        if end is link.client:
            offers = [bool(reserved_bits(p)) for p in packets if not is_response(p)]
            assert offers == sorted(offers, reverse=True) and not offers[-1]
    requests = [p for p in captured["pipeline=4"] if p.source == link.address(end)]
    offered = [p.psn for p in requests if reserved_bits(p)]
    assert all(psn < min(offered) + FIRST_BURST for psn in offered)


@pytest.mark.parametrize(
    ("peer", "role"),
    [
        ("kernel", "client"),
        pytest.param("kernel", "server", marks=pytest.mark.full),
        *(pytest.param("released", role, marks=pytest.mark.full) for role in ROLES),
    ],
)
def test_another_stack_gets_only_one_reserved_bit_until_it_answers(connect, peer, role):
    link = connect(peer, role)
    check_that_it_only_offers(link, link.ours, connections_under_loss(link))


@pytest.mark.parametrize("role", ROLES)
def test_with_the_switch_off_nothing_is_offered_or_accepted(connect, role):
    link = connect("today", role, ours="standard")
    captured = connections_under_loss(link)
    for packets in captured.values():
        assert used_by(link, link.ours, packets) == set()
    check_that_it_only_offers(link, link.peer, captured)


def test_two_ends_agree_on_the_extensions_and_only_then_use_them(connect):
    link = connect("today")
    by_client, by_server = set(), set()
    for packets in connections_under_loss(link).values():
        requests = extensions_in(packets, link.address(link.client))
        responses = extensions_in(packets, link.address(link.server))
        agreed = next(n for n, used in enumerate(responses) if "acceptance" in used)
        assert set().union(*requests[:agreed], *responses[:agreed]) == {"offer"}
        by_client.update(*requests)
        by_server.update(*responses)
    assert by_client - {"filler"} == {"offer", "marks"}
    assert by_server - {"marks", "filler"} == {"acceptance", "report", "even responses"}


def test_packets_that_get_no_response_carry_no_offer(connect):
    link = connect("today")
    for scenario in "uc", "ud", "reject":
        link.scenario(scenario)
    assert {reserved_bits(packet) for packet in link.capture.packets()} == {0}
