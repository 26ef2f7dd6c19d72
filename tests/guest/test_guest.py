"""What a program may do to its own process: to its memory, signals, threads and descriptors."""

import pytest

from harness import ROOT, compile_c, rxe_run
from harness.process import check_output

from .programs import HELPERS, HERE, cases, run_case

OTHERS = ("faults.c", "handlers.c", "threads.c", "stderr.c", "no_memory.c")
REPLACED = "a_mapping_that_replaces_a_region_is_spared"
PROTECTED = "every_access_to_protected_memory_fails"


@pytest.mark.parametrize(("file", "name"), cases(*OTHERS))
def test_that(host, file, name):
    run_case(host, file, name)


@pytest.mark.parametrize(("file", "name"), cases("unmapping.c"))
def test_on_either_carrier_that(host, carrier, file, name):
    run_case(host, file, name, env=carrier)


@pytest.mark.parametrize("checked", ["0", "1"])
@pytest.mark.parametrize("name", [REPLACED, "an_unreliable_write_to_unmapped_memory_is_dropped"])
def test_one_line_says_that_the_memory_was_given_up(host, name, checked):
    process = run_case(host, "unmapping.c", name, env={"RXE_CHECKED_MEMORY": checked})
    assert process.stderr.count("unmapped or freed the memory, while it was still registered") == 1


def test_faults_are_caught_without_the_preload_library(host):
    process = run_case(host, "unmapping.c", PROTECTED, "env", "--unset=LD_PRELOAD")
    assert "not with the protection needed" in process.stderr


@pytest.mark.full
@pytest.mark.parametrize(
    "settings",
    [{}, {"RXE_CARRIER": "udp"}, {"RXE_FAULT": "loss=1%,reorder=1%", "RXE_PCAP": "stack.pcap"}],
    ids=["shared memory", "udp", "loss and capture"],
)
def test_posts_and_polls_use_less_than_4_kib_of_stack(host, optimised, settings):
    [(file, name)] = cases("stack.c")
    # The loader saves every register on the stack as it binds one of the program's own calls.
    print(run_case(host, file, name, flags=("-Wl,-z,now",), env=optimised | settings).stdout)


@pytest.mark.full
def test_so_do_those_of_the_rust_api():
    test = ("cargo", "test", "--locked", "--release", "--package=rxe-verbs", "--test=stack")
    assert "1 passed" in check_output(*test, cwd=ROOT)


def test_a_plug_in_may_use_verbs_in_its_constructor(host):
    plug_in = compile_c(HERE / "hosts/constructor.c", *HELPERS, "-shared", "-fPIC")
    host.run(*rxe_run("python3", "-c", f"import ctypes; ctypes.CDLL('{plug_in}')"), timeout=20)


def test_the_heap_survives_a_first_realloc_from_within_dlerror(host):
    # This program's libraries allocate in a way that shows the damage.
    assert "provider: verbs" in host.run(*rxe_run("fi_info", "-p", "verbs")).stdout
