"""Turns each test into a row of the matrix, titled by the first line of its docstring."""

import re
import shutil
import zlib
from collections.abc import Generator, Iterator
from functools import partial
from itertools import count, product
from pathlib import Path
from typing import Any

import pytest

from harness import Guest, Lab, Machine, boot
from harness.files import TARGET_DIRECTORY
from harness.real import RemoteMachine, ThisMachine

from .capture import Capture
from .ends import End, OurEnd, build_scenario_on
from .link import Cell, Link
from .table import render

EVIDENCE = TARGET_DIRECTORY / "interop"
FAILED = pytest.StashKey[bool]()
results: list[tuple[str, str, str]] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("interop").addoption
    add("--peer", metavar="COMMAND", help="how to run a script on your own peer: 'ssh user@host'")
    add("--peer-address", action="append", default=[], help="its RoCE address, IPv4 or IPv6")
    add("--local-address", action="append", default=[], help="this machine's, IPv4 or IPv6")
    add("--netdev", help="this machine's interface towards the peer")
    add("--kernel-only", action="store_true", help="check the tests: kernel rxe at both ends")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Every row has every cell under --full. Otherwise it has one column, in both roles."""
    if "cell" not in metafunc.fixturenames:
        return
    marker = metafunc.definition.get_closest_marker
    columns = list(product([4] if marker("ipv4_only") else [4, 6], [1024, 4096]))
    quick = columns[zlib.crc32(metafunc.definition.name.encode()) % len(columns)]
    roles = only.args if (only := marker("ours")) else ("client", "server")
    cells = [
        pytest.param(
            Cell(version, mtu, role),
            id=f"ipv{version}-mtu{mtu}-{role}",
            marks=[] if (version, mtu) == quick else [pytest.mark.full],
        )
        for (version, mtu), role in product(columns, roles)
    ]
    metafunc.parametrize("cell", cells)


@pytest.hookimpl(hookwrapper=True)  # type: ignore[untyped-decorator]
def pytest_runtest_makereport(item: pytest.Function) -> Generator[None, Any, None]:
    report = (yield).get_result()
    parameters: dict[str, Any] = item.callspec.params if hasattr(item, "callspec") else {}
    item.stash[FAILED] = item.stash.get(FAILED, False) or report.failed
    if "cell" in parameters and (report.when == "call" or not report.passed):
        row = item.function.__doc__.splitlines()[0].format(**parameters)
        results.append((row, parameters["cell"].column, report.outcome))


def pytest_terminal_summary(terminalreporter: Any) -> None:
    if results:
        terminalreporter.section("interoperability")
        terminalreporter.line(render(results))


def set_addresses(machine: Machine, addresses: list[str], netdev: str = "") -> None:
    machine.netdev = netdev
    machine.ipv4 = next((address for address in addresses if ":" not in address), "")
    machine.ipv6 = next((address for address in addresses if ":" in address), "")


@pytest.fixture(scope="session")
def own_peer(pytestconfig: pytest.Config, shared_lab: Lab) -> End | None:
    """The peer that the user named, if any."""
    option = pytestconfig.getoption
    if not (shell := option("peer", None)):
        return None
    if not all(map(option, ["peer_address", "local_address", "netdev"])):
        pytest.exit("--peer needs --peer-address, --local-address and --netdev", returncode=2)
    machine = shared_lab.add(partial(RemoteMachine, shell), "peer")
    set_addresses(machine, option("peer_address"))
    return End(machine, build_scenario_on(machine))


@pytest.fixture(scope="module")
def module_lab(pytestconfig: pytest.Config, shared_lab: Lab) -> Iterator[Lab]:
    """Holds the guests of rows that bring their own, on the session's bridge."""
    if pytestconfig.getoption("peer", None):
        pytest.skip("this row does not use the peer that was named")
    with Lab() as lab:
        lab.join(shared_lab)
        yield lab


@pytest.fixture(scope="session")
def second_kernel(shared_lab: Lab) -> Guest:
    return boot(shared_lab, name="second")


@pytest.fixture
def peer_end(request: pytest.FixtureRequest, lab: Lab, own_peer: End | None) -> End:
    if own_peer:
        lab.borrow(own_peer.machine)
    return own_peer or End(request.getfixturevalue("kernel"))


@pytest.fixture
def our_end(request: pytest.FixtureRequest, lab: Lab, peer_end: End, cell: Cell) -> End:
    option = request.config.getoption
    if option("kernel_only", False):
        return End(lab.borrow(request.getfixturevalue("second_kernel")))
    if not option("peer", None):
        return OurEnd(lab.bridged_host("ours", cell.link_mtu))
    machine = lab.add(ThisMachine, "ours")
    set_addresses(machine, option("local_address"), option("netdev"))
    pcaps = (lab.directory / f"ours-{number}.pcap" for number in count(1))
    return OurEnd(machine, options=lambda: ["--pcap", next(pcaps)])


@pytest.fixture
def link(
    request: pytest.FixtureRequest, lab: Lab, cell: Cell, peer_end: End, our_end: End
) -> Iterator[Link]:
    for machine in peer_end.machine, our_end.machine:
        if isinstance(machine, Guest):
            machine.set_mtu(cell.link_mtu)
    capture = None
    if port := peer_end.machine.port:
        capture = Capture(lab.borrow(lab.switch), port, lab.directory / "wire.pcap")
    link = Link(cell, our_end, peer_end, capture)
    if not (link.address(our_end) and link.address(peer_end)):
        pytest.skip(f"no IPv{cell.ip_version} addresses were given")

    yield link

    if request.node.stash[FAILED]:
        if capture:
            capture.flush()
        print("Packets and logs are in", keep_evidence(lab, request.node.name))


def keep_evidence(lab: Lab, test: str) -> Path:
    directory = EVIDENCE / re.sub(r"\W+", "-", test).strip("-")
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    for pcap in lab.directory.glob("*.pcap"):
        shutil.copy(pcap, directory)
    for process in lab.journal:
        machine, _ = process.description.split("$", 1)
        with (directory / f"{machine}.log").open("a") as log:
            print(f"{process.description} [{process.returncode}]\n{process.output}", file=log)
    return directory
