"""Runtimes that have fault handlers or memory hooks of their own keep them, and we keep ours."""

from pathlib import Path

import pytest

from harness import compile_c, rxe_run, stage, start_daemon
from harness.files import session_directory
from harness.process import check_output

from .programs import HELPERS, HERE, run_case

pytestmark = pytest.mark.full

PLUG_IN = HERE / "hosts/plug_in.c"


def plug_in() -> Path:
    return compile_c(PLUG_IN, *HELPERS, "-shared", "-fPIC", name="libplug_in.so")


@pytest.mark.parametrize("options", [(), ("-Xcheck:jni",)])
def test_the_jvm(host, options):
    classes = session_directory() / "classes"
    check_output("javac", "-d", classes, HERE / "hosts/Host.java")
    process = host.run(*rxe_run("java", *options, "-cp", classes, "Host", plug_in()))
    assert process.stdout == "caught 10\n"


def test_go(host):
    program = session_directory() / "go-host"
    source = stage(HERE / "hosts/host.go")
    check_output("env", f"CGO_LDFLAGS={plug_in()}", "go", "build", "-o", program, source)
    assert host.run(*rxe_run(program)).stdout == "caught 10\n"


def test_the_hooks_of_ucx(host):
    run_case(host, "hosts/ucx.c", "host", flags=(PLUG_IN, "-lucm", "-lucs"))


def test_the_monitor_of_libfabric(pair):
    # It passes over loopback interfaces.
    host = pair[0]
    start_daemon(host)
    env = {"FI_MR_CACHE_MONITOR": "memhooks"}
    run_case(host, "hosts/libfabric.c", "host", flags=(PLUG_IN, "-lfabric"), env=env)
