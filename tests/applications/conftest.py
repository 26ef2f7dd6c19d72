"""Two hosts for an application, each with a daemon whose counters show what went over RDMA."""

import pytest

from harness import Host, start_daemon


@pytest.fixture
def ends(pair: tuple[Host, Host]) -> tuple[Host, Host]:
    for host in pair:
        start_daemon(host)
    return pair
