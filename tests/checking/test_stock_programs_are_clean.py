"""Programs that work on adapters have no finding under `--check`, with both ends in one run."""

import json
from pathlib import Path

import pytest

from harness import compile_c, rxe, rxe_run

APPLICATIONS = Path(__file__).parents[1] / "applications"
PINGPONG, PERFTEST = "-g 1 -n 50", "-x 1 -n 200 -F"
UCX = "env UCX_TLS=rc_verbs,ud_verbs"


def run_clean(host, script):
    options = ("--check", "--report", "report.json")
    host.run(*rxe_run("sh", "-ec", script, options=options))
    report = json.loads((host.directory / "report.json").read_text())
    assert report["traffic"]["packets_received"] >= 20
    assert not [finding for finding in report["findings"] if not finding["warning"]]


def converse(host, server, client, port=None):
    status = " ".join(map(str, rxe("status", "--json")))
    listens = f"""{status} | grep -qF '"listeners":[{{'"""
    if port:
        listens = f"ss -Hltn sport = {port} | grep -q ."
    waiting = f"until {listens}; do kill -0 $!; sleep .02; done"
    run_clean(host, f"{server} & {waiting}; {client}; wait $!")


@pytest.mark.parametrize(
    "command",
    [
        f"ibv_rc_pingpong -c {PINGPONG}",
        f"ibv_rc_pingpong -e -N {PINGPONG}",
        f"ibv_uc_pingpong {PINGPONG}",
        f"ibv_ud_pingpong -s 1000 {PINGPONG}",
        f"ibv_srq_pingpong {PINGPONG}",
        *(f"ib_{work}_bw {PERFTEST}" for work in ("send", "write", "read", "atomic")),
        *(f"ib_{work}_lat {PERFTEST}" for work in ("send", "write", "read", "atomic")),
        f"ib_send_bw -b -q 4 --use-srq {PERFTEST}",
    ],
)
def test_pingpongs_and_perftest(host, command):
    converse(host, command, f"{command} {host.ipv4}", 18515)


def test_rping(host):
    converse(host, "rping -s -V -C 100", f"rping -c -V -C 100 -a {host.ipv4}")


@pytest.mark.full
@pytest.mark.parametrize("test", ["tag_bw -s 65536", "tag_lat -s 8", "ucp_get -s 65536"])
def test_ucx(pair, test):
    host, command = pair[0], f"{UCX} {rxe()[0]} run --netdev eth0 ucx_perftest"
    converse(host, command, f"{command} {host.ipv4} -t {test} -n 100 -w 1", 13337)


@pytest.mark.full
@pytest.mark.parametrize("provider", ["verbs -e msg", "'verbs;ofi_rxm' -e rdm"])
def test_libfabric(pair, provider):
    host, options = pair[0], f"-p {provider} -I 20 -S 65536 -c"
    command = f"{rxe()[0]} run --netdev eth0 fi_pingpong {options}"
    converse(host, command, f"{command} {host.ipv4}", 47592)


@pytest.mark.full
@pytest.mark.parametrize(
    "transport",
    [
        "pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc_verbs,ud_verbs,self",
        "pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs",
    ],
    ids=["ucx", "libfabric"],
)
def test_open_mpi(pair, transport):
    program = compile_c(APPLICATIONS / "mpi-check.c", compiler="mpicc.openmpi")
    mpirun = "mpirun.openmpi --allow-run-as-root --oversubscribe -n 4 --bind-to none"
    options = f"--mca mpi_yield_when_idle 1 --mca btl self --mca {transport}"
    run_clean(pair[0], f"{rxe()[0]} run --netdev eth0 {mpirun} {options} {program}")
