"""A service whose interfaces are missing, whose settings change, or that is emulated."""

import signal

from harness import binary, rxe, rxe_run, start_daemon, status, wait_for_listener, wait_until

from .scripts import only_line


def offered(host):
    return {device["name"]: device["netdev"] for device in status(host)["devices"]}


def test_a_missing_interface_is_awaited_and_its_devices_name_is_kept_for_it(host):
    daemon = host.start(binary("rxe-daemon"), "--netdev", "eth7", "--netdev", "lo")
    daemon.wait_for_output("ready")
    assert "waiting for a network interface 'eth7': so far there is lo" in daemon.stderr
    assert offered(host) == {"rxe1": "lo"}
    assert "waiting for an interface 'eth7'" in host.run(*rxe("doctor"), check=False).stdout
    host.configure("ip link add eth7 type veth peer other")
    wait_until(lambda: offered(host) == {"rxe0": "eth7", "rxe1": "lo"}, "the device")


def test_two_missing_interfaces_cannot_have_one_name(host):
    daemon = host.run(binary("rxe-daemon"), "--netdev=a=eth7", "--netdev=a=eth8", check=False)
    assert daemon.returncode == 1 and "already a device a" in daemon.stderr


def test_a_hang_up_reads_the_settings_again_and_leaves_connections_alone(pair):
    host, peer = pair
    settings = host.directory / "rxe.toml"
    settings.write_text('netdev = ["eth0", "old=lo"]')
    daemon = host.start(binary("rxe-daemon"), "--config", settings)
    daemon.wait_for_output("ready")
    server = host.start(*rxe_run("rping", "-s", "-a", host.ipv4))
    wait_for_listener(host, server)
    client = peer.start(*rxe_run("rping", "-c", "-v", "-a", host.ipv4, netdev="eth0"))
    client.wait_for_output("ping data")

    def reload(text, answer):
        settings.write_text(text)
        daemon.send_signal(signal.SIGHUP)
        daemon.wait_for_output(answer)

    reload("netdevs = []", 'keeping the present settings: .* unknown key "netdevs"')
    assert offered(host) == {"rxe0": "eth0", "old": "lo"}
    reload('netdev = ["new=lo", "eth0"]\nmetrics = "on"', "reloaded")
    assert offered(host) == {"rxe0": "eth0", "new": "lo"}
    assert "the change to metrics takes effect at the next start" in daemon.stderr
    shown = len(client.stdout)
    client.wait_for(lambda: len(client.stdout) > shown, "more pings")


def test_a_hang_up_does_not_end_a_private_daemon(host):
    host.run(*rxe_run("true"))
    pid = status(host)["daemon"]["pid"]
    host.run("sh", "-c", f"kill -HUP {pid}")
    assert status(host)["daemon"]["pid"] == pid


def emulated(*command):
    return ("qemu-x86_64", *command)


def test_an_emulated_daemon_opens_its_device_and_says_why_it_cannot_lend_sockets(host):
    host.start(*emulated(binary("rxe-daemon"), "--netdev", "lo")).wait_for_output("ready")
    assert "PORT_ACTIVE" in host.run(*rxe_run("ibv_devinfo")).stdout
    assert "%lo:4791" in host.query("ss", "-Hlun")
    assert "run a native rxe-daemon" in only_line(host.run(*rxe("perf"), check=False))


def test_an_emulated_program_moves_data_with_a_native_daemon(host):
    start_daemon(host)
    server = host.start(*rxe_run("rping", "-s", "-a", host.ipv4, "-C", 3))
    wait_for_listener(host, server)
    host.run(*rxe_run(*emulated("/usr/bin/rping", "-c", "-V", "-a", host.ipv4, "-C", 3)))
    server.wait()
