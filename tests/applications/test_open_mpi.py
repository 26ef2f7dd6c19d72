"""Open MPI: four ranks on two hosts, with its own TCP and shared memory ruled out."""

import re
from pathlib import Path

import pytest

from harness import compile_c, counters, rxe_run

MESSAGE = 4 << 20
TRANSPORTS = {
    "ucx": "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
    " -x UCX_TLS=rc_verbs,ud_verbs,self",
    "libfabric": "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs",
}
# Stands in for ssh: it leaves the command in a file, and the test runs that on the other host.
AGENT = '#!/bin/sh\nshift\necho "$*" >launch.new\nmv launch.new launch\n'


@pytest.mark.parametrize("transport", ["ucx", pytest.param("libfabric", marks=pytest.mark.full)])
def test_four_ranks_reduce_and_exchange_large_messages(ends, transport, carrier):
    a, b = ends
    program = compile_c(Path(__file__).with_name("mpi-check.c"), compiler="mpicc.openmpi")
    agent, launch = a.directory / "agent", a.directory / "launch"
    agent.write_text(AGENT)
    agent.chmod(0o755)

    mpirun = a.start(
        *("mpirun.openmpi", "--allow-run-as-root", "-H", f"{a.ipv4}:2,{b.ipv4}:2"),
        *("--bind-to", "none", "--mca", "mpi_yield_when_idle", 1, "--mca", "plm_rsh_agent", agent),
        *("--mca", "btl", "self", *TRANSPORTS[transport].split()),
        *rxe_run(program, options=("--carrier", carrier["RXE_CARRIER"])),
    )
    mpirun.wait_for(launch.exists, "the launch on the second host")
    b.start("sh", launch)

    passed = dict(re.findall(r"rank (\d) passed on (\S+)", mpirun.wait().stdout))
    assert passed == {"0": a.name, "1": a.name, "2": b.name, "3": b.name}
    for host in ends:
        # Each of its two ranks hears from the three others, its neighbour included.
        assert counters(host)["bytes_received"] >= 2 * 3 * MESSAGE
