"""The experiment's results as SVG: the violation rate above the margin, for each kind of run."""

import math
from typing import NamedTuple

from tests.bench.experiment_tables import delay_title, grouped

_COLOURS = {"ZeroMQ": "#0072b2", "Kafka": "#d55e00", "Aeron": "#009e73"}
_WIDTH, _HEIGHT, _LEFT, _TOP, _GAP = 250, 160, 70, 65, 45
_DASHED = 'stroke-dasharray="4 4"'


class Panel(NamedTuple):
    left: int
    top: int
    x_ticks: range
    y_ticks: range

    def x(self, value):
        return round(self.left + value / self.x_ticks[-1] * _WIDTH, 1)

    def y(self, value):
        low, high = self.y_ticks[0], self.y_ticks[-1]
        return round(self.top + (high - value) / (high - low) * _HEIGHT, 1)


def svg(results):
    by_delay = grouped(results["steady"], "delay_ms")
    columns = {delay_title(delay_ms): rows for delay_ms, rows in by_delay.items()}
    windows = [row for run in results["drifting"] for row in run["windows"]]
    columns[f"Drifting, with {max(by_delay)} ms added"] = windows
    widest = max(abs(row["margin_ms"]) for rows in columns.values() for row in rows)
    step = math.ceil(widest / 3)
    margin_ticks = range(-3 * step, 3 * step + 1, step)
    parts = [*_legend(), _axis_title("Violations, %", 0), _axis_title("Margin, ms", 1)]
    for index, (title, rows) in enumerate(columns.items()):
        parts += _column(_LEFT + index * (_WIDTH + _GAP), title, rows, margin_ticks)
    size = f"{_LEFT + len(columns) * (_WIDTH + _GAP) - 20} {_TOP + 2 * (_HEIGHT + _GAP) + 5}"
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size}" font-family="sans-serif"'
        ' font-size="12">\n<rect width="100%" height="100%" fill="white"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _column(left, title, rows, margin_ticks):
    skews = range(math.ceil(max(row["skew_ms"] for row in rows)) + 1)
    rates = Panel(left, _TOP, skews, range(0, 101, 25))
    margins = Panel(left, _TOP + _HEIGHT + _GAP, skews, margin_ticks)
    yield _text(left + _WIDTH / 2, _TOP - 14, title)
    yield _text(left + _WIDTH / 2, margins.top + _HEIGHT + 36, "Inference ahead by, ms")
    yield from (*_axes(rates), *_axes(margins))
    for transport, found in grouped(rows, "transport").items():
        colour = _COLOURS[transport]
        repaired = [(rates.x(r["skew_ms"]), rates.y(100 * r["repaired_rate"])) for r in found]
        yield _line(repaired, colour, _DASHED)
        yield from _series(rates, [(r["skew_ms"], 100 * r["rate"]) for r in found], colour)
        yield from _series(margins, [(r["skew_ms"], r["margin_ms"]) for r in found], colour)


def _axes(panel):
    for tick in panel.y_ticks:
        y = panel.y(tick)
        yield _line([(panel.left, y), (panel.left + _WIDTH, y)], "#e6e6e6" if tick else "#999")
        yield _text(panel.left - 8, y + 4, tick, "end")
    for tick in panel.x_ticks:
        yield _text(panel.x(tick), panel.top + _HEIGHT + 18, tick)


def _series(panel, values, colour):
    points = [(panel.x(x), panel.y(y)) for x, y in values]
    yield _line(points, colour)
    yield from (f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points)


def _legend():
    entries = [(name, colour, "") for name, colour in _COLOURS.items()]
    for index, (name, *style) in enumerate([*entries, ("after repair", "#555", _DASHED)]):
        x = _LEFT + 110 * index
        yield _line([(x, 18), (x + 22, 18)], *style)
        yield _text(x + 28, 22, name, "start")


def _axis_title(words, row):
    y = _TOP + row * (_HEIGHT + _GAP) + _HEIGHT / 2
    return f'<g transform="translate(26 {y}) rotate(-90)">{_text(0, 0, words)}</g>'


def _line(points, colour, style=""):
    path = " ".join(f"{x},{y}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5" {style}/>'


def _text(x, y, words, anchor="middle"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{words}</text>'
