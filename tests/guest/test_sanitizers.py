"""The sanitizers and valgrind pass a correct program, and still find a program's own bugs."""

import pytest

from .programs import cases, run_case

CORRECT = [name for _, name in cases("sanitized.c") if name.startswith("correct")]
# ThreadSanitizer cannot start with as much address randomisation as recent kernels use.
STEADY = ("setarch", "--addr-no-randomize")
VALGRIND = ("valgrind", "-q", "--fair-sched=yes", "--error-exitcode=9", "--leak-check=full")
TOOLS = {
    "address": (STEADY, ("-fsanitize=address",)),
    "address, linked statically": (STEADY, ("-fsanitize=address", "-static-libasan")),
    "thread": (STEADY, ("-fsanitize=thread",)),
    # As clang links it.
    "thread, linked statically": (STEADY, ("-fsanitize=thread", "-static-libtsan", "-rdynamic")),
    "valgrind": (VALGRIND, ()),
}


def run_under(host, tool, name, *inner, file="sanitized.c", **options):
    wrapper, flags = TOOLS[tool]
    return run_case(host, file, name, *inner, *wrapper, flags=flags, **options)


@pytest.mark.parametrize("name", CORRECT)
@pytest.mark.parametrize("tool", TOOLS)
def test_a_correct_program_is_clean(host, tool, name):
    assert not run_under(host, tool, name).stderr


@pytest.mark.parametrize("tool", ["address", "thread", "valgrind"])
def test_a_correct_program_is_clean_over_udp(host, tool):
    assert not run_under(host, tool, "correct_verbs", env={"RXE_CARRIER": "udp"}).stderr


@pytest.mark.full
@pytest.mark.parametrize("name", CORRECT)
def test_a_release_build_is_clean_under_valgrind(host, optimised, carrier, name):
    assert not run_under(host, "valgrind", name, env=optimised | carrier).stderr


@pytest.mark.parametrize(
    ("tool", "bug", "report"),
    [
        ("address", "use_after_free", "heap-use-after-free"),
        ("address", "leak", "Direct leak of"),
        ("address", "wild_pointer", "AddressSanitizer: SEGV"),
        ("thread", "race", "ThreadSanitizer: data race"),
        ("thread", "wild_pointer", "ThreadSanitizer: SEGV"),
        ("valgrind", "use_after_free", "Invalid write of size 1"),
        ("valgrind", "leak", "are definitely lost"),
    ],
)
def test_a_programs_own_bug_is_found(host, tool, bug, report):
    process = run_under(host, tool, f"buggy_{bug}", check=False)
    assert process.returncode and report in process.stderr
    assert "sanitized.c:" in process.stderr


@pytest.mark.parametrize("tool", ["address", "thread"])
@pytest.mark.parametrize(
    "name", ["every_access_to_protected_memory_fails", "a_mapping_that_replaces_a_region_is_spared"]
)
def test_lost_memory_fails_the_request_under_a_sanitizer(host, tool, name):
    # The cases leave their objects open.
    run_under(host, tool, name, file="unmapping.c", env={"ASAN_OPTIONS": "detect_leaks=0"})


def test_address_sanitizer_starts_when_a_script_replaces_its_options(host):
    run_under(host, "address", "correct_listing", "env", "ASAN_OPTIONS=abort_on_error=1")
