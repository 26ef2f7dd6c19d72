"""Debian's ARM programs on our ARM libraries, in a whole emulated machine, against x86 peers."""

import pytest

from ..ends import End, OurEnd, build_scenario

pytestmark = pytest.mark.full


@pytest.fixture
def our_end(lab, arm_guest, target):
    return OurEnd(lab.borrow(arm_guest), build_scenario(target.compile_c), target.binary("rxe"))


@pytest.fixture(params=["kernel rxe", "our stack"])
def peer_end(request, lab, kernel, cell):
    if request.param == "kernel rxe":
        return End(kernel)
    return OurEnd(lab.bridged_host("x86", cell.link_mtu))


def test_stock_programs_and_every_operation_work(link, target):
    """{target} to {peer_end} on x86: stock programs, every operation"""
    report = link.ours.start("ibv_devinfo", "-v").wait().stdout
    assert "PORT_ACTIVE" in report and f"{link.address(link.ours)}, RoCE v2" in report
    link.pingpong("ibv_rc_pingpong", "-m", link.cell.path_mtu, "-s", 10000)
    link.rping()
    link.cm_example("udaddy", link.cell.path_mtu)
    link.scenario("atomics")
    client, _ = link.scenario("pipeline=1")
    if link.client is link.ours:
        assert int(client.wait_for_output(r"remote buffer at (\w+)")[1], 16) > 1 << 32
