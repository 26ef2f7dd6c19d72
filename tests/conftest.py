"""Options and fixtures shared by all system tests."""

import os
import signal
from collections.abc import Iterator

import pytest

from harness import Guest, Host, Lab, boot

TIERS = ("full", "soak")


def pytest_addoption(parser: pytest.Parser) -> None:
    for tier in TIERS:
        parser.addoption(f"--{tier}", action="store_true", help=f"also run the {tier} tests")


def pytest_configure() -> None:
    # Fixtures are torn down after an interrupt, but not after a plain termination.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    unwanted = [tier for tier in TIERS if not config.getoption(tier)]
    left_out = {item for item in items if any(map(item.get_closest_marker, unwanted))}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


def pytest_sessionfinish(session: pytest.Session) -> None:
    """In CI a skipped test is a failure: the machine lacks something that it should have."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nSkipped tests are failures in CI.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def lab() -> Iterator[Lab]:
    """Owns the test's hosts and processes. Pytest shows its transcript if the test fails."""
    with Lab() as lab:
        yield lab
        print(lab.transcript())


@pytest.fixture
def host(lab: Lab) -> Host:
    """One host with nothing but loopback."""
    return lab.host()


@pytest.fixture(params=["auto", "udp"])
def carrier(request: pytest.FixtureRequest) -> dict[str, str]:
    """An environment for each way that the programs of one host can reach each other."""
    return {"RXE_CARRIER": request.param}


@pytest.fixture
def pair(lab: Lab) -> tuple[Host, Host]:
    """Two hosts joined by a veth pair, `eth0` at both ends."""
    return lab.pair()


@pytest.fixture(scope="session")
def shared_lab() -> Iterator[Lab]:
    """Holds the guests that are booted once for the whole session."""
    with Lab() as lab:
        yield lab


@pytest.fixture(scope="session")
def shared_kernel(shared_lab: Lab) -> Guest:
    return boot(shared_lab, name="kernel")


@pytest.fixture
def kernel(lab: Lab, shared_lab: Lab, shared_kernel: Guest) -> Iterator[Guest]:
    """Linux 6.12 with kernel rxe, which any `lab.bridged_host()` can reach."""
    lab.join(shared_lab)
    console = len(shared_kernel.qemu.stdout)
    yield lab.borrow(shared_kernel)
    print("The guest's console:", shared_kernel.qemu.stdout[console:])
