"""Our stack in a guest of its own, so that its packets cross a real driver."""

import re

import pytest

from harness import GuestOptions, boot

from .ends import OurEnd


@pytest.fixture(scope="module")
def virtio_guest(module_lab):
    return boot(module_lab, GuestOptions(kernel_rxe=False, offloads=True), "virtio")


@pytest.fixture
def our_end(lab, virtio_guest):
    return OurEnd(lab.borrow(virtio_guest))


@pytest.mark.parametrize("offloads", ["on", "off"])
def test_the_main_operations_work(link, offloads):
    """Our stack on virtio-net, offloads {offloads}"""
    guest = link.ours.machine
    features = ("tx-checksumming", "generic-segmentation-offload", "generic-receive-offload")
    guest.run("ethtool", "-K", "eth0", "tx", offloads, "gso", offloads, "gro", offloads)
    settings = guest.query("ethtool", "-k", "eth0")
    assert all(re.search(f"^{feature}: {offloads}", settings, re.M) for feature in features)
    link.scenario("pipeline=2")
    link.rping()
