"""The connection manager, through stock programs and through scenarios."""

import signal
from contextlib import nullcontext

import pytest

from .link import PINGPONG_PORT

# In nftables: the destination is QP 1, and the management datagram's attribute is REJ.
CM_REJECT = "@th,104,24 1 @th,352,16 0x12"


def test_rping_validates_its_data(link):
    """`rping`"""
    link.rping()


def test_ucmatose_finishes(link):
    """`ucmatose`"""
    link.cm_example("ucmatose", 2 * link.cell.path_mtu + 1)


def test_udaddy_finishes(link):
    """`udaddy`"""
    link.cm_example("udaddy", link.cell.path_mtu)


@pytest.mark.ipv4_only  # Linux refuses to join an IPv6 group on RoCEv2.
def test_mckey_receives_from_its_group(link):
    """`mckey`"""
    common = ["stdbuf", "-oL", "mckey", "-m", "233.252.0.2", "-C", 5, "-S", link.cell.path_mtu]
    receiver = link.server.start(*common, "-b", link.address(link.server))
    receiver.wait_for_output("joined")
    # The sender exits as soon as it has posted, and kernel rxe discards what its worker has not yet
    # sent. So that worker must preempt it.
    meek = [] if link.client.is_ours else ["chrt", "--idle", 0]
    link.client.start(*meek, *common, "-b", link.address(link.client), "-s").wait()
    assert "data transfers complete" in receiver.wait().stdout


def patience(link):
    """Hides the kernel's rejections, so that the request is repeated.

    Perftest's client connects a second time without waiting for its server to listen again, and
    after a rejection uses a freed id. An emulated server often loses that race.
    """
    if link.server.is_ours or not link.capture:
        return nullcontext()
    return link.capture.switch.dropping(CM_REJECT, family="bridge", hook="forward")


@pytest.mark.ipv4_only  # With -R, Debian 12's perftest resolves only IPv4 addresses.
@pytest.mark.parametrize("program", ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw"])
def test_perftest_finishes_over_the_cm(link, program):
    """`{program} -R`"""

    def command(end):
        device, _ = end.device(link.address(end))
        size = [] if "atomic" in program else ["-s", 16384]
        return [program, "-R", "-F", "-d", device, "-n", 50, *size]

    client = [*command(link.client), link.address(link.server)]
    with patience(link):
        for process in link.over_cm(PINGPONG_PORT, command(link.server), client):
            assert "BW average" in process.stdout


def test_a_rejection_carries_its_reason_and_data(link):
    """Reject, with private data"""
    link.scenario("reject")


def test_a_port_with_no_listener_is_refused(link):
    """No listener"""
    link.scenario("no-listener")


@pytest.mark.parametrize("side", ["client", "server"])
def test_both_ends_see_a_disconnect(link, side):
    """Disconnect by the {side}"""
    link.scenario(f"disconnect={side}")


@pytest.mark.parametrize("side", ["client", "server"])
def test_the_survivor_hears_of_a_killed_process(link, side):
    """Killed {side}"""
    client, server = link.start_scenario(f"killed={side}")
    victim, survivor = (client, server) if side == "client" else (server, client)
    assert victim.wait(check=False).returncode == -signal.SIGKILL
    survivor.wait()


def test_a_connection_can_follow_the_last_at_once(link):
    """Immediate reconnect"""
    link.scenario("reconnect")
