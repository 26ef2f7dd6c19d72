"""What befalls a C program: fork, signals, exit, exhaustion, misuse and the daemon's death."""

import random
import re
from pathlib import Path

import pytest

from harness import compile_c, rxe_run, start_daemon

HERE = Path(__file__).parent
HELPERS = HERE.parent / "verbs/cases.c"
SOURCES = sorted(HERE.glob("*.c"))
# The cases in these files need settings, which the tests below give them.
STAGED = {"churn.c", "daemon_death.c"}
SLOW = {"objects_made_without_end_stop_at_the_stated_limits_which_are_per_process"}
CASES = [
    pytest.param(name, marks=[pytest.mark.full] if name in SLOW else [])
    for source in SOURCES
    for name in re.findall(r"^CASE\((\w+)\)", source.read_text(), re.M)
    if source.name not in STAGED
]


def run_case(host, name, *wrapper, env=None):
    program = compile_c(HELPERS, *SOURCES)
    process = host.run(*rxe_run(*wrapper, program, name), env=env, timeout=600)
    assert "panicked" not in process.stderr
    return process


@pytest.mark.parametrize("name", CASES)
def test_that(host, name):
    run_case(host, name)


def test_a_killed_daemon_wakes_every_caller_and_raises_no_sigpipe(host):
    name = "a_killed_daemon_wakes_every_caller_within_a_second_and_objects_can_be_destroyed"
    run_case(host, name, env={"DAEMON": str(start_daemon(host).pid)})


def test_a_full_shared_memory_filesystem_does_no_harm(host):
    host.configure("""
        mount -t tmpfs -o size=4k,mode=1777 tmpfs /dev/shm
        ! head -c 1M /dev/zero >/dev/shm/filler
    """)
    run_case(host, "traffic_carries_on_through_fork_and_system")


def test_dlclose_with_objects_open_neither_hangs_nor_crashes(host):
    plug_in = compile_c(HERE / "unloading/plug_in.c", HELPERS, "-shared", "-fPIC")
    loader = compile_c(HERE / "unloading/loader.c")
    # A preloaded library could never be unloaded anyway.
    host.run(*rxe_run("env", "--unset=LD_PRELOAD", loader, plug_in))


def churn(host, lifecycles, *wrapper):
    seed = random.randrange(1 << 30)
    print("seed", seed)
    env = {"LIFECYCLES": str(lifecycles), "SEED": str(seed), "RXE_QUIET": "1"}
    run_case(host, "objects_are_torn_down_at_random_under_traffic", *wrapper, env=env)


@pytest.mark.parametrize("lifecycles", [300, pytest.param(10_000, marks=pytest.mark.soak)])
def test_teardown_under_traffic_returns_every_request_once(host, lifecycles):
    churn(host, lifecycles)


@pytest.mark.parametrize("lifecycles", [60, pytest.param(300, marks=pytest.mark.full)])
def test_teardown_under_traffic_is_clean_under_valgrind(host, lifecycles):
    leaks = ("--leak-check=full", "--show-leak-kinds=definite", "--errors-for-leak-kinds=definite")
    churn(host, lifecycles, "valgrind", "-q", "--fair-sched=yes", "--error-exitcode=9", *leaks)
