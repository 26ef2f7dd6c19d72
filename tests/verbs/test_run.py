"""`rxe run` and `rxe env`, and the libraries as the loader sees them."""

import re
import signal
from pathlib import Path

import pytest

from harness import OTHER_USER, binary, counters, rxe, rxe_run, start_daemon, status
from harness.process import check_output

PINGPONG = ("ibv_rc_pingpong", "-g", 1, "-e", "-c", "-n", 50)
PACKAGES = ("ibverbs-utils", "ibverbs-providers", "rdmacm-utils", "perftest", "qperf")


def library_directory(host):
    return Path(host.run(*rxe_run("printenv", "LD_LIBRARY_PATH")).stdout.strip())


def pingpong(host, *options):
    """`options` are for the client's `rxe run`."""
    server = host.start(*rxe_run(*PINGPONG))
    server.wait_for(lambda: host.listens_on(18515), "the server to listen")
    host.run(*rxe_run(*PINGPONG, host.ipv4, options=options))
    return server


def test_the_programs_status_and_signals_are_its_own(host):
    assert host.run(*rxe_run("sh", "-c", "exit 42"), check=False).returncode == 42
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGPIPE):
        program = host.start(*rxe_run("sh", "-c", "echo ready; read line"))
        program.wait_for_output("ready")
        assert program.stop(number).returncode == -number


def test_the_program_inherits_no_descriptor(host):
    listing = ("ls", "/proc/self/fd")
    assert host.run(*rxe_run(*listing)).stdout == host.run(*listing).stdout


@pytest.mark.parametrize(
    ("arguments", "code", "reason"),
    [
        (("--", "no-such-program"), 127, "cannot run no-such-program"),
        (("--", "/dev/null"), 126, "cannot run /dev/null"),
        (("--netdev", "eth9", "true"), 125, "eth9"),
        (("--pcap", "missing/file", "true"), 125, "missing/file"),
        (("--fault", "loss=lots", "true"), 2, "loss"),
    ],
)
def test_a_failure_to_start_names_its_cause(host, arguments, code, reason):
    result = host.run(*rxe("run", *arguments), check=False)
    assert result.returncode == code and reason in result.stderr


def test_runs_that_start_together_share_one_daemon_and_one_unpacking(host):
    runs = [host.start(*rxe_run("sh", "-c", "ibv_devices; echo .; read _")) for _ in range(8)]
    for run in runs:
        run.wait_for_output(r"rxe0.*\n\.$")
    assert [run.stderr for run in runs] == [""] * 8
    daemons = [pid for pid in host.pids() if Path(f"/proc/{pid}/comm").read_text() == "rxe\n"]
    assert len(daemons) == 1 and len(status(host)["devices"]) == 1
    store = library_directory(host).parent
    assert sorted(entry.name.split("-")[0] for entry in store.iterdir()) == ["lib"]


def test_damaged_libraries_are_unpacked_again(host):
    directory = library_directory(host)
    (directory / "libibverbs.so.1").write_bytes(b"")
    (directory / "librdmacm.so.1").unlink()
    assert "rxe0" in host.run(*rxe_run("ibv_devices")).stdout


def test_a_cache_that_others_can_write_or_the_loader_cannot_name_is_passed_over(host):
    host.run("mkdir", "-p", "open/rxe", "a b")
    host.run("chmod", "777", "open/rxe")
    for cache in ("open", "a b"):
        env = {"XDG_CACHE_HOME": str(host.directory / cache)}
        assert "/.cache/rxe/" in host.run(*rxe_run("printenv", "LD_PRELOAD"), env=env).stdout


def test_env_puts_a_shell_on_the_daemons_device(pair):
    host = pair[0]
    start_daemon(host)
    script = f'eval "$({binary("rxe")} env)"; ibv_devices; echo "$LD_LIBRARY_PATH"'
    shell = host.run("sh", "-ec", script, env={"LD_LIBRARY_PATH": "/it's mine"})
    assert "rxe0" in shell.stdout and shell.stdout.endswith(":/it's mine\n")


def test_another_user_can_load_an_exported_directory_and_is_told_of_a_missing_daemon(host):
    lines = host.run(*rxe("env", "--plain", "--directory", "shared")).stdout.splitlines()
    env = dict(line.split("=", 1) for line in lines)
    listed = host.run("ibv_devices", env=env, user=OTHER_USER, check=False)
    assert listed.returncode >= 0 and "rxe0" not in listed.stdout
    assert re.fullmatch(r"rxe: ibv_get_device_list: .*daemon.*\n", listed.stderr)


def test_the_view_shows_the_device_in_sys_and_dev(pair):
    script = """
        cd /sys/class/infiniband; ls; ls /sys/class/infiniband/rxe0/device/net
        cat /sys/class/infiniband/rxe0/ports/1/gid_attrs/types/1
        stat -Lc %F /dev/infiniband/uverbs*; test ! -e /sys/class/infiniband_cm
    """
    shown = pair[0].run(*rxe_run("sh", "-ec", script, netdev="eth0")).stdout
    assert shown.splitlines() == ["rxe0", "eth0", "RoCE v2", "character special file"]


def test_a_capture_decodes_as_roce(host):
    pingpong(host, "--pcap", "out.pcap").wait()
    fields = ("-Tfields", "-e", "infiniband.bth.opcode", "-e", "_ws.malformed")
    # These heuristics would take the pingpong's filler for storage protocols.
    quiet = ("--disable-protocol", "rpcordma", "--disable-protocol", "iser")
    rows = check_output("tshark", "-r", host.directory / "out.pcap", *quiet, *fields).splitlines()
    assert all(re.fullmatch(r"\d+\t", row) for row in rows)
    send_last, acknowledge = "2\t", "17\t"
    assert rows.count(send_last) >= 100 and acknowledge in rows


def test_a_program_gets_through_the_faults_that_it_was_given(host):
    server = pingpong(host, "--fault", "loss=5%,reorder=2%,duplicate=2%,delay=1ms,seed=7")
    assert "invalid data" not in server.output
    assert counters(host)["duplicates"] > 0


def test_no_stock_binary_or_vendor_library_has_an_unresolved_symbol(host):
    listed = check_output("dpkg", "--listfiles", *PACKAGES).splitlines()
    files = [Path(name) for name in listed if re.match(r"/usr/(bin|lib)/", name)]
    elves = [
        f for f in files if f.is_file() and not f.is_symlink() and f.read_bytes()[:4] == b"\x7fELF"
    ]
    assert len(elves) > 40
    report = host.run(*rxe_run("ldd", "-r", *elves))
    assert not re.search(r"undefined symbol|not found|no version information", report.output)
    assert not re.search(r"=> /(usr/)?lib/.*/lib(ibverbs|rdmacm)\.so", report.stdout)


def exports(library):
    """Names, with their versions unless those are private."""
    rows = check_output("nm", "--dynamic", "--defined-only", library).splitlines()
    symbols = (row.split()[2] for row in rows if row.split()[1] != "A")
    return {re.sub(r"@@IBVERBS_PRIVATE_\d+", "", s) for s in symbols if not re.search(r"\w@\w", s)}


def test_the_exports_are_rdma_cores_and_none_of_rusts(host):
    ours = exports(library_directory(host) / "libibverbs.so.1")
    for name in ("libibverbs.so", "librdmacm.so"):
        assert exports(check_output("cc", f"-print-file-name={name}").strip()) <= ours
    pattern = r"_*(ibv|verbs|ioctl|execute|mbps|mult)_|r[a-z]+@@RDMACM|(rdma|repoll)_"
    assert [name for name in ours if not re.match(pattern, name)] == []
