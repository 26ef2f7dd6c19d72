"""A Rust program on the `sideway` crate, which finds libibverbs with `dlopen`."""

from pathlib import Path

import pytest

from harness import counters, rxe_run, stage
from harness.files import TARGET_DIRECTORY
from harness.process import check_output

PORT, LENGTH = 18515, 1 << 20


@pytest.mark.full
def test_sideway_writes_reads_and_sends_over_rc(ends):
    a, b = ends
    crate, target = Path(__file__).with_name("sideway"), TARGET_DIRECTORY / "sideway"
    check_output("cargo", "build", "--locked", "--target-dir", target, cwd=crate)
    program = stage(target / "debug/sideway-transfer")
    assert "libibverbs" not in check_output("ldd", program)

    server = a.start(*rxe_run(program, "server", f"{a.ipv4}:{PORT}"))
    server.wait_for(lambda: a.listens_on(PORT), "the server to listen")
    b.run(*rxe_run(program, "client", f"{a.ipv4}:{PORT}"))
    server.wait()
    assert counters(a)["bytes_received"] >= 2 * LENGTH
    assert counters(b)["bytes_received"] >= LENGTH
