"""The test options of `rxe run`, given to `rxe lab`."""

import json

from harness.cluster import RPING, start_lab

OVERRUN = "a_queue_of_8_takes_100_posts"


def test_a_mistake_on_any_host_fails_the_lab(host, cases):
    script = f"rxe on 2 {cases} {OVERRUN}_wrong"
    wrong = start_lab(host, script, "--check", "--report", "report.json").wait(check=False)
    assert wrong.returncode == 123 and "rxe: check: " in wrong.stderr
    assert len(json.loads((host.directory / "report.json").read_text())["findings"]) == 1
    assert start_lab(host, f"rxe on 2 {cases} {OVERRUN}_right", "--check").wait().stderr == ""


def test_the_traffic_of_all_hosts_is_added_up(host, cases):
    script = f"rxe on 1 {cases} write_8_kib; rxe on 2 {cases} write_8_kib"
    start_lab(host, script, "--min-bytes", "16K").wait()
    assert start_lab(host, script, "--min-bytes", "17K").wait(check=False).returncode == 123


def test_two_hosts_that_agree_have_no_finding(host):
    assert start_lab(host, RPING, "--check").wait().stdout.count("ping data") == 5
