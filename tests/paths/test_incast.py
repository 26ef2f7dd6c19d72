"""Many senders into one server whose socket holds far less than they have outstanding."""

import pytest

from harness import counters, start_daemon

from .links import EACH_DIALECT, link_between


@EACH_DIALECT
@pytest.mark.parametrize(
    ("senders", "seconds"), [(24, 1), pytest.param(100, 12, marks=pytest.mark.full)]
)
def test_no_sender_loses_its_connection(pair, senders, seconds, extensions):
    client, server = pair
    for host in pair:
        start_daemon(host, "--socket-buffer", "208KiB")
    link_between(client, server, extensions).scenario(f"incast={senders},{seconds}")
    assert counters(client)["qp_errors"] == counters(server)["qp_errors"] == 0
