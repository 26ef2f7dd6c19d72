"""`rxe run --summary` and `--min-bytes`."""

import re

from harness import example, rxe_run


def test_the_summary_adds_up_all_processes(host, cases, carrier):
    script = f"{cases} write_8_kib; {cases} write_8_kib"
    run = host.run(*rxe_run("sh", "-c", script, options=("--summary",)), env=carrier)
    assert re.fullmatch(r"rxe: traffic: 16384 bytes sent .* 16384 bytes received .*\n", run.stderr)


def test_too_few_bytes_fail_the_run(host, cases):
    host.run(*rxe_run(cases, "write_8_kib", options=("--min-bytes", "8K")))
    run = host.run(*rxe_run(cases, "write_8_kib", options=("--min-bytes", 8193)), check=False)
    assert run.returncode == 123 and "8192 bytes went over RDMA" in run.stderr
    assert host.run(*rxe_run("true", options=("--min-bytes", 1)), check=False).returncode == 123


def test_a_process_that_is_killed_still_counts(host, cases):
    script = f"{cases} write_8_kib_and_be_killed; true"
    host.run(*rxe_run("sh", "-c", script, options=("--min-bytes", "8K")))


def test_a_rust_program_counts_too(host):
    host.run(*rxe_run(example("hello"), options=("--check", "--min-bytes", 11)))
