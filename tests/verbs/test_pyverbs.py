"""rdma-core's own test suite, unmodified, from where Debian's package installs it."""

import re
from functools import cache
from pathlib import Path

from harness import cache_directory, rxe_run, stage
from harness.debian import unpack
from harness.process import check_output

SUITE = Path("/usr/share/doc/rdma-core/tests")
VENDORS = r"mlx5|efa|cuda"
GENERIC_TESTS, REQUIRED_PASSES = 170, 140

# Tests that must skip, because they need what rxe does not offer. docs/verbs.md has the reasons.
NOT_OFFERED = r"raw_qp(?!.*illegal)|test_flow|test_rss|dmabuf|tag_matching|import"
# Tests that skip unless the machine has reserved huge pages.
HUGE_PAGES = r"huge"
# Tests whose outcome says nothing about the device.
SET_ASIDE = {
    "test_resize_cq": "it resizes without waiting for the completions that should prevent that",
    "test_multi_process_alloc_dm": "its forked children use their parent's context",
}


@cache
def unpack_suite():
    """Debian compresses the larger files, and its container images leave out /usr/share/doc."""
    source = SUITE
    if not (source / "run_tests.py").exists():
        architecture = check_output("dpkg", "--print-architecture").strip()
        tree = cache_directory("pyverbs", lambda to: unpack(to, architecture, "python3-pyverbs"))
        source = tree / SUITE.relative_to("/")
    suite = stage(source)
    check_output("gunzip", *suite.glob("*.gz"))
    return suite


def test_every_generic_test_passes_but_for_what_is_not_offered(pair, carrier):
    suite = unpack_suite()
    files = sorted(suite.glob("test_*.py"))
    modules = [file.stem for file in files if not re.search(VENDORS, file.stem)]
    command = ("python3", suite / "run_tests.py", "--dev", "rxe0", "--gid", 1, "-v", *modules)
    env = {"RXE_QUIET": "1", "PYTHONDONTWRITEBYTECODE": "1", **carrier}
    run = pair[0].run(*rxe_run(*command, netdev="eth0"), env=env, timeout=900, check=False)

    report = r"^test\w+ \(([\w.]+)\).*?\b(ok$|skipped '|skipped \"|FAIL$|ERROR$)"
    outcomes = dict(re.findall(report, run.stderr, re.M | re.S))
    assert len(outcomes) == GENERIC_TESTS

    skips = {name for name in outcomes if re.search(NOT_OFFERED, name)}
    required = {name for name in outcomes.keys() - skips if not re.search(HUGE_PAGES, name)}
    assert len(required) == REQUIRED_PASSES
    failed = {name for name in required if outcomes[name] != "ok"}
    assert {name for name in failed if name.rpartition(".")[2] not in SET_ASIDE} == set()
    assert {name for name in skips if not outcomes[name].startswith("skipped")} == set()
