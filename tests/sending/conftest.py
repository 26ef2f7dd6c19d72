import pytest

from harness import Host, start_daemon


@pytest.fixture
def served(pair: tuple[Host, Host]) -> tuple[Host, Host]:
    """Two hosts on a veth pair, each with a daemon."""
    for host in pair:
        # A veth pair reorders packets that two CPUs hand to it, which would break UC messages.
        host.configure("echo 1 >/sys/class/net/eth0/queues/rx-0/rps_cpus")
        start_daemon(host)
    return pair
