"""`rxe run --check`: each rule finds its mistake, and nothing in the right twin."""

import json
import re
from pathlib import Path

import pytest

from harness import ROOT, rxe, rxe_run

SOURCE = Path(__file__).with_name("mistakes.c").read_text()
RULES = {name: rule for rule, name in re.findall(r"/\* ([a-z-]+) \*/\nTWINS\((\w+)\)", SOURCE)}
WARNINGS = ("leak", "no-receive")
REFILL = "a_buffer_is_refilled_five_times_before_its_completion_wrong"
OVERRUN = "a_queue_of_8_takes_100_posts_wrong"


def check(host, *command, options=(), env=None):
    """Returns the finished run and its report."""
    options = ("--check", "--report", "report.json", *options)
    run = host.run(*rxe_run(*command, options=options), env=env, check=False)
    return run, json.loads((host.directory / "report.json").read_text())


@pytest.mark.parametrize("name", RULES)
def test_the_mistake_is_found_and_its_twin_is_clean(host, cases, name):
    rule = RULES[name]
    wrong, report = check(host, cases, f"{name}_wrong")
    assert {finding["rule"] for finding in report["findings"]} == {rule}
    assert wrong.returncode == (0 if rule in WARNINGS else 123)
    line = rf"^rxe: check: (warning: )?{rule}: .* in \w+ at \w+\.c:\d+ .*adapter"
    assert re.search(line, wrong.stderr, re.M)

    right, report = check(host, cases, f"{name}_right")
    assert (right.returncode, right.stderr, report["findings"]) == (0, "", [])


def test_every_rule_has_a_test_and_a_page(host):
    usage = host.run(*rxe("run", "--skip", "?", "--check", "true"), check=False).stderr
    rules = set(re.findall(r"possible values: (.*)\]", usage)[0].split(", "))
    manual = (ROOT / "docs/checking.md").read_text()
    assert rules == set(RULES.values()) == set(re.findall(r"^### `(.*)`", manual, re.M))


def test_repeats_in_all_processes_are_one_line_that_names_the_post(host, cases):
    run, report = check(host, "sh", "-c", f"{cases} {REFILL}; {cases} {REFILL}; true")
    line = 1 + SOURCE[: SOURCE.index("HERE: write_with")].count("\n")
    finding, total = run.stderr.splitlines()
    assert f"posted in write_with at mistakes.c:{line} " in finding
    assert total == "rxe: check: in all: 10 buffer-changed"
    assert (report["status"], report["program_status"]) == (123, 0)
    assert report["findings"][0]["stack"][1]["function"] == REFILL.removesuffix("_wrong")


def test_a_late_finding_names_the_one_post_of_two_that_was_wrong(host, cases):
    _, report = check(host, cases, "a_buffer_is_refilled_after_many_sends")
    [finding] = report["findings"]
    line = 1 + SOURCE[: SOURCE.index("HERE: the first place")].count("\n")
    assert (finding["site"], finding["stack"][1]["line"]) == ("posted", line)


def test_a_run_inside_another_says_that_it_takes_its_program_out_of_that(host):
    run, _ = check(host, *rxe_run("true", options=("--summary",)))
    assert "replace those of the run around this one" in run.stderr


def test_a_finding_in_another_network_namespace_fails_the_run(host, cases):
    inner = " ".join(map(str, rxe_run(cases, REFILL)))
    script = f"ip link set lo up; unset RXE_PRIVATE RXE_TICKET; {inner} 2>/dev/null"
    run, _ = check(host, "unshare", "-rn", "sh", "-c", script)
    assert run.returncode == 123 and "buffer-changed" in run.stderr


def test_a_queue_is_as_deep_as_an_adapters_only_under_its_rule(host, cases):
    assert check(host, cases, OVERRUN)[0].stdout == "8\n"
    assert host.run(*rxe_run(cases, OVERRUN)).stdout == "100\n"
    skipped, _ = check(host, cases, OVERRUN, options=("--skip", "leak,send-queue-overrun"))
    assert (skipped.returncode, skipped.stdout, skipped.stderr) == (0, "100\n", "")


def test_a_rule_between_two_ends_can_be_skipped(host, cases):
    options = ("--skip", "psn-mismatch")
    run, _ = check(host, cases, "the_receiver_expects_another_psn_wrong", options=options)
    assert (run.returncode, run.stderr) == (0, "")


def test_the_programs_own_failure_and_signals_come_through(host):
    assert check(host, "sh", "-c", "exit 7")[0].returncode == 7
    assert host.run(*rxe_run("nonesuch", options=("--check",)), check=False).returncode == 127
    script = 'echo "$RXE_TEST_RUN"; exec sleep 100'
    run = host.start(*rxe_run("sh", "-c", script, options=("--check",)))
    directory = Path(run.wait_for_output(r"^/.*\n")[0].strip())
    assert directory.exists()
    assert run.stop().returncode == 128 + 15
    assert not directory.parent.exists()
