"""Test hosts in network namespaces, and the programs that run on them.

with Lab() as lab:
    a, b = lab.pair()
    server = a.start(*rxe_run("ibv_rc_pingpong", "-g", 1, netdev="eth0"))
    a.wait_for_port(18515)
    b.run(*rxe_run("ibv_rc_pingpong", "-g", 1, a.ipv4, netdev="eth0"))
    server.wait()
"""

from .files import ROOT, binary, cache_directory, compile_c, example, stage
from .guest import Guest, GuestOptions, boot
from .host import OTHER_USER, ROOT_USER, USER, Host, become_root, has_real_users
from .kernel import LINUX_6_1, LINUX_6_12, Kernel
from .lab import Lab
from .machine import Machine
from .process import Argument, Failure, Process, wait_until
from .product import counters, rxe, rxe_run, start_daemon, status, wait_for_listener
from .wire import Bottleneck, Network, Wire

__all__ = [
    "LINUX_6_1",
    "LINUX_6_12",
    "OTHER_USER",
    "ROOT",
    "ROOT_USER",
    "USER",
    "Argument",
    "Bottleneck",
    "Failure",
    "Guest",
    "GuestOptions",
    "Host",
    "Kernel",
    "Lab",
    "Machine",
    "Network",
    "Process",
    "Wire",
    "become_root",
    "binary",
    "boot",
    "cache_directory",
    "compile_c",
    "counters",
    "example",
    "has_real_users",
    "rxe",
    "rxe_run",
    "stage",
    "start_daemon",
    "status",
    "wait_for_listener",
    "wait_until",
]
