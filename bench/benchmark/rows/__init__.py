"""What is measured, what it is compared with, and what counts as good enough."""

from . import applications, kernel, local, paths, scale, verbs
from .row import PROBES, UNITS, Figure, Row

__all__ = ["PROBES", "ROWS", "UNITS", "Figure", "Row"]

ROWS = [row for kind in (applications, verbs, paths, local, scale, kernel) for row in kind.rows()]
