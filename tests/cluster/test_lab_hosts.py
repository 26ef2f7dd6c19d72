"""`rxe lab` and `rxe on`: what a host is, and how a program gets there."""

import json
import re
from pathlib import Path

import pytest

from harness import ROOT_USER, compile_c, has_real_users, rxe
from harness.cluster import AWAIT_LISTENER, OPEN_MPI_OPTIONS, RPING, lab_user, start_lab

MPI_CHECK = Path(__file__).parents[1] / "applications/mpi-check.c"


def output(host, script, *options, **keywords):
    return start_lab(host, script, *options, **keywords).wait().stdout


def test_an_ordinary_user_runs_rping_between_two_hosts(host):
    assert output(host, RPING).count("ping data") == 5


@pytest.mark.skipif(not has_real_users(), reason="needs root, to become another user")
def test_nobody_runs_rping_though_strangers_have_that_id_in_a_user_namespace(host):
    nobody = Path("/proc/sys/kernel/overflowuid").read_text().strip()
    become = ("setpriv", f"--reuid={nobody}", f"--regid={nobody}", "--clear-groups")
    lab = rxe("lab", "--", "sh", "-ec", RPING)
    pings = host.run(*become, *lab, env={"TMPDIR": "/dev/shm"}, user=ROOT_USER)
    assert pings.stdout.count("ping data") == 5


def test_root_needs_no_user_namespace(host):
    look = ("readlink", "/proc/self/ns/user")
    inside = host.run(*rxe("lab", "--", *look), user=ROOT_USER).stdout
    assert inside == host.run(*look, user=ROOT_USER).stdout


def test_the_user_stays_the_same_user_in_the_same_directory(host):
    outside = host.run("sh", "-c", "id -u; pwd", user=lab_user()).stdout
    assert output(host, "rxe on 2 sh -c 'id -u; pwd'") == outside


def test_each_of_sixteen_hosts_has_its_name_and_its_own_working_device(host):
    look = "hostname; getent ahostsv4 $(hostname) | head -1; ibv_devinfo -v"
    report = output(host, f"for n in $(seq 16); do rxe on $n sh -c '{look}'; done", "--hosts", 16)
    numbers = [str(number) for number in range(1, 17)]
    assert re.findall(r"^host(\d+)$", report, re.M) == numbers
    assert re.findall(r"^192.0.2.(\d+) +STREAM host\1$", report, re.M) == numbers
    assert re.findall(r"GID\[ +1\]:\s+::ffff:192.0.2.(\d+),", report) == numbers
    assert report.count("PORT_ACTIVE (4)") == len(set(re.findall(r"node_guid:.*", report))) == 16


@pytest.mark.parametrize("switch", [(), ("--delay", "0")], ids=["bridge", "taps"])
def test_hosts_reach_each_other_over_ipv6(host, switch):
    script = f"""{AWAIT_LISTENER}
        rxe on 3 rping -s -a :: -C 2 & await_listener 3
        rxe on 2 rping -c -a 2001:db8::3 -C 2 -V -v
    """
    assert output(host, script, "--hosts", 3, *switch).count("ping data") == 2


@pytest.mark.parametrize("switch", [(), ("--delay", "0")], ids=["bridge", "taps"])
def test_a_host_has_the_same_gids_after_its_link_has_been_down(host, switch):
    script = """
        gids() { ibv_devinfo -v | grep 'GID\\['; }
        before=$(gids)
        ip link set eth0 down
        while [ "$(gids)" = "$before" ]; do sleep .05; done
        ip link set eth0 up
        until [ "$(gids)" = "$before" ]; do sleep .05; done
        gids
    """
    assert re.search(r"fe80::.*192.0.2.1.*2001:db8::1", output(host, script, *switch), re.S)


def test_a_host_has_only_its_own_interfaces_and_no_route_out(pair):
    script = "rxe on 2 sh -c 'ls /sys/class/net; cat /sys/class/net/eth0/address; ip route'"
    *interfaces, mac, route = output(pair[0], script).splitlines()
    assert {"eth0", "lo"} <= set(interfaces) and not any("host" in name for name in interfaces)
    assert mac == "02:00:00:00:00:02"
    assert route.startswith("192.0.2.0/24 dev eth0")


def test_hosts_share_files_but_not_memory_or_a_boot_id(host):
    script = """
        rxe on 1 touch shared /dev/shm/first; rxe on 2 test -e shared -a ! -e /dev/shm/first
        for n in 1 2 1; do rxe on $n cat /proc/sys/kernel/random/boot_id; done
    """
    first, second, first_again = output(host, script).split()
    assert first == first_again != second


def test_a_host_is_named_by_number_name_or_address_from_any_host(host):
    script = "hostname; rxe on 2 rxe on host3 hostname; env -i $(which rxe) on 192.0.2.2 hostname"
    assert output(host, script, "--hosts", 3).split() == ["host1", "host3", "host2"]


def test_arguments_pass_unchanged_unless_the_first_is_a_line_for_a_shell(host):
    script = """
        rxe on 2 printf '[%s]' 'a b' '$c' --help
        rxe on 2 'X=1; printf' '"<%s>"' '$X' '$(hostname)'
    """
    assert output(host, script) == "[a b][$c][--help]<1><host2>"


def test_variables_that_name_an_outside_daemon_do_not_reach_the_lab(host):
    outside = {"RXE_SOCKET": "@elsewhere", "RXE_NETDEV": "lo"}
    assert "rxe0" in output(host, "rxe on 2 ibv_devices", env=outside)


def test_a_program_can_take_its_hosts_link_down(host):
    script = """
        rxe on 2 ip link set eth0 down
        until rxe on 2 ibv_devinfo | grep PORT_DOWN; do sleep .05; done; ibv_devinfo
    """
    assert re.findall(r"PORT_\w+", output(host, script)) == ["PORT_DOWN", "PORT_ACTIVE"]


def test_a_missing_host_or_lab_is_named(host):
    outside = host.run(*rxe("on", 1, "true"), check=False)
    assert outside.returncode == 125 and "not inside a lab" in outside.stderr
    beyond = start_lab(host, "rxe on 3 true").wait(check=False)
    assert beyond.returncode == 125 and "no host3, only host1, host2" in beyond.stderr


def test_open_mpi_starts_a_rank_on_each_of_four_hosts(host):
    program = compile_c(MPI_CHECK, compiler="mpicc.openmpi")
    script = f"""
        mpirun.openmpi --allow-run-as-root -H host1,host2,host3,host4 {OPEN_MPI_OPTIONS} {program}
        for n in 1 2 3 4; do rxe on $n rxe status --json; done
    """
    lines = output(host, script, "--hosts", 4).splitlines()
    assert sorted(lines[:-4]) == [f"rank {rank} passed on host{rank + 1}" for rank in range(4)]
    assert all(json.loads(line)["counters"]["bytes_received"] >= 3 << 22 for line in lines[-4:])


def test_open_mpi_keeps_its_session_files_where_no_other_lab_sees_them(host):
    rank = "sh -c 'touch $PMIX_SERVER_TMPDIR/mark && echo $PMIX_SERVER_TMPDIR/mark; exec sleep inf'"
    job = start_lab(host, f"mpirun.openmpi --allow-run-as-root -H host2 {rank}")
    mark = job.wait_for_output("^/.*/mark$")[0]
    start_lab(host, f"test ! -e {mark}").wait()
