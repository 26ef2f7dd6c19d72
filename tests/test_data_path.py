"""What loopback cannot show: the headers that the kernel really writes, and a link that shrinks."""

import pytest

from harness import ROOT_USER, rxe_run

FIELDS = ("ip.id", "ip.flags.df", "ip.len", "ip.src", "ip.dst", "udp.srcport", "udp.payload")
MESSAGES, PACKETS_EACH = 4, 32


def pingpong(server, client, *flags, options=(), env=None):
    command = ("ibv_rc_pingpong", "-g", 1, "-s", 1024 * PACKETS_EACH, "-m", 1024, *flags)
    listener = server.start(*rxe_run(*command, netdev="eth0"))
    server.wait_for_port(18515)
    run = rxe_run(*command, server.ipv4, netdev="eth0", options=options)
    return listener, client.start(*run, env=env)


def sent_by(host, capture):
    wanted = f"ip.src == {host.ipv4} && infiniband && !_ws.malformed"
    fields = (f"-e{field}" for field in FIELDS)
    return host.query("tshark", "-r", capture, "-Y", wanted, "-Tfields", *fields).splitlines()


@pytest.mark.parametrize("segmentation", ["on", "off"])
def test_a_capture_holds_the_headers_that_went_on_the_wire(pair, segmentation):
    server, client = pair
    # Without the offload the kernel cuts batches up before the link, as a NIC would.
    client.configure("ethtool -K eth0 tx-udp-segmentation off")
    wire, ours = client.directory / "wire.pcap", client.directory / "ours.pcap"
    data = f"udp dst port 4791 and src {client.ipv4}"
    tap = client.start("dumpcap", "-i", "eth0", "-f", data, "-w", "-", user=ROOT_USER)
    tap.wait_for(lambda: tap.stdout_path.stat().st_size, "the capture to start")

    env = {"RXE_SEGMENTATION": segmentation}
    for end in pingpong(server, client, "-n", MESSAGES, options=("--pcap", ours), env=env):
        end.wait()
    recorded = sent_by(client, ours)
    assert len(recorded) >= MESSAGES * PACKETS_EACH
    numbered = any(int(line.split()[0], 16) for line in recorded)
    assert numbered == (segmentation == "on")

    last = bytes.fromhex(recorded[-1].split()[-1])
    tap.wait_for(lambda: last in tap.stdout_path.read_bytes(), "the last packet")
    wire.write_bytes(tap.stop().stdout_path.read_bytes())
    assert sent_by(client, wire) == recorded


def test_packets_too_long_for_the_route_fail_the_connection_and_are_not_fragmented(pair):
    server, client = pair
    client.configure(f"ip route add {server.ipv4} dev eth0 mtu 600")
    _, sender = pingpong(server, client)
    assert sender.wait(check=False).returncode == 1
    assert "too long for the path" in sender.stderr
    assert client.query("nstat", "-asz", "IpFragCreates").split()[2] == "0"
