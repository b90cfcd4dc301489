"""What to show of a clock's conflicts: a witness from each of a few hops, and its opponents."""

from __future__ import annotations

import numpy as np

from otel_causal.skew.bounds import EXIT, LOOSE_REPLY, REPLY
from otel_causal.skew.episodes import LEAST_WITNESSES
from otel_causal.skew.evidence import ARRIVAL, EXCHANGE, Sample
from otel_causal.skew.hops import Hops
from otel_causal.skew.incidents import sightings_of
from otel_causal.skew.survey import Event, Rivals, Witness
from otel_causal.skew.verdicts import Charge

_MOST_HOPS = 3
_LATEST_WITNESSES = 20  # from which `serve` chooses


class Witnesses:
    def __init__(self, sample: Sample, hops: Hops, names: list[str], is_live: bool) -> None:
        self._sample, self._hops, self._names, self._is_live = sample, hops, names, is_live

    def ranked(self, clock: int, charges: list[Charge]) -> list[Charge]:
        """In `serve` those that last come first. Then come those on its own hops, by size."""

        def merit(charge: Charge) -> tuple[bool, bool, float]:
            episode = charge.conflict.episode
            is_own = clock in (episode.ahead, episode.behind)
            return episode.lasts or not self._is_live, is_own, charge.conflict.lead

        return sorted(charges, key=merit, reverse=True)

    def of(self, charges: list[Charge]) -> list[Witness]:
        by_hop: dict[int, Charge] = {}
        for charge in charges:
            by_hop.setdefault(charge.conflict.episode.hop, charge)
        return [self._witness(charge) for charge in [*by_hop.values()][:_MOST_HOPS]]

    def opponents(self, charges: list[Charge]) -> list[str]:
        numbers = dict.fromkeys(other for charge in charges for other in charge.opponents)
        return [self._names[number] for number in numbers]

    def rivals(self, charges: list[Charge]) -> Rivals:
        """The two sides of the first."""
        sides = (dict.fromkeys(side) for side in charges[0].conflict.pairs.tolist())
        ahead, behind = (tuple(self._names[number] for number in side) for side in sides)
        lasts = any(charge.conflict.episode.lasts for charge in charges)
        until = None if lasts else int(sightings_of(charges, self._hops).time[-1])
        return Rivals(ahead, behind, self._witness(charges[0]).by, until)

    def _witness(self, charge: Charge) -> Witness:
        """Not the very largest, which may be a faulty span."""
        bounds, episode = self._hops.bounds, charge.conflict.episode
        places = episode.rows[-_LATEST_WITNESSES:] if self._is_live else episode.rows
        is_proof = np.median(bounds.gap[places]) < 0
        gaps = (bounds.gap if is_proof else bounds.likely_gap)[places]
        chosen = gaps.argsort()[LEAST_WITNESSES - 1]
        row = self._sample.rows[bounds.row[places[chosen]]]
        trace = np.array([row["trace_high"], row["trace_low"]], "<u8")
        return Witness(
            ahead=self._names[episode.ahead],
            behind=self._names[episode.behind],
            by=round(-gaps[chosen]),
            event=_event(bounds.kind[places[chosen]], row["kind"], is_proof),
            operation=self._sample.names.get(int(row["operation"]), b"").decode(errors="replace"),
            trace_id=trace.tobytes().hex() if trace.any() else None,
            edges=len(episode.rows),
        )


def _event(bound: int, row: int, is_proof: bool) -> Event:
    if row == EXCHANGE:
        return "exchange"
    if bound in (REPLY, LOOSE_REPLY):
        return "reply" if is_proof else "end"
    if bound == EXIT:
        return "exit"
    return "arrival" if row == ARRIVAL else "cause"
