"""Where the libraries are unpacked, how programs come to load them, and which programs cannot."""

import os
import shutil
import time
from pathlib import Path

import pytest

from daemon.scripts import needs_real_users
from harness import compile_c, rxe, rxe_run, start_daemon
from harness.process import check_output

LOADER = Path(__file__).parent / "loading/loader.c"
MONTH = 30 * 24 * 60 * 60


def system_library(name):
    return Path(check_output("cc", f"-print-file-name={name}").strip())


def preloaded(host, **options):
    """The directory that a run takes the libraries from."""
    variable = host.run(*rxe_run("printenv", "LD_PRELOAD"), **options).stdout
    return Path(variable.strip().split(":")[-1]).parent


def test_the_systems_libraries_are_ours_by_whatever_name_they_are_opened(host):
    names = ["/wheel/libibverbs-0a1b2c3d.so.1.14"]
    for library in map(system_library, ["libibverbs.so", "librdmacm.so"]):
        names += [library, f"{library}.1", library.resolve(), library.resolve().name]
    assert host.run(*rxe_run(compile_c(LOADER), *names)).stdout.split() == ["1"] * 9


def test_other_libraries_are_still_found_by_the_callers_own_search_path(host):
    loader = compile_c(LOADER, "-Wl,--enable-new-dtags,-rpath,$ORIGIN/plug-ins")
    plug_ins = loader.with_name("plug-ins")
    plug_ins.mkdir()
    check_output("cc", "-shared", "-xc", "/dev/null", "-o", plug_ins / "libibverbs-helper.so")
    names = ("libibverbs-helper.so", "$ORIGIN/plug-ins/libibverbs-helper.so")
    assert host.run(*rxe_run(loader, *names)).stdout.split() == ["-1", "-1"]


def test_plain_variables_leave_the_search_path_alone_and_are_enough_for_dlopen(host):
    start_daemon(host)
    env = dict(line.split("=", 1) for line in host.run(*rxe("env", "--plain")).stdout.splitlines())
    assert "LD_LIBRARY_PATH" not in env
    names = ("libibverbs.so", "libibverbs.so.1", "librdmacm.so", "librdmacm.so.1")
    assert host.run(compile_c(LOADER), *names, env=env).stdout.split() == ["1"] * 4


@pytest.mark.parametrize("flag", ["-static", "-static-pie"])
def test_a_static_program_is_named_in_one_line_and_then_runs(host, flag):
    program, script = host.directory / "static", host.directory / "script"
    check_output("cc", flag, "-xc", "-", "-o", program, stdin="int main() { return 7; }")
    script.write_text(f"#! {program} -x\n")
    script.chmod(0o755)
    for name in "static", "./script":
        run = host.run(*rxe_run(name), env={"PATH": f"/none:{host.directory}"}, check=False)
        line = f"rxe: {program} is statically linked, so it will not load rxe's libraries\n"
        assert (run.returncode, run.stderr) == (7, line)
    assert not host.run(*rxe_run(program), env={"RXE_QUIET": "1"}, check=False).stderr


@needs_real_users
@pytest.mark.parametrize(("mode", "word"), [(0o4755, "setuid"), (0o2755, "setgid")])
def test_a_program_that_gains_privileges_is_named(host, mode, word):
    program = Path(shutil.copy("/bin/true", host.directory))
    program.chmod(mode)
    assert f"{program} is {word}, so it will not" in host.run(*rxe_run(program)).stderr
    assert not host.run("setpriv", "--no-new-privs", *rxe_run(program)).stderr


def test_the_loader_itself_is_not_taken_for_a_static_program(host):
    run = host.run(*rxe_run(system_library("ld-linux-x86-64.so.2"), "/usr/bin/ibv_devices"))
    assert "rxe0" in run.stdout and not run.stderr


@pytest.mark.parametrize("limit", ["size=64k", "nr_inodes=4"])
def test_a_full_home_is_passed_over(host, limit):
    host.configure(f"mkdir full; mount -t tmpfs -o {limit},mode=700 none full")
    host.configure(f"chown {host.run('id', '-u').stdout.strip()} full")
    env = {"HOME": str(host.directory / "full"), "TMPDIR": str(host.directory)}
    assert preloaded(host, env=env).parent.parent == host.directory
    assert "rxe0" in host.run(*rxe_run("ibv_devices"), env=env).stdout


@needs_real_users
def test_users_who_are_each_root_of_a_namespace_do_not_share_a_directory(host):
    host.configure("mkdir -m 1777 shared")
    shared = host.directory / "shared"
    command = ("unshare", "--map-root-user", "--net", *rxe_run("true"))
    for user in (4242, 4243):
        host.run("env", "-i", f"TMPDIR={shared}", "PATH=/usr/bin", *command, user=user)
    assert sorted(os.listdir(shared)) == ["rxe-4242", "rxe-4243"]


def test_libraries_that_the_limit_on_files_forbids_are_an_error_and_not_a_signal(host):
    run = host.run("prlimit", "--fsize=10000", *rxe_run("true"), env={"TMPDIR": "."}, check=False)
    assert run.returncode == 125 and "larger than `ulimit -f` allows" in run.stderr


def test_old_libraries_are_removed_unless_something_uses_them(host):
    current = preloaded(host)
    store = current.parent
    host.run("mkdir", "-p", *(store / name / "link" for name in ("lib-old", "lib-new", "lib-used")))
    host.run("touch", store / ".draft-0", store / "notes")
    user = host.start("sh", "-c", "echo ready; exec cat", env={"LIBRARIES": f"{store}/lib-used"})
    user.wait_for_output("ready")
    before = set(os.listdir(store))
    for name in before - {"lib-new"}:
        os.utime(store / name, (time.time() - MONTH,) * 2)
    assert preloaded(host) == current
    assert before - set(os.listdir(store)) == {"lib-old", ".draft-0"}
