"""Data transfer. The scenarios check every byte, and the bytes on both sides of it."""

import pytest

from .capture import Opcode


def test_rc_send_arrives_intact(link):
    """RC SEND, with and without immediate, 0 B to 1 MiB"""
    link.scenario("send")


def test_rc_write_arrives_intact(link):
    """RC WRITE, with and without immediate, 0 B to 1 MiB"""
    link.scenario("write")


def test_rc_read_arrives_intact(link):
    """RC READ, 0 B to 1 MiB"""
    link.scenario("read")


def test_atomics_return_the_old_value(link):
    """RC compare-and-swap, fetch-and-add"""
    link.scenario("atomics")


def test_a_send_invalidates_a_window(link):
    """RC SEND with invalidate, on a memory window"""
    # Kernel rxe reports the key, but not with the flag that libibverbs defines.
    link.scenario("send-with-invalidate" + ("=flagged" if link.server.is_ours else ""))


def test_uc_messages_arrive_intact(link):
    """UC SEND and WRITE, 0 B to 32 KiB"""
    link.scenario("uc")


def test_a_datagram_can_be_answered_from_its_header(link):
    """UD, 0 B to the MTU"""
    link.scenario("ud")


def test_multicast_reaches_an_attached_qp(link):
    """UD multicast"""
    link.scenario("multicast" if link.server.is_ours else "multicast=join-ip-group")


def test_messages_span_the_psn_wrap(link):
    """PSN wrap"""
    link.scenario("psn-wrap")
    if link.capture:
        sent = link.packets_from(link.client)
        assert {0xFFFFFF, 0} <= {p.psn for p in sent if p.opcode == Opcode.SEND_MIDDLE}


@pytest.mark.parametrize("program", ["ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong"])
def test_the_stock_pingpongs_finish(link, program):
    """`{program}`"""
    mtu = link.cell.path_mtu
    link.pingpong(program, *(["-s", mtu] if "ud" in program else ["-m", mtu, "-s", 3 * mtu + 1]))


def test_perftest_finishes_without_the_cm(link):
    """`ib_write_bw -b`"""
    options = ["-b", "-F", "-n", 50, "-s", 16384, "-m", link.cell.path_mtu]
    options += ["--ipv6"] if link.cell.ip_version == 6 else []
    for process in link.over_tcp("ib_write_bw", *options, gid="-x"):
        assert "BW average" in process.stdout
