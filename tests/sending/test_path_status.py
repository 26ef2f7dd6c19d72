"""`rxe status` shows each path that a process sends on."""

import re
import signal

from harness import rxe, rxe_run, status


def test_a_path_shows_its_round_trip_window_rate_and_losses(served):
    near, far = served
    command = rxe_run("ib_write_bw", "-x", 1, "-D", 1000, "-u", 0, "-F")
    server = far.start(*command)
    far.wait_for_port(18515)
    client = near.start(*command, far.ipv4, env={"RXE_FAULT": "loss=1%"})

    def shown(condition):
        return lambda: next(filter(condition, status(near)["paths"]), None)

    path = client.wait_for(shown(lambda p: p["losses"] and p["bytes_per_second"]), "a busy path")
    assert (path["pid"], path["device"], path["peer"]) == (client.pid, "rxe0", far.ipv4)
    assert path["qps"] == 1 and path["round_trip_us"] > 0 and path["window_bytes"] > 0
    figures = r"[\d.]+ us +\d+ KiB +[\d.]+ Mb/s +\d+"
    row = rf"^{far.ipv4} socket 1 +{client.pid} +rxe0 +UDP +1 +{figures}$"
    assert re.search(row, near.query(*rxe("status")), re.M)

    server.send_signal(signal.SIGSTOP)
    client.wait_for(shown(lambda path: path["bytes_per_second"] == 0), "the rate to lapse")
