"""What is measured, what it is compared with, and what counts as good enough."""

from . import applications, kernel, paths, scale, verbs
from .row import PROBES, UNITS, Figure, Row

__all__ = ["PROBES", "ROWS", "UNITS", "Figure", "Row"]

ROWS = [*applications.rows(), *verbs.rows(), *paths.rows(), *scale.rows(), *kernel.rows()]
