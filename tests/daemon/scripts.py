"""Runs snippets of Python on a test host, and looks at a process from outside."""

import json
import os
import textwrap
from pathlib import Path

import pytest

from harness import USER, Host, Machine, Process, has_real_users, rxe, stage

PRELUDE = """
import os, signal, socket, sys, time
from raw_client import *
def ready(*words): print("ready", *words, flush=True)
"""

needs_real_users = pytest.mark.skipif(not has_real_users(), reason="needs root, for several users")


def python(code: str) -> list[str]:
    """The command line for `code`, which can use `raw_client`."""
    directory = stage(Path(__file__).with_name("raw_client.py")).parent
    script = PRELUDE + textwrap.dedent(code)
    return ["env", f"PYTHONPATH={directory}", "/usr/bin/python3", "-BSc", script]


def start_script(host: Host, code: str, user: int = USER) -> Process:
    """Start `code`, and wait until it has run. Its process then stays until it is ended."""
    script = host.start(*python(textwrap.dedent(code) + "\nready(); signal.pause()"), user=user)
    script.wait_for_output("^ready")
    return script


def descriptors(process: Process) -> int:
    return len(os.listdir(f"/proc/{process.pid}/fd"))


def resident_kib(process: Process) -> int:
    return int(Path(f"/proc/{process.pid}/status").read_text().split("RssAnon:")[1].split()[0])


def cpu_seconds(process: Process) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def only_line(process: Process) -> str:
    """What a program that failed wrote, which must be one line."""
    assert process.returncode, process.report()
    (line,) = process.stderr.splitlines()
    return line


def examine(machine: Machine, *peer: str) -> dict[str, str]:
    """The last finding of each of the doctor's checks, as "verdict: message | fix"."""
    doctor = machine.run(*rxe("doctor", "--json", *peer), check=False)
    findings = json.loads(doctor.stdout)
    assert doctor.returncode == any(finding["verdict"] == "problem" for finding in findings)
    return {f["check"]: f"{f['verdict']}: {f['message']} | {f['fix']}" for f in findings}
