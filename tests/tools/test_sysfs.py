"""The view of /sys/class/infiniband, as stock tools and the C library's calls see it."""

import os
import re
import signal
from pathlib import Path

import pytest

from harness import (
    OTHER_USER,
    ROOT_USER,
    USER,
    compile_c,
    counters,
    rxe,
    rxe_run,
    start_daemon,
    status,
    wait_until,
)

CLASS = "/sys/class/infiniband"
PORT = f"{CLASS}/rxe0/ports/1"
# What kernel rxe has.
KERNEL_FILES = """
    fw_ver node_desc node_guid node_type parent sys_image_guid uevent ports/1/cap_mask
    ports/1/gid_attrs/ndevs/0 ports/1/gid_attrs/types/0 ports/1/gids/0 ports/1/gids/15 ports/1/lid
    ports/1/lid_mask_count ports/1/link_layer ports/1/phys_state ports/1/pkeys/0 ports/1/rate
    ports/1/sm_lid ports/1/sm_sl ports/1/state
"""
KERNEL_COUNTERS = """
    ack_deferred completer_retry_err duplicate_request lifespan link_downed out_of_seq_request
    rcvd_pkts rcvd_rnr_err rcvd_seq_err rdma_recvs rdma_sends retry_exceeded_err
    retry_rnr_exceeded_err send_err send_rnr_err sent_pkts
"""


def exported(host, *options):
    lines = host.run(*rxe("env", "--plain", *options)).stdout.splitlines()
    return dict(line.split("=", 1) for line in lines)


def fields(text):
    return dict(re.findall(r"^\s*([\w ]+):[ \t]*(.*)$", text, re.M))


def test_ibstat_and_ibstatus_agree_with_ibv_devinfo(pair):
    host = pair[0]
    start_daemon(host)
    verbs = fields(host.run(*rxe_run("ibv_devinfo", "-v")).stdout)
    stat = fields(host.run(*rxe_run("ibstat")).stdout)
    assert (stat["State"], stat["Physical state"]) == ("Active", "LinkUp")
    assert stat["Link layer"] == verbs["link_layer"] == "Ethernet"
    assert stat["Node GUID"] == "0x" + verbs["node_guid"].replace(":", "")
    assert stat["Firmware version"] == verbs["fw_ver"]
    lanes, speed = (float(re.split("[X ]", verbs[f"active_{n}"])[0]) for n in ("width", "speed"))
    assert float(stat["Rate"]) == lanes * speed
    port = fields(host.run(*rxe_run("ibstatus")).stdout)
    assert port["default gid"] == "fe80:0000:0000:0000:0000:00ff:fe00:0001"
    assert (port["state"], port["phys state"]) == ("4: ACTIVE", "5: LinkUp")


def test_the_view_has_the_files_of_kernel_rxe(host):
    found = host.run(*rxe_run("find", f"{CLASS}/rxe0", "-type", "f", "-printf", "%P\n")).stdout
    assert set(KERNEL_FILES.split()) <= set(found.split())
    assert {f"ports/1/hw_counters/{name}" for name in KERNEL_COUNTERS.split()} <= set(found.split())


def test_each_way_of_looking_finds_the_view_under_its_usual_name(host):
    look = compile_c(Path(__file__).with_name("look.c"))
    assert host.run(*rxe_run(look)).stdout.split() == [f"{PORT}/state", "/dev/null"]


@pytest.mark.parametrize(("flags", "calls"), [((), "lstat\n"), (('-DOLD="GLIBC_2.2.5"',), "")])
def test_glob_keeps_the_version_that_a_program_was_linked_to(host, flags, calls):
    program = compile_c(Path(__file__).with_name("own-glob.c"), *flags)
    assert host.run(*rxe_run(program)).stdout == host.run(program).stdout == calls


def test_state_and_gids_follow_the_interface_and_the_daemon(pair):
    host = pair[0]
    daemon = start_daemon(host)
    env = exported(host)

    def shows(file, text):
        wait_until(lambda: host.run("cat", f"{PORT}/{file}", env=env).stdout == text, text)

    host.configure("ip address add 198.51.100.1/24 dev eth0")
    shows("gids/3", "0000:0000:0000:0000:0000:ffff:c633:6401\n")
    shows("gid_attrs/ndevs/3", "eth0\n")
    host.configure("ip link set eth0 down")
    shows("state", "1: DOWN\n")
    shows("counters/link_downed", "1\n")
    daemon.kill()
    assert host.run("ls", CLASS, env=env).stdout == ""


def test_counters_are_current_when_they_are_read(host):
    files = ("counters/port_xmit_data", "counters/port_rcv_packets", "hw_counters/sent_pkts")
    server = host.start(*rxe_run("ibv_ud_pingpong", "-g", 1, "-n", 20))
    host.wait_for_port(18515)
    host.run(*rxe_run("ibv_ud_pingpong", "-g", 1, "-n", 20, "localhost"))
    server.wait()
    shown = host.run(*rxe_run("cat", *(f"{PORT}/{file}" for file in files))).stdout.split()
    assert list(map(int, shown)) == [counters(host)["bytes_sent"] // 4, 40, 40]


def test_sends_and_receives_are_counted_by_the_message_and_writes_are_not(host):
    start_daemon(host)
    for port, program in [(18515, ("ibv_rc_pingpong", "-g", 1)), (18516, ("ib_write_bw", "-x", 1))]:
        command = (*program, "-p", port, "-n", 20, "-s", 20000)
        server = host.start(*rxe_run(*command))
        host.wait_for_port(port)
        host.run(*rxe_run(*command, "localhost"))
        server.wait()
    files = (f"{PORT}/hw_counters/rdma_{name}" for name in ("sends", "recvs"))
    assert host.run(*rxe_run("cat", *files)).stdout.split() == ["40", "40"]


def test_a_path_may_leave_the_view_and_enter_it_by_two_dots(host):
    same = {
        f"{CLASS}/..": "/sys/class",
        f"{CLASS}/rxe0/../../net/": "/sys/class/net",
        f"{CLASS}/rxe0/device/net/lo/..": "/sys/class/net/lo/..",
        "/dev/infiniband/../null": "/dev/null",
        f"{CLASS}/../infiniband_verbs/uverbs0": f"{CLASS}_verbs/uverbs0",
        "/sys/class/net/../infiniband/rxe0": f"{CLASS}/rxe0",
        f"/dev/infiniband/../..{PORT}/..": f"{CLASS}/rxe0/ports",
    }
    shown = host.run(*rxe_run("stat", "-c", "%d:%i", *same, *same.values())).stdout.split()
    assert shown[: len(same)] == shown[len(same) :]


def test_not_even_root_changes_the_view(host):
    start_daemon(host, user=ROOT_USER)
    script = f"""
        echo junk >{PORT}/state; echo junk | tee -a {PORT}/rate {PORT}/new >/dev/null
        echo harmless >/dev/infiniband/uverbs0
        (cd {PORT}; echo 4: BROKEN >state; rm rate)
    """
    refusals = host.run(*rxe_run("sh", "-c", script), user=ROOT_USER).stderr.splitlines()
    assert len(refusals) == 3 and all("Permission denied" in line for line in refusals)
    shown = host.run(*rxe_run("cat", f"{PORT}/state", f"{PORT}/rate"), user=ROOT_USER).stdout
    assert shown == "4: ACTIVE\n100 Gb/sec (4X EDR)\n"


@pytest.mark.parametrize("kind", ["service", "private"])
def test_a_stopped_daemon_leaves_its_last_view_and_is_named_by_the_other_tools(host, kind):
    if kind == "service":
        start_daemon(host)
    host.start(*rxe_run("ibv_asyncwatch")).wait_for_output("async event FD")
    env, pid = exported(host), status(host)["daemon"]["pid"]
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: "State:\tT" in Path(f"/proc/{pid}/status").read_text(), "it to stop")
    assert fields(host.run("ibstat", env=env).stdout)["State"] == "Active"
    assert fields(host.run("ibstatus", env=env).stdout)["state"] == "4: ACTIVE"
    for command in [("rdma", "link"), ("ibv_devices",), rxe("status"), rxe_run("true")]:
        assert f"kill -CONT {pid}" in host.run(*command, env=env, check=False).stderr
    os.kill(pid, signal.SIGCONT)
    assert "ACTIVE" in host.run("rdma", "link", env=env).stdout


@pytest.mark.parametrize("user", ["the same", "another"])
def test_ucx_finds_a_device_whose_daemon_started_after_rxe_env(pair, user):
    host = pair[0]
    env = exported(host, "--directory", "shared")
    who = {} if user == "the same" else {"user": OTHER_USER}
    assert host.run("ls", CLASS, env=env, **who).stdout == ""
    start_daemon(host, "--group", OTHER_USER)
    env["RXE_DAEMON_UID"] = str(USER)
    listed = host.run("ucx_info", "-d", env=env, **who).stdout
    assert re.search(r"Transport: rc_verbs\n#\s+Device: rxe0:1", listed)


def test_one_environment_shows_each_namespace_its_own_devices(pair):
    first, second = pair
    start_daemon(first)
    start_daemon(second, "--netdev", "other=lo")
    env = exported(first, "--directory", "shared")
    assert second.run("ls", CLASS, env=env).stdout.split() == ["other", "rxe0"]
    assert first.run("ls", CLASS, env=env).stdout.split() == ["rxe0"]


def test_a_tree_of_the_users_own_is_shown_as_it_is(host):
    host.run("mkdir", "-p", f"mine{CLASS}/mlx5_0")
    command = ("env", f"RXE_SYSFS={host.directory}/mine", "ls", CLASS)
    assert host.run(*rxe_run(*command)).stdout == "mlx5_0\n"


def test_a_program_that_looks_elsewhere_never_calls_the_daemon(host):
    daemon = start_daemon(host)
    env = exported(host)
    daemon.send_signal(signal.SIGSTOP)
    host.run("sh", "-ec", "ls /sys/class/net /dev/; ip link; ss -x", env=env, timeout=10)


def test_a_program_that_may_write_no_file_survives_a_look(host):
    script = f"ulimit -f 0; test -e {CLASS}/rxe0; exit 7"
    env = exported(host) | {"RXE_QUIET": "1", "RXE_SOCKET": f"@{host.directory}"}
    assert host.run("sh", "-c", script, env=env, check=False).returncode == 7
