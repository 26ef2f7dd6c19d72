"""A READ of any length needs one responder resource, if no other is outstanding."""

import pytest

from .links import ROLES, losing

DEPTHS = pytest.mark.parametrize("requester_depth", [1, 16])


@DEPTHS
@pytest.mark.parametrize("kind", ["today", "standard"])
def test_a_lone_read_of_any_length_fits_one_responder_resource(connect, kind, requester_depth):
    link = connect(kind, ours=kind)
    link.scenario(f"lone-read={requester_depth}")
    with losing(link):
        link.scenario(f"lone-read={requester_depth}")


@pytest.mark.full
@DEPTHS
@pytest.mark.parametrize(
    ("peer", "role"),
    # As a requester, the release needs more.
    [*(("kernel", role) for role in ROLES), ("released", "client")],
)
def test_a_lone_read_fits_one_resource_with_another_stack(connect, peer, role, requester_depth):
    connect(peer, role).scenario(f"lone-read={requester_depth}")
