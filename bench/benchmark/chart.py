"""Draws each row's distance from its target, as SVG."""

from collections.abc import Iterator, Sequence
from html import escape

from .report import Outcome

LABEL_WIDTH, TARGET_WIDTH, ROW_HEIGHT, TOP = 330, 200, 20, 56
LONGEST = 2.0
"""Bars are cut off at this multiple of the target."""
COLOURS = {"target met": "#2e8b57", "short of target": "#e0a030"}
BAD_COLOUR = "#c8402f"


def _x(outcome: Outcome, value: float) -> float:
    """Further right is always better."""
    target = outcome.row.target
    merit = target / max(value, 1e-9) if outcome.row.lower_is_better else value / target
    return round(LABEL_WIDTH + TARGET_WIDTH * min(merit, LONGEST), 1)


def _row(outcome: Outcome, y: int) -> Iterator[str]:
    title = escape(outcome.row.title)
    yield f'<text x="{LABEL_WIDTH - 8}" y="{y + 4}" text-anchor="end">{title}</text>'
    end = float(LABEL_WIDTH)
    if outcome.value is not None:
        colour = COLOURS.get(outcome.verdict, BAD_COLOUR)
        bar = f"M{LABEL_WIDTH} {y}H{_x(outcome, outcome.value)}"
        yield f'<path d="{bar}" stroke="{colour}" stroke-width="13"/>'
        start, end = sorted(_x(outcome, extreme(outcome.values)) for extreme in (min, max))
        yield f'<path d="M{start} {y}H{end}" stroke="#222"/>'
    if outcome.row.floor is not None:
        yield f'<path d="M{_x(outcome, outcome.row.floor)} {y - 8}v16" stroke="#222"/>'
    label = "failed" if outcome.verdict == "FAILED" else outcome.show(outcome.value)
    yield f'<text x="{max(end, LABEL_WIDTH + TARGET_WIDTH) + 6}" y="{y + 4}">{label}</text>'


def chart(outcomes: Sequence[Outcome], caption: str) -> str:
    width = int(LABEL_WIDTH + TARGET_WIDTH * LONGEST) + 90
    height = TOP + ROW_HEIGHT * len(outcomes)
    legend = "Bar: median. Thin line: range. Tick: floor. Dashes: target. Longer is better."
    target = f"M{LABEL_WIDTH + TARGET_WIDTH} {TOP - 12}V{height - 8}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="18" font-weight="bold">{escape(caption)}</text>',
        f'<text x="10" y="34" fill="#555">{legend}</text>',
        *(part for n, each in enumerate(outcomes) for part in _row(each, TOP + ROW_HEIGHT * n)),
        f'<path d="{target}" stroke="#222" stroke-dasharray="3"/>',
        "</svg>\n",
    ]
    return "\n".join(parts)
