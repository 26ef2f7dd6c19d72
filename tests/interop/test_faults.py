"""Refusals and loss."""

from .capture import Opcode
from .link import first

SEQUENCE_NAK = 0x60


def test_a_send_waits_for_its_receive_or_runs_out_of_retries(link):
    """RNR: waiting, and running out of retries"""
    link.scenario("receiver-not-ready")


def test_a_forbidden_access_fails_and_changes_nothing(link):
    """Remote access errors: key, range, rights"""
    link.scenario("remote-access")


def test_a_gap_in_a_send_is_reported_and_filled(link):
    """Lost SEND packet"""
    with link.dropping(first(Opcode.SEND_MIDDLE)):
        link.scenario("one=send")
    assert SEQUENCE_NAK in [packet.syndrome for packet in link.packets_from(link.server)]


def test_an_atomic_runs_once_when_its_answer_is_lost(link):
    """Lost atomic response"""
    with link.dropping(first(Opcode.ATOMIC_ACKNOWLEDGE)):
        link.scenario("atomics")


def test_every_operation_survives_loss(link):
    """1% loss each way, all operations mixed"""
    # Counting makes sure that each direction loses something; the rules' periods are coprime.
    requests = f"{link.sent_by(link.client)} numgen inc mod 99 50"
    responses = f"{link.sent_by(link.server)} numgen inc mod 100 50"
    with link.dropping(requests, responses):
        link.scenario("pipeline=12")
    if link.client.is_ours:
        # Every WRITE here has four packets, so these are slices, whose bytes were checked too.
        assert Opcode.WRITE_ONLY in [packet.opcode for packet in link.packets_from(link.client)]
