"""Which devices the programs of `rxe run` get, in which order, and how long they wait for them."""

import pytest

from harness import binary, example, rxe, rxe_run, start_daemon

from .scripts import only_line


def listed(process):
    return [row.split()[0] for row in process.wait().stdout.splitlines()[2:]]


def devices(host, *netdevs):
    options = tuple(f"--netdev={netdev}" for netdev in netdevs)
    return listed(host.start(*rxe_run("ibv_devices", options=options)))


@pytest.mark.parametrize("service", [False, True])
def test_the_device_that_is_asked_for_comes_first_whatever_ran_before(pair, service):
    host, _ = pair
    if service:
        host.start(binary("rxe-daemon"), "--netdev=lo", "--netdev=eth0").wait_for_output("ready")
    assert devices(host)[0] == "rxe0"
    assert devices(host, "eth0") == devices(host, "eth0", "lo") == ["rxe1", "rxe0"]
    assert devices(host, "lo", "eth0") == ["rxe0", "rxe1"]


def test_a_device_gets_the_name_that_is_asked_for_even_if_an_ended_run_had_it(pair):
    host, _ = pair
    assert devices(host, "lo", "rxe0=eth0") == ["rxe1", "rxe0"]
    assert devices(host, "lab=eth0") == devices(host, "lab=eth0") == ["lab", "rxe1"]
    assert devices(host, "lab=lo") == ["lab"]


@pytest.mark.parametrize("service", [False, True])
def test_a_device_that_may_be_in_use_is_not_renamed(pair, service):
    host, _ = pair
    if service:
        start_daemon(host)
    host.start(*rxe_run("sh", "-c", "echo ready; exec cat", netdev="eth0")).wait_for_output("ready")
    refusal = only_line(host.run(*rxe_run("true", netdev="lab=eth0"), check=False))
    assert "eth0 already has the device rxe0" in refusal


def test_programs_that_are_told_to_wait_get_the_device_of_a_late_service(host):
    lines = host.run(*rxe("env", "--plain", "--wait", 100)).stdout.splitlines()
    waiting = [
        host.start(*rxe_run("ibv_devices", options=("--wait", 100))),
        host.start("ibv_devices", env=dict(line.split("=", 1) for line in lines)),
    ]
    host.start(binary("rxe-daemon"), "--netdev", "late=eth7").wait_for_output("ready")
    assert [program.returncode for program in waiting] == [None, None]
    host.configure("ip link add eth7 type veth peer other")
    assert [listed(program) for program in waiting] == [["late"], ["late"]]


def test_a_wait_that_runs_out_is_a_failure_and_nothing_falls_back_to_loopback(host):
    host.run(*rxe_run("true"))
    run = host.run(*rxe_run("true", options=("--wait", "0.1")), check=False)
    assert run.returncode == 125 and "no rxe daemon came to @rxe/daemon within 100ms" in run.stderr
    rust = host.run(example("hello"), env={"RXE_WAIT": "0.1"}, check=False)
    assert rust.returncode and "no rxe daemon came" in rust.stderr
    mistake = host.run(*rxe_run("true"), env={"RXE_WAIT": "soon"}, check=False)
    assert "bad RXE_WAIT 'soon': expected a number of seconds" in only_line(mistake)
