"""Where kernel rxe departs from the specification: we bear with it, and do not copy it.

Its sequence NAK after an RNR NAK is covered by the RNR row, and its zero UDP checksum, changing
IP identification and missing credits by every row.
"""

import pytest

from .capture import Opcode
from .link import first

LOCAL_LENGTH_ERROR, REMOTE_INVALID_REQUEST, REMOTE_OPERATION_ERROR = 1, 9, 11


def test_reads_beyond_the_agreed_depth_are_served(link):
    """READ depth of 3, which the kernel rounds up"""
    link.scenario("read-depth")


def test_a_read_resumes_after_a_lost_response(link):
    """Resumed READ, which the kernel answers with Middle"""
    with link.dropping(first(Opcode.READ_RESPONSE_MIDDLE)):
        link.scenario("one=read")


@pytest.mark.parametrize(("fetch", "answers"), [("atomic", 2), ("read", 5)])
def test_only_its_own_response_completes_a_fetch(link, fetch, answers):
    """Duplicate SEND ahead of one {fetch}, whose PSN the kernel may ACK"""
    # With every answer lost, the SEND is resent to a responder that has run both requests.
    with link.dropping(f"{link.sent_by(link.server)} numgen inc mod 1000000 < {answers}"):
        link.scenario(f"send-and={fetch}")


def test_a_read_with_a_gap_survives_the_resent_send_before_it(link):
    """Resent SEND, whose ACK the kernel cannot take inside a READ"""
    # The READ is answered when the SEND is mended, and again when the kernel has gone back over it.
    with link.dropping(first(Opcode.SEND_MIDDLE), first(Opcode.READ_RESPONSE_MIDDLE)):
        link.scenario("send-and=read")


def test_a_resent_atomic_write_is_answered(link):
    """Resent ATOMIC_WRITE, which the kernel sends with address 0"""
    with link.dropping(f"{link.sent_by(link.server)} numgen inc mod 1000000 0"):
        link.scenario("atomic-write")


def test_a_send_that_is_too_long_fails_at_both_ends(link):
    """SEND too long, which the kernel NAKs as an operational error"""
    client, server = link.scenario("send-too-long")
    sender, receiver = (int(p.wait_for_output(r"status (\d+)")[1]) for p in (client, server))
    if link.server.is_ours:
        assert (sender, receiver) == (REMOTE_INVALID_REQUEST, LOCAL_LENGTH_ERROR)
    else:
        assert sender in (REMOTE_INVALID_REQUEST, REMOTE_OPERATION_ERROR) and receiver != 0


def test_a_dead_qp_is_reported_after_the_agreed_tries(link):
    """Retry count 7, which the kernel takes as no limit"""
    link.scenario("dead-peer=7" if link.client.is_ours else "dead-peer=6")


def test_uc_recovers_from_a_message_cut_short(link):
    """UC message cut short, after which the kernel drops the next"""
    with link.dropping(first(Opcode.UC_SEND_LAST)):
        _, server = link.scenario("uc-cut-short")
    assert "message 0" not in server.stdout
    assert "message 1" in server.stdout or not link.server.is_ours


@pytest.mark.ours("client")
def test_a_qkey_with_its_top_bit_set_stands_for_the_qps_own(link):
    """Q_Key with bit 31, which the kernel sends as given"""
    link.scenario("ud=own-qkey")
