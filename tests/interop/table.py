"""The table of results."""

from collections import defaultdict
from collections.abc import Iterable

# The worst outcome among a cell's tests stands for the cell.
OUTCOMES = {"failed": "**FAIL**", "skipped": "skipped", "passed": "pass"}


def render(results: Iterable[tuple[str, str, str]]) -> str:
    """A Markdown table of (row, column, outcome) results."""
    rows: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row, column, outcome in results:
        rows[row][column].add(outcome)
    columns = sorted({column for cells in rows.values() for column in cells})

    def text(outcomes: set[str]) -> str:
        return next((text for outcome, text in OUTCOMES.items() if outcome in outcomes), "-")

    lines = [["", *columns]]
    lines += [[row, *(text(cells[column]) for column in columns)] for row, cells in rows.items()]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
