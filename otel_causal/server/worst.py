"""The worst traces lately, drawn for the page while their spans are still here."""

from __future__ import annotations

from collections.abc import Callable

from cachetools import TTLCache

from otel_causal.repairs.repairer import Repairer
from otel_causal.report.limiter import Limiter
from otel_causal.report.witnesses import FOR_A_HOP, MOST, Hop, Witness, witness, worst_of_each_hop
from otel_causal.report.words import severity
from otel_causal.rules.judgement import Judgement
from otel_causal.rules.tally import hop_of
from otel_causal.spans.model import Violation

_SPANS_AT_ONCE = 5000  # in all the traces that are drawn in one turn of the loop


class WorstTraces:
    def __init__(self, seconds: float, now: Callable[[], float]) -> None:
        self._kept: TTLCache[tuple[Hop, int], Witness] = TTLCache(MOST, seconds, now)
        self._drawing = Limiter(60, 5, now)

    @property
    def witnesses(self) -> list[Witness]:
        """Every hop's worst before any hop's second worst."""
        worst_first = sorted(self._kept.values(), key=lambda one: one.severity, reverse=True)
        hops = [one.hop for one in worst_first]
        places = [hops[:at].count(hop) for at, hop in enumerate(hops)]
        return [worst_first[at] for at in sorted(range(len(hops)), key=places.__getitem__)]

    def forget(self, clock: str) -> None:
        for place in [place for place in self._kept if clock in place[0]]:
            self._kept.pop(place, None)

    def note(self, judgement: Judgement, repairer: Repairer) -> None:
        turns = {one: turn for turn, found in judgement.violations.items() for one in found}
        room = _SPANS_AT_ONCE
        for violation in worst_of_each_hop(turns):
            place, turn = self._place_for(violation), turns[violation]
            if (
                place
                and self._drawing.allows((place, violation.effect.trace))
                and (size := (judgement.turn == turn).sum()) <= room
            ):
                room -= size
                # There is none if neither end of the violation is leaving now.
                for trace in judgement.traces([turn]):
                    self._kept[place] = witness(violation, trace, repairer)

    def _place_for(self, violation: Violation) -> tuple[Hop, int] | None:
        """A free one among its hop's, or that of a lesser violation."""
        places = [(hop_of(violation), number) for number in range(FOR_A_HOP)]
        kept = {place: one for place in places if (one := self._kept.get(place))}
        if any(one.trace_id == violation.effect.trace_id.hex() for one in kept.values()):
            return None
        least = min(places, key=lambda p: kept[p].severity if p in kept else (False, -1))
        return least if least not in kept or kept[least].severity < severity(violation) else None
