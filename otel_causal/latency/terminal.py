"""The result for a terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile

from otel_causal.basics import printable
from otel_causal.latency import words
from otel_causal.latency.analysis import Latency
from otel_causal.latency.table import Row
from otel_causal.report.words import counted

_MOST_ROWS, _MOST_APART, _MOST_KINDS, _WIDEST_NAME = 20, 5, 5, 72
_APART = "Work that nobody waited for, or outside its request:"


def shown(found: Latency) -> list[Row]:
    return [*_on_the_path(found), *words.apart(found)[:_MOST_APART]]


def _on_the_path(found: Latency) -> list[Row]:
    return [
        *found.rows[:_MOST_ROWS],
        *found.first_tokens[:_MOST_ROWS],
        *filter(None, [found.whole]),
    ]


def lines(found: Latency) -> Iterator[str]:
    yield words.summary(found)
    if not found.whole:
        return
    for kind in found.kinds[:_MOST_KINDS]:
        yield from ("", words.heading(found, kind))
        yield from (f"  {answer}" for answer in words.answers(kind))
    yield from _more(found.more_kinds + len(found.kinds[_MOST_KINDS:]), "smaller kind")
    yield ""
    yield from _table(found)


def _table(found: Latency) -> Iterator[str]:
    rows = shown(found)
    names = shortened([printable(words.name_of(row.place)) for row in rows])
    width = max(map(len, names))
    yield f"{'':{width + 14}}  {'On corrected clocks':>21}  {'As reported':>21}"
    yield f"{'':{width}}  share  count" + f"  {'median':>10} {'p99':>10}" * 2
    for number, (name, row) in enumerate(zip(names, rows, strict=True)):
        if number == len(found.rows[:_MOST_ROWS]):
            yield from _more(found.more_rows + len(found.rows[_MOST_ROWS:]), "smaller row")
        if number == len(_on_the_path(found)):
            yield from ("", _APART)
        share = f"{found.share(row):.0%}" * (number < len(found.rows[:_MOST_ROWS]))
        figures = (
            f"{told(row.median):>10} {told(row.p99):>10}"
            for told in (words.corrected, words.reported)
        )
        cells = f"{name:{width}}", f"{share:>5}", f"{row.spans:5,}", *figures, words.doubt(row)
        yield "  ".join(cells).rstrip()


def _more(count: int, noun: str) -> list[str]:
    return [f"... and {counted(count, noun)}; --format json lists more."] * bool(count)


def shortened(names: list[str]) -> list[str]:
    """Long names lose their middles. Those that then look alike begin where they differ."""
    short = [_with_both_ends(name) for name in names]
    for label in (label for label, count in Counter(short).items() if count > 1):
        alike = [place for place, other in enumerate(short) if other == label]
        letters = zip(*(names[place] for place in alike), strict=False)
        common = len([*takewhile(lambda column: len(set(column)) == 1, letters)])
        for place in (place for place in alike if len(names[place]) > _WIDEST_NAME):
            short[place] = _with_both_ends("…" + names[place][max(common - _WIDEST_NAME // 4, 0) :])
    return short


def _with_both_ends(name: str) -> str:
    tail = _WIDEST_NAME // 3
    return name if len(name) <= _WIDEST_NAME else f"{name[: 2 * tail - 1]}…{name[-tail:]}"
