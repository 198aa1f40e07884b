"""Bar charts as one SVG. It has its own background, so it reads on a light page or a dark one."""

import statistics
from collections.abc import Iterator
from html import escape

from benchmarks.report import number
from benchmarks.routes import OUR_NAME

Panel = dict[str, list[float]]

_WIDTH, _COLUMNS, _LABEL, _LONGEST, _ROW, _HEAD = 450, 2, 160, 222, 26, 62
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 14px; font-weight: 600 } .note { font-size: 12px; fill: #59636e }
.page { fill: #fff; stroke: #d1d9e0 } .ours { fill: #218bff } .rival { fill: #afb8c1 }
.spread { stroke: #1f2328; fill: none }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .page { fill: #0d1117; stroke: #3d444d }
  .ours { fill: #1f6feb } .rival { fill: #59636e } .spread { stroke: #f0f6fc }
}
"""


def draw(panels: dict[tuple[str, str], Panel]) -> str:
    """Each panel, by its title and its note, has the samples of each gateway."""
    parts, top, listed = [], 0, list(panels.items())
    for first in range(0, len(listed), _COLUMNS):
        row = listed[first : first + _COLUMNS]
        for column, (titles, panel) in enumerate(row):
            place = f'<g transform="translate({column * _WIDTH} {top})">'
            parts += [place, *_draw_panel(*titles, panel), "</g>"]
        top += _HEAD + _ROW * max(len(panel) for _, panel in row)
    width, height = _COLUMNS * _WIDTH, top + 40
    legend = "Bars are medians, and lines span the rounds."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}">',
        f"<title>{OUR_NAME} beside other MCP gateways</title><style>{_STYLE}</style>",
        f'<rect class="page" x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="6"/>',
        *parts,
        f'<text class="note" x="16" y="{height - 14}">{legend}</text></svg>',
    ]
    return "\n".join(lines) + "\n"


def _draw_panel(title: str, note: str, panel: Panel) -> Iterator[str]:
    yield f'<text class="title" x="16" y="30">{escape(title)}</text>'
    yield f'<text class="note" x="16" y="48">{escape(note)}</text>'
    scale = _LONGEST / max(map(max, panel.values()))
    for row, (name, samples) in enumerate(panel.items()):
        y, median = _HEAD + row * _ROW, statistics.median(samples)
        least, most = (_LABEL + scale * value for value in (min(samples), max(samples)))
        kind, length = "ours" if name.startswith(OUR_NAME) else "rival", scale * median
        yield f'<text x="{_LABEL - 8}" y="{y + 13}" text-anchor="end">{escape(name)}</text>'
        yield f'<rect class="{kind}" x="{_LABEL}" y="{y}" width="{length:.1f}" height="18"/>'
        yield f'<path class="spread" d="M{least:.1f} {y + 6}v6m0 -3H{most:.1f}m0 -3v6"/>'
        yield f'<text x="{most + 6:.1f}" y="{y + 13}">{number(median)}</text>'
