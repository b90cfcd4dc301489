"""The result in words."""

from __future__ import annotations

from collections.abc import Iterator

from otel_causal.latency.analysis import Latency
from otel_causal.latency.kinds import Kind, Part
from otel_causal.latency.table import Figure, Place, Row
from otel_causal.report.words import counted, duration, listed

_PARTS_TOLD, _LEAST_TOLD, _NEARLY_ALL = 3, 0.05, 0.9
_LEAST_APART = 0.001  # of the requests' time; below it, rounding is the likely cause
_LEFT_OUT = (
    "{} with no start, or with no end after it",
    "{} below a missing parent",
    "{} whose parents form a cycle",
    "{} of requests that --ignore names",
)
_DISTORTED = "A figure marked ! is distorted, since the clocks at its two ends disagree."
_DOUBT = (
    "A figure marked ? rests on two clocks that the traffic does not tie closely enough. A quick"
    " call between the two machines, now and then, would settle it."
)


def name_of(place: Place | None) -> str:
    if place is None:
        return "All smaller rows"
    if place.kind == "whole":
        return "Whole request"
    if place.kind == "first-token":
        return f"First token, at {place.service}"
    if place.source is not None:
        return f"{place.source} -> {place.service} ({place.kind}: {place.operation})"
    return entry_of(place) + f" ({place.phase})" * bool(place.phase)


def entry_of(place: Place) -> str:
    return f"{place.service}: {place.operation}"


def summary(found: Latency) -> str:
    if not found.whole or not found.total:
        return "Cannot tell: no request has a start and a later end."
    whole, most = found.whole, found.rows[0]
    place = f"the {'stage' if most.place.source is None else 'hop'} {name_of(most.place)}"
    if most.median.high is None or (most.median.is_uncertain and not most.median.low):
        return (
            f"Cannot tell where the time goes: {place} seems to take"
            f" {duration(most.median.reported)}, but nothing shows that the clocks around it agree."
        )
    if backwards := next(filter(_still_runs_backwards, found.rows), None):
        return (
            f"Cannot tell where the time goes: the hop {name_of(backwards.place)} runs backwards,"
            " and nothing shows how long it really takes."
        )
    some = f", which {most.requests:,} of them meet" * (
        most.requests < _NEARLY_ALL * whole.requests
    )
    doubt = (
        f", though the clocks allow its median to be {_range(most.median)}"
        * most.median.is_uncertain
    )
    return (
        f"Over {counted(whole.requests, 'request')}, the most time, {found.share(most):.0%}, goes"
        f" to {place}{some}{doubt}."
    )


def _still_runs_backwards(row: Row) -> bool:
    return row.median.is_distorted and not row.median.corrected and row.median.high is None


def corrected(figure: Figure) -> str:
    return duration(figure.corrected) + "?" * figure.is_uncertain


def reported(figure: Figure) -> str:
    return duration(figure.reported) + "!" * figure.is_distorted


def _range(figure: Figure) -> str:
    if figure.high is None:
        return f"{duration(figure.low)} or more" if figure.low else "has no bounds"
    return f"from {duration(figure.low)} to {duration(figure.high)}"


def doubt(row: Row) -> str:
    doubted = (("median", row.median), ("p99", row.p99))
    return next((f"{name} {_range(one)}" for name, one in doubted if one.is_uncertain), "")


def apart(found: Latency) -> list[Row]:
    """Those that are worth showing."""
    return [row for row in found.apart if found.share(row) >= _LEAST_APART]


def heading(found: Latency, kind: Kind) -> str:
    whole, share = kind.whole, found.share(kind.whole)
    return f"{entry_of(whole.place)}, {counted(whole.requests, 'request')}, {share:.0%} of the time"


def answers(kind: Kind) -> Iterator[str]:
    """Where a typical one's time goes, and what is different in the slowest."""
    typical = {part: part.typical for part in kind.parts}
    yield f"A typical one takes {duration(sum(typical.values()))}{_shares(typical, '')}."
    more = {part: part.slowest - part.typical for part in kind.parts}
    if sum(more.values()) > _LEAST_TOLD * sum(typical.values()):
        who = "slowest one takes" if kind.slowest == 1 else "slowest 1% take"
        yield f"The {who} {duration(sum(more.values()))} more{_shares(more, ' of that')}."


def _shares(times: dict[Part, float], of_what: str) -> str:
    total = sum(ns for ns in times.values() if ns > 0)
    named = sorted((part for part in times if part.place), key=lambda part: -times[part])
    large = [part for part in named[:_PARTS_TOLD] if times[part] > _LEAST_TOLD * total]
    told = [
        f"{times[part] / total:.0%}{of_what * (not n)} in {name_of(part.place)}"
        for n, part in enumerate(large)
    ]
    return f": {listed(told)}" if told else ""


def notes(found: Latency, shown: list[Row]) -> Iterator[str]:
    counts = zip(_LEFT_OUT, found.left_out, strict=True)
    if lost := [why.format(counted(count, "span")) for why, count in counts if count]:
        yield f"Left out: {'; '.join(lost)}."
    if found.rootless:
        yield (
            f"A parent is missing above {counted(found.rootless, 'request')}, so each may be only"
            " a part of one."
        )
    if any(row.median.is_distorted or row.p99.is_distorted for row in shown):
        yield _DISTORTED
    if any(map(doubt, shown)):
        yield _DOUBT
    if any(row.median.is_uncertain and found.share(row) > 0.5 for row in found.rows):
        yield "The shares are no surer than those figures."
