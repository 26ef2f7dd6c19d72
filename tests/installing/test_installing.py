"""Each way of installing, used from outside the checkout. Git routes take the last commit."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import ROOT, ROOT_USER, binary, has_real_users, stage
from harness.process import check_output

TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "installing"
PROGRAM = Path(__file__).with_name("list-devices.c")


def cargo(directory, *arguments):
    return check_output("cargo", *arguments, "--target-dir", TARGET, cwd=directory)


def move_data(host, rxe):
    assert "WRITE" in host.run(rxe, "perf", timeout=600).stdout
    rping = (rxe, "run", "--", "rping", "-a", "127.0.0.1", "-C", 3, "-V", "-v")
    server = host.start(*rping, "-s")
    server.wait_for(lambda: listeners(host, rxe), "the listener")
    assert host.run(*rping, "-c").stdout.count("ping data") == 3
    server.wait()


def listeners(host, rxe):
    report = host.run(rxe, "status", "--json", check=False).stdout
    return json.loads(report)["listeners"] if report else []


def run_linked_program(host, libraries):
    program = host.directory / "list-devices"
    link = (f"-L{libraries}/link", f"-Wl,-rpath,{libraries}", "-lrdmacm", "-libverbs")
    host.run("cc", "-o", program, stage(PROGRAM), *link)
    ran = host.run(program)
    assert (ran.stdout, ran.stderr) == ("rxe0 active\n", "")


@pytest.mark.full
def test_cargo_installs_from_git_and_rxe_alone_is_enough(lab):
    prefix = lab.directory / "prefix"
    # The package test covers the release profile, which takes several times as long to build.
    install = ("install", "--debug", "--locked", "--git", ROOT.as_uri(), "--root", prefix)
    cargo(lab.directory, *install, "rxe-cli")
    assert os.listdir(prefix / "bin") == ["rxe"]
    move_data(lab.host(), prefix / "bin/rxe")

    cargo(lab.directory, *install, "rxe-daemon")
    host = lab.host()
    daemon = host.start(prefix / "bin/rxe-daemon", "--netdev", "lo")
    daemon.wait_for(lambda: answers(host, prefix / "bin/rxe"), "the daemon to answer")
    move_data(host, prefix / "bin/rxe")


def answers(host, rxe):
    return host.run(rxe, "status", check=False).returncode == 0


@pytest.mark.full
def test_the_debian_package_installs_beside_rdma_core_and_opens_no_port(host):
    if not has_real_users():
        pytest.skip("installing a package takes real root")
    package = stage(Path(check_output(ROOT / "packaging/build-deb").strip()))
    # Only this host sees what dpkg changes.
    host.configure("""
        mount -t tmpfs tmpfs /run
        for directory in /etc /usr /var/lib /var/log; do
            mkdir -p /run/upper$directory /run/work$directory
            mount -t overlay overlay $directory \
                -o lowerdir=$directory,upperdir=/run/upper$directory,workdir=/run/work$directory
        done
    """)
    system_libraries = "ldconfig; ldconfig -p; ldd /usr/bin/rping | cut -d'(' -f1"
    before = host.configure(system_libraries)
    host.configure(f"dpkg --no-triggers --install {package}")
    assert host.configure(system_libraries) == before
    assert host.configure("dpkg --verify rxe; find /etc/systemd -name 'rxe*'") == ""
    assert host.pids() == []

    unit = host.configure("cat /lib/systemd/system/rxe-daemon.service")
    command = re.search(r"^ExecStart=(.*)", unit, re.M)[1].split()
    service = ("setpriv", "--reuid=rxe", "--regid=rxe", "--clear-groups", *command)
    daemon = host.start(*service, user=ROOT_USER)
    daemon.wait_for(lambda: host.configure("rxe status || true"), "the daemon to answer")
    assert host.configure("ss -Htuan") == ""
    daemon.stop()

    move_data(host, "rxe")
    run_linked_program(host, "/usr/lib/rxe")
    host.configure("dpkg --no-triggers --purge rxe; test ! -e /usr/lib/rxe; test ! -e /etc/rxe")


@pytest.mark.full
def test_a_crate_that_depends_on_the_git_url_runs_the_readme_example(host):
    crate = host.directory / "user"
    (crate / "src").mkdir(parents=True)
    example = re.search(r"^```rust\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    (crate / "src/main.rs").write_text(example[1])
    (crate / "Cargo.toml").write_text(f"""
        package = {{ name = "user", edition = "2024" }}
        dependencies.rxe-verbs.git = "{ROOT.as_uri()}"
    """)
    cargo(crate, "build")
    host.run(shutil.copy(TARGET / "debug/user", crate))


@pytest.mark.full
def test_a_c_program_links_to_the_libraries_with_the_system_headers(host):
    rxe = binary("rxe")
    move_data(host, rxe)
    variables = host.run(rxe, "env", "--plain", "--directory", host.directory / "rxe").stdout
    run_linked_program(host, re.search(r"^LD_PRELOAD=([^:]*)/", variables, re.M)[1])


@pytest.mark.parametrize("umask", ["000", "077"])
def test_others_can_read_but_not_write_unpacked_libraries_whatever_the_umask(host, umask):
    command = (binary("rxe"), "env", "--directory", "shared")
    host.run("sh", "-c", f'umask {umask}; exec "$@"', "sh", *command)
    modes = host.run("find", "shared", "!", "-type", "l", "-printf", "%y%m ").stdout
    assert set(modes.split()) == {"d755", "f644"}
