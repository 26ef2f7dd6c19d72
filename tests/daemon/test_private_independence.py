"""The private daemon owes nothing to the run that started it, and serves all that runs start."""

import os
import signal
import time
from pathlib import Path

import pytest

from harness import ROOT_USER, binary, rxe, rxe_run, start_daemon, status, wait_until

from .scripts import needs_real_users, only_line, python

CONTAINER = ("unshare", "--pid", "--fork", "--kill-child")
HOLD = ("sh", "-c", "echo ready; exec cat")
PERF = rxe("perf", "--seconds", "0.01")
AS_NOBODY = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")


@pytest.fixture
def as_root(host):
    """Starts a program as root, with a /var/cache of the host's own."""
    host.configure("mount -t tmpfs -o mode=755 none /var/cache")
    return lambda *command, **options: host.start(*command, user=ROOT_USER, **options)


def daemon_of(process):
    """The first line of the `rxe status` that a process has run, which names its daemon."""
    return process.wait_for_output("^private daemon.*")[0]


def limited(limit, *command):
    return ("prlimit", limit, *command)


def test_a_run_outside_a_container_does_not_depend_on_the_daemon_inside(as_root):
    inside = as_root(*CONTAINER, *rxe_run(*HOLD))
    inside.wait_for_output("ready")
    script = '"$0" status; read line; "$0" status'
    outside = as_root(*rxe_run("sh", "-ec", script, binary("rxe")))
    daemon = daemon_of(outside)
    assert "is in another PID namespace" in outside.stderr
    inside.close_input()
    inside.wait()
    outside.write("\n")
    assert outside.wait().stdout.count(daemon) == 2
    assert daemon_of(as_root(*rxe_run(*rxe("status")))) == daemon


def test_a_run_inside_a_container_shares_the_daemon_outside(as_root):
    daemon = daemon_of(as_root(*rxe_run(*rxe("status"))))
    inside = as_root(*CONTAINER, *rxe_run(*rxe("status")))
    assert daemon_of(inside) == daemon and not inside.wait().stderr


def test_a_daemon_in_a_container_is_shared_with_a_warning_if_it_has_the_interface(as_root):
    as_root(*CONTAINER, *rxe_run(*HOLD, netdev="lo")).wait_for_output("ready")
    outside = as_root(*rxe_run("ibv_devices", netdev="lo")).wait()
    assert "rxe0" in outside.stdout and "that has rxe0 is in another PID" in outside.stderr


def test_the_first_process_of_a_container_does_not_adopt_the_daemon(as_root):
    childless = "try: os.wait(); sys.exit(1)\nexcept ChildProcessError: sys.exit(42)"
    assert as_root(*CONTAINER, *rxe_run(*python(childless))).wait(check=False).returncode == 42


def test_a_subreaper_does_not_adopt_the_daemon_and_stays_a_subreaper(host):
    become = "import ctypes; ctypes.CDLL(None).prctl(36, 1); os.execv(sys.argv[1], sys.argv[1:])"
    adopts_its_own = """
        if not os.fork(): os.fork(); os._exit(0)
        os.wait(); os.wait()
        try: os.wait(); sys.exit(1)
        except ChildProcessError: pass
    """
    host.run(*python(become), *rxe_run(*python(adopts_its_own)), timeout=60)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGRTMIN])
def test_signals_for_a_container_reach_its_program(as_root, number):
    container = as_root(*CONTAINER, *rxe_run(*HOLD))
    container.wait_for_output("ready")
    children = Path(f"/proc/{container.pid}/task/{container.pid}/children")
    os.kill(int(children.read_text()), number)
    assert container.wait(check=False).returncode == 128 + number


@pytest.mark.parametrize("limit", ["--nofile=32", "--cpu=100"])
def test_later_runs_are_not_held_to_the_first_ones_hard_limits(host, limit):
    host.start(*limited(limit, *rxe_run(*HOLD))).wait_for_output("ready")
    later = host.run(*rxe_run("true"))
    assert "held to the low ulimit" in later.stderr
    pid = status(host)["daemon"]["pid"]
    assert f" {limit.split('=')[1]} " not in Path(f"/proc/{pid}/limits").read_text()


def test_a_daemon_with_no_descriptor_left_for_a_later_run_is_passed_over(host):
    host.start(*limited("--nofile=32", *rxe_run(*HOLD))).wait_for_output("ready")
    pid = status(host)["daemon"]["pid"]
    host.start(*limited("--nofile=32", *rxe_run(*HOLD))).wait_for_output("ready")
    taken = {int(path.name) for path in Path(f"/proc/{pid}/fd").iterdir()}
    # One is enough to take a connection, and not to watch its process.
    limit = sorted(set(range(64)) - taken)[1]
    host.run("prlimit", "--pid", pid, f"--nofile={min(limit, 32)}")
    assert "so this run starts another" in host.run(*rxe_run("true")).stderr


def test_the_daemon_sheds_its_starters_soft_limits_and_cpu_affinity(host):
    one_cpu = ("taskset", "--cpu-list", min(os.sched_getaffinity(0)))
    host.run(*one_cpu, *limited("--cpu=100:", "--nofile=32:", *rxe_run("true")))
    assert not host.run(*rxe_run("true")).stderr
    pid = status(host)["daemon"]["pid"]
    limits = Path(f"/proc/{pid}/limits").read_text()
    assert " 100 " not in limits and " 32 " not in limits
    assert os.sched_getaffinity(pid) >= os.sched_getaffinity(0)


@pytest.mark.parametrize("size", [0, 100_000])
def test_data_moves_under_a_small_limit_on_the_size_of_files(host, size):
    piped = ("bash", "-c", 'set -o pipefail; "$@" 2>&1 | cat', "bash")
    assert "intact" in host.run(*piped, *limited(f"--fsize={size}", *PERF)).stdout


@needs_real_users
@pytest.mark.parametrize("service", [False, True])
def test_roots_program_finds_its_device_after_changing_user_and_nobody_else_does(
    host, as_root, service
):
    if service:
        start_daemon(host, user=ROOT_USER)
    dropped = as_root("sh", "-c", 'umask 077; exec "$@"', "sh", *rxe_run(*AS_NOBODY, "ibv_devinfo"))
    assert "PORT_ACTIVE" in dropped.wait().stdout and not dropped.stderr

    removal = as_root(*rxe_run(*AS_NOBODY, *rxe("link", "del", "rxe0")))
    assert "only root and the daemon's own user" in only_line(removal.wait(check=False))
    ticket = as_root(*rxe_run("printenv", "RXE_TICKET")).wait().stdout
    for change in "--unset=RXE_TICKET", f"RXE_TICKET={ticket.split('-')[0]}-1":
        stranger = as_root(*rxe_run("env", change, *AS_NOBODY, *rxe("status")))
        assert "does not admit user 65534" in only_line(stranger.wait(check=False))


@needs_real_users
def test_only_root_is_given_a_ticket(host):
    assert "RXE_TICKET" not in host.run(*rxe_run("env")).stdout


def test_a_program_finds_its_device_from_a_user_namespace_of_its_own(host):
    if host.run("unshare", "--map-root-user", "true", check=False).returncode:
        pytest.skip("an unprivileged user cannot make a user namespace here")
    assert "rxe0" in host.run(*rxe_run("unshare", "--map-root-user", "ibv_devices")).stdout


@pytest.mark.full
def test_it_stays_for_a_detached_program_that_has_not_connected_yet(host):
    detached = """
        if os.fork(): sys.exit()
        os.setsid(); os.closerange(3, 1024); ready(os.getpid())
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1}); signal.sigwait({signal.SIGUSR1})
        os.execvp("ibv_devices", ["ibv_devices"])
    """
    program = host.run(*rxe_run(*python(detached)))
    pid = wait_until(lambda: program.stdout.split()[1:], "the program to detach")[0]
    time.sleep(12)
    os.kill(int(pid), signal.SIGUSR1)
    wait_until(lambda: "node GUID" in program.stdout, "the list")
    assert "rxe0" in program.stdout
    wait_until(lambda: not host.pids(), "the daemon to exit")
