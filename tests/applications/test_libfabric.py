"""libfabric's verbs provider, with no setting in its environment."""

import pytest

from harness import counters, rxe_run

CONTROL_PORT = 47592
ROUNDS = 10


@pytest.mark.parametrize(
    ("provider", "endpoint", "size"),
    [
        ("verbs", "msg", 1 << 16),
        ("verbs;ofi_rxm", "rdm", 1 << 20),
        pytest.param("verbs", "msg", 64, marks=pytest.mark.full),
        pytest.param("verbs;ofi_rxm", "rdm", 64, marks=pytest.mark.full),
        pytest.param("verbs;ofi_rxm", "rdm", 1 << 16, marks=pytest.mark.full),
    ],
)
def test_fi_pingpong_verifies_its_data(ends, provider, endpoint, size):
    a, b = ends
    command = ("fi_pingpong", "-p", provider, "-e", endpoint, "-I", ROUNDS, "-S", size, "-c")
    server = a.start(*rxe_run(*command))
    server.wait_for(lambda: a.listens_on(CONTROL_PORT), "the server to listen")
    b.run(*rxe_run(*command, a.ipv4))
    server.wait()
    for host in ends:
        assert counters(host)["bytes_received"] >= ROUNDS * size
