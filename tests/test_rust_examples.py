"""The examples of the Rust API, with no daemon, alone and against kernel rxe."""

from harness import example

PINGPONG_PORT = 18515
STOCK = ("ibv_rc_pingpong", "-d", "rxe0", "-g", 1)


def test_hello_needs_no_daemon_and_no_privileges(host):
    assert host.run(example("hello")).stdout == "hello, RDMA\n"
    assert host.pids() == []


def test_our_client_exchanges_multi_packet_messages_with_kernel_rxe(lab, kernel):
    ours = lab.bridged_host()
    server = kernel.start(*STOCK)
    kernel.wait_for_port(PINGPONG_PORT)
    assert "all verified" in ours.run(example("rc_pingpong"), ours.netdev, kernel.ipv4).stdout
    assert "1000 iters" in server.wait().stdout


def test_our_server_exchanges_multi_packet_messages_with_kernel_rxe(lab, kernel):
    ours = lab.bridged_host()
    server = ours.start(example("rc_pingpong"), ours.netdev)
    ours.wait_for_port(PINGPONG_PORT)
    assert "1000 iters" in kernel.run(*STOCK, ours.ipv4).stdout
    assert "all verified" in server.wait().stdout
