"""Starting `rxe lab`, on a test host so that even a faulty one has no route out."""

from collections.abc import Mapping
from pathlib import Path

from .files import binary
from .host import ROOT_USER, USER, Host, has_real_users
from .process import Argument, LocalProcess

# A shell function that waits until a program on host $1 listens through the connection manager.
AWAIT_LISTENER = """
    await_listener() {
        until rxe on "$1" rxe status --json | grep -q '"listeners":\\[{'; do sleep .05; done
    }
"""
RPING = f"""{AWAIT_LISTENER}
    rxe on 1 rping -s -C 5 & await_listener 1
    rxe on 2 rping -c -a host1 -C 5 -V -v; wait $!
"""
# The options of the manual's recipe, which rule out TCP and shared memory.
OPEN_MPI_OPTIONS = (
    "--bind-to none --mca mpi_yield_when_idle 1 --mca btl self --mca pml ucx"
    " --mca pml_ucx_tls any --mca pml_ucx_devices any -x UCX_TLS=rc_verbs,ud_verbs,self"
)


def lab_user() -> int:
    """Without real users the unprivileged one has ID 0, which Linux will not let it map."""
    return USER if has_real_users() else ROOT_USER


def start_lab(
    host: Host,
    script: str,
    *options: Argument,
    rxe: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> LocalProcess:
    """Run a shell script in a lab, stopping at its first failure."""
    command = (rxe or binary("rxe"), "lab", *options, "--", "sh", "-ec", script)
    return host.start(*command, env=env, user=lab_user())
