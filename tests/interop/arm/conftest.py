from collections.abc import Iterator

import pytest

from harness import Guest, Lab, boot
from harness.arm import TARGETS, Target


@pytest.fixture(scope="module", params=TARGETS, ids=str)
def target(request: pytest.FixtureRequest) -> Target:
    target: Target = request.param
    return target


@pytest.fixture(scope="module")
def arm_guest(module_lab: Lab, target: Target) -> Iterator[Guest]:
    guest = boot(module_lab, target.guest, target.name)
    yield guest
    guest.qemu.kill()
