"""Starting and stopping the service, and every reason why a client cannot use it."""

import json
import signal

from harness import OTHER_USER, ROOT_USER, USER, binary, rxe, start_daemon, status, wait_until

from .scripts import needs_real_users, only_line, python, start_script

HOLD_PORT = "held = socket.socket(type=socket.SOCK_DGRAM); held.bind(('', 4791))"


def refused_start(host, *arguments):
    return only_line(host.run(binary("rxe-daemon"), *arguments, check=False))


def test_a_taken_port_is_named_with_its_holder(host):
    holder = start_script(host, HOLD_PORT)
    line = refused_start(host, "--netdev", "lo")
    assert f"UDP port 4791 on lo is held by python3 (pid {holder.pid}): end it" in line


def test_a_port_that_kernel_rxe_holds_is_named(kernel):
    assert "held by kernel rxe" in refused_start(kernel, "--netdev", "eth0")


def test_a_second_daemon_is_refused_and_the_first_carries_on(host):
    first = start_daemon(host)
    assert "already listening on @rxe/daemon" in refused_start(host, "--netdev", "lo")
    assert status(host)["daemon"]["pid"] == first.pid


def test_a_mistake_in_the_configuration_is_refused_with_its_line(host):
    (host.directory / "rxe.toml").write_text('netdev = "lo"\nlog-levle = "debug"\n')
    daemon = host.run(binary("rxe-daemon"), "--config", "rxe.toml", check=False)
    assert daemon.returncode == 2
    assert 'rxe.toml: line 2: unknown key "log-levle": did you mean "log-level"?' in daemon.stderr


def test_with_no_daemon_the_error_says_how_to_start_one(host):
    command = host.run(*rxe("status"), check=False)
    assert command.returncode == 3
    assert "start `rxe-daemon --netdev IF`" in only_line(command)


def test_a_daemon_of_another_version_is_named(host):
    impostor = """
        listener = socket.socket(socket.AF_UNIX); listener.bind(SERVICE); listener.listen(); ready()
        connection, _ = listener.accept()
        connection.sendall(b"rxe\\0" + (999).to_bytes(4, "little"))
    """
    start_script(host, impostor)
    line = only_line(host.run(*rxe("status"), check=False))
    assert "protocol version 999" in line and "same release" in line


def test_readiness_and_stopping_are_signalled_and_logs_can_be_json(host):
    manager = """
        manager = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); manager.bind("notify"); ready()
        print(manager.recv(99).decode().strip(), flush=True)
        Client().open_shard()
        print("usable", flush=True)
        print(manager.recv(99).decode().strip(), flush=True)
    """
    systemd = start_script(host, manager)
    environment = {"NOTIFY_SOCKET": host.directory / "notify"}
    daemon = start_daemon(host, "--log-format", "json", env=environment)
    systemd.wait_for_output("READY=1\nusable")
    assert daemon.stop(signal.SIGTERM).returncode == 0
    systemd.wait_for_output("STOPPING=1")
    messages = [json.loads(line)["message"] for line in daemon.stderr.splitlines()]
    assert messages == ["device added", "ready", "stopped"]


def test_a_killed_daemons_socket_file_does_not_block_the_next(host):
    environment = {"RXE_SOCKET": "control"}
    start_daemon(host, env=environment).kill()
    assert (host.directory / "control").exists()
    start_daemon(host, env=environment).stop()
    assert not (host.directory / "control").exists()


def test_a_file_in_the_sockets_place_is_left_alone(host):
    host.run("sh", "-c", "echo precious >control")
    assert "exists and is not a socket" in refused_start(host, "--socket", "control")
    assert (host.directory / "control").read_text() == "precious\n"


def test_a_stopped_client_that_blocks_a_restart_is_named(host):
    daemon = start_daemon(host)
    client = start_script(host, "client = Client(); shard = client.open_shard()")
    client.send_signal(signal.SIGSTOP)
    daemon.kill()
    assert f"python3 (pid {client.pid}, stopped)" in refused_start(host, "--netdev", "lo")
    client.kill()
    start_daemon(host)


@needs_real_users
def test_a_client_in_a_container_that_shares_the_network_is_served(host):
    start_daemon(host)
    container = ("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--ipc", "--uts")
    script = "client = Client(); shard = client.open_shard(); ready(); input()"
    inside = host.start(*container, *python(script))
    inside.wait_for_output("ready")
    report = json.loads(host.run(*container, *rxe("status", "--json")).stdout)
    assert [client["name"] for client in report["clients"]] == ["python3"]
    inside.write("\n")
    wait_until(lambda: not status(host)["devices"][0]["receive_sockets"], "the socket's return")


@needs_real_users
def test_only_the_daemons_user_and_root_are_admitted_by_default(host):
    start_daemon(host)
    trusting = {"RXE_DAEMON_UID": USER}
    host.run(*rxe("status"), env=trusting, user=ROOT_USER)
    stranger = host.run(*rxe("status"), env=trusting, user=OTHER_USER, check=False)
    assert f"does not admit user {OTHER_USER}: join the group" in only_line(stranger)


@needs_real_users
def test_members_of_the_group_are_admitted_but_cannot_change_devices(host):
    daemon = host.start(binary("rxe-daemon"), "--netdev", "lo", "--group", 44, user=ROOT_USER)
    daemon.wait_for_output("ready")
    member = ("setpriv", f"--reuid={USER}", f"--regid={USER}", "--groups=44")
    assert "rxe0" in host.run(*member, *rxe("link"), user=ROOT_USER).stdout
    removal = host.run(*member, *rxe("link", "del", "rxe0"), user=ROOT_USER, check=False)
    assert "only root and the daemon's own user" in only_line(removal)
    assert "does not admit" in only_line(host.run(*rxe("link"), check=False))


@needs_real_users
def test_a_client_does_not_trust_another_users_daemon(host):
    start_daemon(host, user=OTHER_USER)
    assert f"belongs to user {OTHER_USER}" in only_line(host.run(*rxe("status"), check=False))


@needs_real_users
def test_unmapped_users_are_not_taken_for_each_other(host):
    daemon = host.start("unshare", "--user", binary("rxe-daemon"))
    daemon.wait_for_output("ready")
    unmapped = ("unshare", "--user", *rxe("status"))
    assert "belongs to user 65534" in only_line(host.run(*unmapped, user=OTHER_USER, check=False))
    trusting = host.run(*unmapped, env={"RXE_DAEMON_UID": 65534}, user=OTHER_USER, check=False)
    assert "does not admit user 65534" in only_line(trusting)
