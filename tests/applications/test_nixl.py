"""NIXL, from its makers' wheels, with the program that the manual shows."""

import re

import pytest

from harness import ROOT, counters, rxe_run
from harness.files import cache_directory
from harness.process import check_output

VERSION = "1.5.2"
MANUAL = (ROOT / "docs/applications.md").read_text()


def install(directory):
    pip = (directory / "bin/pip", "install", "--no-deps")
    check_output("/usr/bin/python3", "-m", "venv", directory)
    check_output(*pip, f"nixl=={VERSION}", f"nixl-cu12=={VERSION}", "numpy")


@pytest.mark.full
def test_nixl_reads_an_array(ends):
    a, b = ends
    python = cache_directory(f"nixl-{VERSION}", install) / "bin/python"
    program = re.search(r"^## NIXL.*?^```python\n(.*?)^```", MANUAL, re.M | re.S)[1]
    env = {"UCX_TLS": "rc_verbs,ud_verbs"}
    server = a.start(*rxe_run(python, "-c", program, "server"), env=env)
    server.wait_for(lambda: a.listens_on(5555), "the server to listen")
    assert "DONE True" in b.run(*rxe_run(python, "-c", program, "client", a.ipv4), env=env).stdout
    server.wait()
    assert counters(b)["bytes_received"] >= 1 << 20
