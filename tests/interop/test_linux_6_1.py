"""A smoke test against Debian 12's standard kernel."""

import pytest

from harness import LINUX_6_1, GuestOptions, boot

from .ends import End


@pytest.fixture(scope="module")
def old_kernel(module_lab):
    return boot(module_lab, GuestOptions(kernel=LINUX_6_1), "linux-6-1")


@pytest.fixture
def peer_end(lab, shared_lab, old_kernel):
    lab.join(shared_lab)
    return End(lab.borrow(old_kernel))


def test_the_main_operations_work(link):
    """Linux 6.1: SEND, WRITE, READ, atomics, UD, `rping`"""
    link.scenario("pipeline=2")
    link.scenario("ud")
    link.rping()
