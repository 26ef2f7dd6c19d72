"""How a lab starts, fails to start, and ends."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from harness import ROOT_USER, rxe, wait_until
from harness.cluster import lab_user, start_lab

STRAGGLERS = "rxe on 2 setsid sh -c \"trap '' TERM HUP; sleep 600\" & readlink /proc/self/ns/pid"
ON_A_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"


def members(namespace):
    """The living processes of a PID namespace."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            alive = "State:\tZ" not in (process / "status").read_text()
            if alive and os.readlink(process / "ns/pid") == namespace:
                found.append(process.name)
    return found


def test_the_status_is_the_commands(host):
    assert start_lab(host, "exit 42").wait(check=False).returncode == 42
    assert start_lab(host, "kill -USR1 $$").wait(check=False).returncode == 128 + signal.SIGUSR1
    missing = host.run(*rxe("lab", "--", "no-such-program"), check=False, user=lab_user())
    assert missing.returncode == 127 and "no-such-program" in missing.stderr


def test_a_signal_reaches_the_command(host):
    lab = start_lab(host, "trap 'exit 7' TERM; echo ready; sleep 600 & wait")
    lab.wait_for_output("ready")
    assert lab.stop().returncode == 7


@pytest.mark.parametrize("switch", [(), ("--delay", "1ms")], ids=["bridge", "taps"])
@pytest.mark.parametrize("killed", [False, True], ids=["ended", "killed"])
def test_nothing_is_left_behind(host, killed, switch):
    look = "ip -brief link; cat /proc/mounts /etc/hosts; hostname; find tmp -mindepth 1"
    host.run("mkdir", "tmp", user=lab_user())
    before = host.configure(look)
    lab = start_lab(host, f"{STRAGGLERS}; read line", "--check", *switch, env={"TMPDIR": "tmp"})
    namespace = lab.wait_for_output(r"pid:\[\d+\]")[0]
    assert len(members(namespace)) >= 5
    if killed:
        lab.kill()
        wait_until(lambda: not members(namespace), "the lab's processes to die")
    else:
        lab.write("\n")
        lab.wait()
    assert members(namespace) == host.pids() == []
    assert host.configure(look) == before


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/dash"])
def test_without_a_command_there_is_a_shell_whose_interrupts_spare_the_hosts(host, shell):
    command = ("python3", "-c", ON_A_TERMINAL, *rxe("lab"))
    lab = host.start(*command, env={"SHELL": shell}, user=lab_user())
    lab.wait_for_output("this shell is on host1")
    lab.write("rxe on 2 sh -c 'echo on $(hostname); exec sleep 600'\n")
    lab.wait_for_output("on host2")
    lab.write("\x03")
    lab.wait_for_output(r"\^C")
    lab.write("rxe on 2 ibv_devices && exit 9\n")
    assert lab.wait(check=False).returncode == 9
    assert "rxe0" in lab.stdout and "annot set" not in lab.stdout


def test_where_user_namespaces_are_forbidden_it_says_what_to_do(host):
    # The limit belongs to the user namespace that is made here, and not to the machine.
    script = """
        echo 0 >/proc/sys/user/max_user_namespaces
        exec setpriv --securebits=+noroot --bounding-set=-all --inh-caps=-all "$@"
    """
    command = ("unshare", "--map-root-user", "sh", "-ec", script, "sh", *rxe("lab", "--", "true"))
    refused = host.run(*command, check=False, user=ROOT_USER)
    assert refused.returncode == 125
    assert "sudo sysctl -w user.max_user_namespaces=" in refused.stderr


def test_where_a_container_masks_proc_it_says_what_to_do(host):
    host.configure("mount --bind /dev/null /proc/keys")
    command = ("unshare", "--map-current-user", *rxe("lab", "--", "true"))
    # Without real users the command is root, and gains the right to try in a namespace of its own.
    refused = host.run(*command, check=False, user=lab_user())
    assert refused.returncode == 125
    assert "cannot mount /proc" in refused.stderr and "systempaths=unconfined" in refused.stderr


@pytest.mark.parametrize(
    "option", ["--hosts=0", "--hosts=33", "--mtu=100", "--delay=5", "--rate=10MB", "--loss=101%"]
)
def test_a_bad_option_is_named(host, option):
    refused = host.run(*rxe("lab", option, "--", "true"), check=False)
    assert refused.returncode == 2 and option.split("=")[0] in refused.stderr
