"""What the README shows is run as it stands."""

import re

import pytest

from harness import ROOT, binary
from harness.cluster import AWAIT_LISTENER, lab_user
from harness.process import check_output

README = (ROOT / "README.md").read_text()
FIRST_MINUTE, OPENING, STOCK_PROGRAMS = re.findall(r"^```sh\n(.*?)^```", README, re.M | re.S)
QUICKSTART, TESTS = OPENING.splitlines()


def run_lab(host, command, ready):
    """A busy machine may need longer than a reader is told to wait."""
    env = {"PATH": f"{binary('rxe').parent}:/usr/bin:/bin", "AWAIT": f"{AWAIT_LISTENER}{ready}"}
    command = command.replace("sleep 1", 'eval "$AWAIT"')
    return host.run("sh", "-c", command, env=env, user=lab_user(), check=False)


def test_the_first_minute_has_pings_between_two_hosts(host):
    # tests/installing has the wheel.
    install, lab, _ = FIRST_MINUTE.splitlines()
    assert install.startswith("pipx install")
    pings = run_lab(host, lab, "await_listener 1")
    assert (pings.returncode, pings.stdout.count("ping data")) == (0, 5)


def test_the_first_minute_has_a_finding(host):
    command = re.search(r"^\$ (.*)", README, re.M)[1]
    checked = run_lab(host, command, "until ss -Hltn | grep -q 18515; do sleep .1; done")
    assert checked.returncode == 123 and "rxe: check: mtu-mismatch: " in checked.stderr


@pytest.mark.full
def test_the_first_command_prints_verified_results():
    output = check_output("sh", "-c", QUICKSTART, cwd=ROOT)
    assert "verified" in output
    assert all(operation in output for operation in ("SEND", "WRITE", "READ"))


def test_the_second_command_is_the_one_that_ci_runs():
    assert TESTS.split("#")[0].strip() in (ROOT / ".ci/run").read_text().splitlines()


def test_the_stock_programs_run(host):
    # On a busy machine the server can take longer to listen than a reader is told to wait.
    script = STOCK_PROGRAMS.replace("sleep 2", "until ss -Hltn | grep -q 18515; do sleep .1; done")
    path = f"{binary('rxe').parent}:/usr/bin:/bin"
    output = host.run("sh", "-ec", f"{script}wait", env={"PATH": path}).stdout
    assert "PORT_ACTIVE" in output
    assert output.count("BW average") == 2


def test_the_rust_example_is_the_one_that_is_built_and_run():
    shown = re.search(r"^```rust\n(.*?)^```", README, re.M | re.S)[1]
    assert (ROOT / "crates/rxe-verbs/examples/hello.rs").read_text().endswith(shown)


def test_every_link_in_the_manual_leads_to_a_file():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [
        page.parent / target
        for page in pages
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert len(links) > len(pages)
    assert [link for link in links if not link.exists()] == []
