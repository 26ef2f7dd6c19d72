"""`rxe run --fail-call`, and `rxe fail`."""

import itertools
from errno import EIO, ENOMEM

import pytest

from harness import OTHER_USER, has_real_users, rxe, rxe_run


def test_the_calls_that_are_named_fail(host, cases):
    # Two regions are registered first.
    options = ("--fail-call", "ibv_reg_mr:4=ENOMEM", "--fail-call", "ibv_post_recv:3+=EIO")
    command = rxe_run(cases, "print_the_outcome_of_four_registrations_and_posts", options=options)
    assert host.run(*command).stdout == f"0 {ENOMEM} 0 0 0 0 {EIO} {EIO} "


def test_a_stock_program_reaches_its_error_path(host):
    options = ("--fail-call", "rdma_resolve_route:1=ENETUNREACH")
    run = host.run(*rxe_run("rping", "-c", "-a", host.ipv4, options=options), check=False)
    assert "rdma_resolve_route: Network is unreachable" in run.stderr


def test_a_call_that_was_never_made_is_mentioned(host):
    run = host.run(*rxe_run("ibv_devices", options=("--fail-call", "ibv_get_device_list:2=EIO")))
    assert "no process made the call" in run.stderr


class Victim:
    """A connected pair of queue pairs, in a program that takes a step for each letter."""

    def __init__(self, host, cases, *options):
        self.host, self.lines = host, itertools.count()
        self.process = host.start(*rxe_run(cases, "obey_letters", options=options))
        self.qpn = self.step("c")

    def step(self, letter):
        self.process.write(letter)
        return self.process.wait_for_output(rf"^{next(self.lines)}: (.*)\n")[1]

    def fail(self, *what, **how):
        return self.host.run(*rxe("fail", self.process.pid, *what), **how)


@pytest.fixture
def victim(host, cases):
    return Victim(host, cases, "--breakable")


def test_a_failed_queue_pair_raises_an_event_and_flushes_its_work(victim):
    assert "has the queue pair 0x000009" in victim.fail("qp", 9, check=False).stderr
    assert victim.step("w") == "success"
    victim.fail("qp", victim.qpn)
    assert victim.step("e") == "local work queue catastrophic error, active"
    assert victim.step("p") == "Work Request Flushed Error"


def test_a_port_that_is_down_carries_nothing_until_it_is_up(victim):
    victim.fail("port", "down")
    assert victim.step("e") == "port error, down"
    assert victim.step("w") == "transport retry counter exceeded"
    assert victim.step("p") == "Work Request Flushed Error"
    victim.fail("port", "up")
    assert victim.step("e") == "port active, active"
    victim.step("c")
    assert victim.step("w") == "success"


def test_packet_faults_change_while_the_program_runs(host, cases):
    victim = Victim(host, cases, "--breakable", "--fault", "loss=100%")
    victim.fail("packets", "none")
    assert victim.step("w") == "success"
    victim.fail("packets", "loss=100%")
    assert victim.step("w") == "transport retry counter exceeded"


def test_another_user_is_refused(victim):
    if not has_real_users():
        pytest.skip("a second user needs root")
    refused = victim.fail("qp", victim.qpn, user=OTHER_USER, check=False)
    assert refused.returncode == 1 and "belongs to another user" in refused.stderr
    assert victim.step("w") == "success"


def test_a_program_that_is_not_breakable_is_left_alone(host, cases):
    victim = Victim(host, cases, "--check")
    assert "--breakable" in victim.fail("port", "down", check=False).stderr
    assert victim.step("w") == "success"
