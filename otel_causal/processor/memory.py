"""The rows of every span that is held or remembered, and what to put before the rules."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from otel_causal.processor.shelf import Shelf
from otel_causal.rules.collectives import PART, parts_of, references_among
from otel_causal.rules.judgement import Scene
from otel_causal.rules.tally import Tally
from otel_causal.spans import table
from otel_causal.spans.kernels import (
    Column,
    Records,
    distinct,
    hashed,
    is_in,
    joined,
    marked,
    places_in,
)
from otel_causal.spans.table import (
    JUDGED,
    REFERENCE,
    SPAN,
    Labels,
    Table,
    has,
    key_ranges,
    span_keys,
    trace_keys,
)

# When a trace's first span arrived; infinite if none of its spans has been judged.
_TRACE = np.dtype([("began", "f8")])
# How far up a late span's remembered ancestors are followed, to its process's root.
_MOST_ANCESTORS = 32
_MOST_LINKS = 4  # from trace to trace, that a sample keeps together
SPANS_AT_ONCE = 2**14  # so that `serve` is never long away from its senders
_MOST_WAITING = 2**17
ROW_COST = SPAN.itemsize + 8


class Rows(NamedTuple):
    spans: Records
    links: Records  # only while their spans are held
    timings: Records
    labels: Labels


class Memory:
    def __init__(self) -> None:
        self.labels = Labels()
        self.spans = Shelf(SPAN)
        self.next_serial = 0
        self.first_held = 0  # every span before this one has been judged and has left
        self._references = Shelf(REFERENCE)  # of held spans, by their owners
        self._waiting = Shelf(REFERENCE)  # of judged spans, by the causes that they wait for
        self._parts = Shelf(PART)  # of held spans, by trace
        self._rounds = Shelf(PART)
        self._timings = Shelf(table.TIMING)
        self._traces = Shelf(_TRACE)  # spares most spans a search of the other shelves

    @property
    def cost(self) -> int:
        """Less the rows of held spans, which count against the hold."""
        shelves = self.spans, self._waiting, self._rounds, self._timings, self._traces
        held = ROW_COST * (self.next_serial - self.first_held)
        return self.labels.cost + sum(shelf.cost for shelf in shelves) - held

    @property
    def held_cost(self) -> int:
        """What held spans' links, stamps and collectives take."""
        return self._references.cost + self._parts.cost

    def add(self, found: Table) -> None:
        spans, references = found.spans, found.references
        parts = parts_of(found.collectives, self.labels)
        serials = int(spans["serial"][0]), int(spans["serial"][-1]) + 1
        self.spans.add(span_keys(trace_keys(spans), spans["id"]), spans, *serials)
        self._references.add(references["owner_key"], references, *serials)
        self._parts.add(parts["trace"], parts, *serials)
        self._rounds.add(parts["round"], parts, *serials)
        self._timings.add(found.timings["serial"], found.timings, *serials)

    def rows(self, spans: Records | None = None) -> Rows:
        """Of these spans, or of all."""
        spans = joined([np.zeros(0, SPAN), *self.spans.parts]) if spans is None else spans
        timings = joined([np.zeros(0, table.TIMING), *self._timings.parts])
        return Rows(spans, self._links(), timings, self.labels)

    def _links(self) -> Records:
        references = joined([np.zeros(0, REFERENCE), *self._references.parts])
        return references.compress(references["role"] == table.LINK)

    def latest(self, count: int) -> Rows:
        """The whole traces among so many of the spans that left last."""
        since = self.first_held - count
        # Twice as many, to see which traces reach further back.
        recent = (part[part["serial"] >= since - count] for part in self.spans.parts)
        spans = joined([np.zeros(0, SPAN), *recent])
        is_outside = (spans["serial"] < since) | (spans["serial"] >= self.first_held)
        return self.rows(spans[~is_in(trace_keys(spans), trace_keys(spans[is_outside]))])

    def sample(self, traces: Column, spans: int) -> Rows:
        """Some of the traces, with about so many spans. Each goes with the first it links to."""
        links = self._links()
        links = links.take(links["owner"].argsort(kind="stable"))
        owners, causes = (key_ranges(links[field])[0] for field in ("owner_key", "trace"))
        owners, causes = owners[owners != causes], causes[owners != causes]
        leaders = key_ranges(traces)[0]
        for _ in range(_MOST_LINKS):
            places = places_in(owners, leaders)
            leaders[places >= 0] = causes[places[places >= 0]]
        return self.rows(self.all_of(traces[hashed(leaders) % self.spans.count < spans])[0])

    def take_pending(self, traces: Column, before: int) -> tuple[Records, Column]:
        """The unjudged spans of those traces that have one before this serial, and their turns.

        A huge trace would keep all else waiting, so its later spans are left for their own time.
        """
        found = self.spans.find(*key_ranges(traces), since=self.first_held)
        spans, turns = found.records, found.queries
        is_own = trace_keys(spans) == traces[turns]
        is_pending = is_own & ~has(spans, JUDGED)
        is_pending &= marked(len(traces), turns[is_pending & (spans["serial"] < before)])[turns]
        if is_pending.sum() > SPANS_AT_ONCE:
            goes_in_parts = np.bincount(turns[is_pending], minlength=len(traces)) > SPANS_AT_ONCE
            is_pending &= ~goes_in_parts[turns] | (spans["serial"] < before)
            # So that the first part, like any later one, looks for its parents among the rest.
            awaited = np.full(goes_in_parts.sum(), np.inf).view(_TRACE)
            self._traces.add(traces[goes_in_parts], awaited, self.first_held, before)
        found.write_back("traits", np.where(is_pending, spans["traits"] | JUDGED, spans["traits"]))
        return self._in_turn(spans, turns, is_pending)

    def all_of(self, traces: Column) -> tuple[Records, Column]:
        found = self.spans.find(*key_ranges(traces))
        is_own = trace_keys(found.records) == traces[found.queries]
        return self._in_turn(found.records, found.queries, is_own)

    def _in_turn(self, spans: Records, turns: Column, chosen: Column) -> tuple[Records, Column]:
        rows = chosen.nonzero()[0]
        rows = rows[((turns[rows] << 36) + spans["serial"][rows]).argsort()]
        return spans.take(rows), turns[rows]

    def began(self, traces: Column) -> tuple[Column, Column]:
        """When each trace's first judged span arrived, and whether anything is known of it."""
        found, began = self._traces.find(traces), np.full(len(traces), np.inf)
        np.minimum.at(began, found.queries, found.records["began"])
        return began, marked(len(traces), found.queries)

    def note_judged(self, traces: Column, began: Column, waiting: Records, until: int) -> None:
        """`until` is past the serials of their spans, with which these notes are forgotten."""
        serials = self.first_held, until
        self._waiting.add(span_keys(waiting["trace"], waiting["id"]), waiting, *serials)
        awaited = waiting["trace"][waiting["role"] != table.PARENT]
        times = np.append(began, np.full(len(awaited), np.inf))
        self._traces.add(np.append(traces, awaited), times.view(_TRACE), *serials)

    def scene(
        self, fresh: Records, turns: Column, traces: Column, is_known: Column, tally: Tally
    ) -> Scene:
        """`is_known` says for each trace whether it may have spans or effects besides these."""
        late = fresh.compress(is_known[turns])
        late_traces = trace_keys(late)
        own = self._own_references(fresh, traces)
        others = joined([self._take_waiting(late, late_traces), self._rounds_of(fresh, traces)])
        references = joined([own, others])
        elsewhere = references.compress(~is_in(references["trace"], traces[~is_known]))
        wanted = [
            span_keys(late_traces, late["id"]),
            span_keys(late_traces, late["parent"]),
            span_keys(elsewhere["trace"], elsewhere["id"]),
            others["owner_key"],
        ]
        spans = self._with_context(fresh, np.concatenate(wanted))
        references["owner"] = places_in(spans["serial"], references["owner"])
        is_orphan = references["owner"] < 0  # its owner was forgotten while it waited
        _count_unresolved([references.compress(is_orphan)], tally)
        return Scene(spans, turns, references.compress(~is_orphan), self.labels)

    def _own_references(self, fresh: Records, traces: Column) -> Records:
        found = self._references.find(*key_ranges(traces)).records
        if not len(found):
            return found
        return found.compress(is_in(found["owner"], fresh["serial"]))

    def _take_waiting(self, late: Records, traces: Column) -> Records:
        found = self._waiting.find(distinct(span_keys(traces, late["id"])))
        waiting, state = found.records, found.records["state"]
        is_met = is_in(waiting["trace"] + waiting["id"], traces + late["id"])
        is_met &= is_met.cumsum() <= _MOST_WAITING  # an endless trace's root; the rest go unjudged
        found.write_back("state", np.where(is_met, table.SETTLED, state))
        return waiting.compress(is_met & (state != table.SETTLED))

    def _rounds_of(self, fresh: Records, traces: Column) -> Records:
        own = self._parts.find(traces).records
        if not len(own):
            return np.zeros(0, REFERENCE)
        found = self._rounds.find(distinct(own["round"]))
        references = references_among(
            found.records, is_in(found.records["serial"], fresh["serial"])
        )
        found.write_back("follows", found.records["follows"])
        return references

    def _with_context(self, spans: Records, keys: Column) -> Records:
        """These spans, those that the keys name, and their ancestors."""
        for _ in range(_MOST_ANCESTORS):
            found = self.spans.find(distinct(keys)).records
            if not len(found) or not len(
                found := found.compress(~is_in(found["serial"], spans["serial"]))
            ):
                break
            spans, keys = joined([spans, found]), span_keys(trace_keys(found), found["parent"])
        return spans

    def let_go(self, first_held: int) -> None:
        self.first_held = first_held
        self._references.forget(first_held)
        self._parts.forget(first_held)

    def forget(self, until: int, tally: Tally) -> None:
        """Forget spans before this serial, and count their edges whose cause never came."""
        for shelf in (self.spans, self._rounds, self._timings, self._traces):
            shelf.forget(until)
        self.labels.forget(self.spans.oldest[0] if self.spans.oldest else until)
        _count_unresolved(self._waiting.forget(until), tally)

    def count_unresolved(self, tally: Tally) -> None:
        _count_unresolved(self._waiting.parts, tally)

    def unjudge(self) -> None:
        self._waiting, self._traces = Shelf(REFERENCE), Shelf(_TRACE)
        for spans in self.spans.parts:
            spans["traits"] &= ~np.uint16(JUDGED)
        for parts in self._rounds.parts:
            parts["follows"] = -1

    def keep_only(self, traces: Column) -> None:
        self.spans.keep(lambda spans: is_in(trace_keys(spans), traces))
        self._rounds.keep(lambda parts: is_in(parts["trace"], traces))


def _count_unresolved(waiting: list[Records], tally: Tally) -> None:
    for part in waiting:
        open_ = part.compress(part["state"] == table.NEW)
        low, high = key_ranges(open_["trace"])
        tally.unresolved += len(open_)
        tally.unresolved_links += int(
            ((open_["owner_key"] < low) | (open_["owner_key"] > high)).sum()
        )
