"""For `stragglers`: where in the topology to look, what moved there, and what it costs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from otel_causal.basics import SECOND, InputError
from otel_causal.report.words import listed
from otel_causal.stragglers.counters import DEFAULT_COUNTERS, read_counters
from otel_causal.stragglers.diagnosis import Diagnosis
from otel_causal.stragglers.locate import Element, Topology


@dataclass
class Attribution:
    places: list[dict[str, Any]] = field(default_factory=list)
    sentences: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)


@dataclass
class Counters:
    url: str | None
    metrics: dict[str, str]
    labels: dict[str, str]  # Prometheus's name for a topology column, where it differs


def counters_from(url: str | None, metrics: Iterable[str], labels: Iterable[str]) -> Counters:
    return Counters(
        url,
        _pairs("--counter", metrics) or dict(DEFAULT_COUNTERS),
        _pairs("--counter-label", labels),
    )


def _pairs(flag: str, items: Iterable[str]) -> dict[str, str]:
    pairs = [item.partition("=") for item in items]
    if not all(name and value for name, _, value in pairs):
        raise InputError(f"{flag}: expected two names with = between them")
    return {name: value for name, _, value in pairs}


def attribute(found: Diagnosis, rows: list[dict[str, str]], counters: Counters) -> Attribution:
    topology, result = Topology(rows, found), Attribution()
    if topology.unplaced:
        ranks = listed([str(rank) for rank in topology.unplaced], 10)
        result.caveats.append(f"The topology has no row for ranks {ranks}.")
    shared = {}
    if slow := {rank.rank for rank in found.named("slow") + found.named("absent")}:
        shared["ranks"] = topology.shared_by_ranks(slow)
    if groups := {*found.stalled_groups, *(group.name for group in found.slow_groups)}:
        shared["groups"] = topology.shared_by_groups(groups)
    for what, element in shared.items():
        if element is None:
            result.sentences.append(f"No one element of the topology accounts for the slow {what}.")
            continue
        result.sentences.append(f"The smallest element that the slow {what} share is {element}.")
        moved = _read(element, found, counters, result) if counters.url else []
        result.places.append(
            {"of": what, "kind": element.kind, "labels": dict(element.labels), "counters": moved}
        )
    return result


def _read(
    element: Element, found: Diagnosis, counters: Counters, result: Attribution
) -> list[dict[str, Any]]:
    labels = {counters.labels.get(column, column): value for column, value in element.labels}
    try:
        read = read_counters(counters.url or "", counters.metrics, labels, *found.period)
    except InputError as error:
        result.caveats.append(f"No counters for {element}: {error}")
        return []
    if moved := [
        f"{c.title} by {c.during:,.0f}" + ("" if c.before is None else f", up from {c.before:,.0f}")
        for c in read
        if c.moved
    ]:
        told = (
            f"In the same period these moved there: {'; '.join(moved)}. That is correlation only."
        )
    elif any(counter.during is not None for counter in read):
        told = "None of the counters moved there."
    else:
        told = "Prometheus has none of the counters for it; see --counter and --counter-label."
    result.sentences.append(told)
    return [counter._asdict() for counter in read]


def waste(found: Diagnosis, price: float) -> tuple[dict[str, float], str]:
    """The GPU time that the fixes would save, and that which a hang took."""
    lost, hung = found.lost or 0, found.hang.lasted if found.hang else 0
    gpus = len(found.ranks.keys() | found.unseen)
    hours, hourly = gpus * (lost * found.duration + hung) / (3600 * SECOND), gpus * lost * price
    told = f"The time lost is {hours:,.3g} GPU-hours, which cost {hours * price:,.2f}"
    told += f"; at this rate, {hourly:,.2f} an hour." if hourly else "."
    return {"gpu_hours": hours, "cost": hours * price, "cost_per_hour": hourly}, told
