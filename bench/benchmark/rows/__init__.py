"""What is measured, what it is compared with, and what counts as good enough."""

from . import applications, kernel, local, paths, rsockets, scale, verbs
from .row import PROBES, UNITS, Figure, Row

__all__ = ["PROBES", "ROWS", "UNITS", "Figure", "Row"]

KINDS = (applications, verbs, paths, local, rsockets, scale, kernel)
ROWS = [row for kind in KINDS for row in kind.rows()]
