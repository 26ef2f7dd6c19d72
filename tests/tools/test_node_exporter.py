"""Prometheus's node_exporter, which is in Go, and so reads the view's real files."""

import re
from functools import cache
from pathlib import Path

from harness import OTHER_USER, binary, cache_directory, counters, rxe, rxe_run, start_daemon
from harness.debian import unpack
from harness.process import check_output

PORT = 9100
OPTIONS = (
    "--collector.disable-defaults",
    "--collector.infiniband",
    f"--web.listen-address=127.0.0.1:{PORT}",
)
SCRAPE = f"exec 3<>/dev/tcp/127.0.0.1/{PORT}; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3"


@cache
def command():
    """Installing the package would start a service that listens on every address."""
    package = "prometheus-node-exporter"
    architecture = check_output("dpkg", "--print-architecture").strip()
    tree = cache_directory(package, lambda to: unpack(to, architecture, package))
    return (tree / "usr/bin" / package, *OPTIONS)


def metrics(host):
    text = host.query("bash", "-c", SCRAPE)
    assert 'node_scrape_collector_success{collector="infiniband"}' in text
    found = re.findall(r'^node_infiniband_(\w+)\{device="rxe0",port="1"\} (\S+)$', text, re.M)
    return {name: float(value) for name, value in found}


def follows_traffic(host, exporter):
    exporter.wait_for(lambda: host.listens_on(PORT) and metrics(host), "the device's metrics")
    assert (metrics(host)["state_id"], metrics(host)["rate_bytes_per_second"]) == (4, 12.5e9)
    pingpong = ("ibv_rc_pingpong", "-g", 1, "-n", 20)
    server = host.start(*rxe_run(*pingpong))
    host.wait_for_port(18515)
    host.run(*rxe_run(*pingpong, "localhost"))
    server.wait()
    sent = counters(host)["bytes_sent"]
    assert sent >= 2 * 20 * 4096
    name = "port_data_transmitted_bytes_total"
    exporter.wait_for(lambda: metrics(host).get(name) == sent, "the counter to catch up")


def test_it_follows_a_private_daemon_under_rxe_run(host):
    script = 'exec "$@" --path.sysfs="$RXE_SYSFS/sys"'
    follows_traffic(host, host.start(*rxe_run("sh", "-c", script, "sh", *command())))


def test_it_follows_a_service_that_started_after_rxe_env(host):
    root = re.search("RXE_SYSFS=(.*)", host.run(*rxe("env", "--plain")).stdout)[1]
    exporter = host.start(*command(), f"--path.sysfs={root}/sys")
    host.wait_for_port(PORT)
    daemon = start_daemon(host)
    follows_traffic(host, exporter)
    daemon.stop()
    assert not Path(root).exists()


def test_another_user_reads_the_view_that_a_service_is_told_to_keep(host):
    daemon = start_daemon(host, "--sysfs", "view")
    follows_traffic(host, host.start(*command(), "--path.sysfs=view/sys", user=OTHER_USER))
    daemon.stop()
    assert metrics(host) == {}


def test_a_directory_with_other_files_is_not_taken_for_the_view(host):
    host.run("mkdir", "-p", "taken/sys")
    refused = host.run(binary("rxe-daemon"), "--sysfs", "taken", check=False)
    assert refused.returncode == 1 and "it holds other files" in refused.stderr
