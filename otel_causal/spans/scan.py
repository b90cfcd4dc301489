"""Spans' bytes to the span table. This runs for every span, so it works on whole columns.

Requests are joined into one buffer, and each field is read for all spans in a few numpy calls.
Fields may stand in any order, as the Collector writes them in reverse. But each must be there only
once, and none unknown. A span that is otherwise is noted as *odd*. The stock parser rewrites it
for a second scan, though what is forwarded is still the original.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from otel_causal import attributes as names
from otel_causal.basics import MS
from otel_causal.settings import Quirks
from otel_causal.spans import table, traits
from otel_causal.spans.attribute_columns import AttributeColumns
from otel_causal.spans.kernels import Column, Records, factorize, hashed, joined, run_starts
from otel_causal.spans.layout import Layout
from otel_causal.spans.model import CONSUMER, SERVER, YEAR_2000, Origin
from otel_causal.spans.origin import Origins
from otel_causal.spans.schema import WholeSpan
from otel_causal.spans.span_columns import SpanColumns
from otel_causal.spans.stamp_columns import in_trace_state, read_hlcs, read_stamps
from otel_causal.spans.table import LATEST, REFERENCE, SPAN, Labels, Table
from otel_causal.spans.values import LONGEST_NAME
from otel_causal.spans.wire import PADDING, Buffer, Places, Slices

BYTES_AT_ONCE = 2**23  # bounds the scanner's own memory
_NAME_COST, _ORIGIN_COST = 300, 800  # of a label, beyond its text
_NAMES_A_CLOCK = names.CLOCK, names.HOST, names.ALIAS
_KNOWS_IF_REMOTE, _REMOTE = 1, 2  # in the second byte of the flags


class Scanner:
    """With `raw_times`, spans that an earlier repair moved are read as their clocks had them."""

    def __init__(self, quirks: Quirks, labels: Labels, raw_times: bool = False) -> None:
        self.quirks, self.labels, self.raw_times = quirks, labels, raw_times
        self.most_steps = sys.maxsize  # see Buffer
        self.origins = Origins(quirks, labels)

    def scan(self, requests: list[Layout], first_serial: int) -> Iterator[Table]:
        buffer = Buffer(
            b"".join([*(request.data for request in requests), PADDING]), self.most_steps
        )
        spans = _spans_in(buffer, requests)
        resources, resource_of = _resources_in(requests)
        cuts = run_starts(spans.start // BYTES_AT_ONCE).tolist()
        for first, until in pairwise([*cuts, len(spans.row)]):
            some = Slices(
                spans.row[: until - first], spans.start[first:until], spans.end[first:until]
            )
            piece = _Piece(buffer, some, resources, resource_of[first:until], first_serial + first)
            found = _Scan(self, piece).table()
            yield _Scan(self, _in_usual_form(piece)).table() if buffer.odd else found


class _Piece(NamedTuple):
    buffer: Buffer
    spans: Slices
    resources: list[bytes]
    resource_of: Column
    first_serial: int


def _spans_in(buffer: Buffer, requests: list[Layout]) -> Slices:
    starts = np.frombuffer(b"".join([request.starts for request in requests]), np.int64)
    offsets = np.array([0, *(len(request.data) for request in requests[:-1])]).cumsum()
    starts = starts + offsets.repeat([len(request.starts) for request in requests])
    after_tags = buffer.varints(starts)[1]
    return buffer.contents(Places(np.arange(len(starts)), after_tags - 1))


def _resources_in(requests: list[Layout]) -> tuple[list[bytes], Column]:
    """The different ones, and which of them each span has."""
    numbers: dict[bytes, int] = {}
    resource_of_run = [
        numbers.setdefault(resource, len(numbers))
        for request in requests
        for resource, _ in request.envelopes
    ]
    counts = [
        until - first
        for request in requests
        for first, until in pairwise([*request.firsts, len(request.starts)])
    ]
    return list(numbers), np.array(resource_of_run, np.int64).repeat(counts)


def _in_usual_form(piece: _Piece) -> _Piece:
    """With odd spans as the stock parser writes them: each field once, and none unknown."""
    records, odd = piece.buffer.texts(piece.spans), piece.buffer.odd
    while odd:
        span = WholeSpan.FromString(records[row := odd.pop()])
        span.DiscardUnknownFields()
        records[row] = span.SerializeToString()
    bounds = np.array([0, *map(len, records)]).cumsum()
    spans = Slices(piece.spans.row, bounds[:-1], bounds[1:])
    return piece._replace(buffer=Buffer(b"".join([*records, PADDING])), spans=spans)


class _Scan:
    def __init__(self, scanner: Scanner, piece: _Piece) -> None:
        self._scanner, self._piece, self._buffer = scanner, piece, piece.buffer
        self._count = len(piece.resource_of)
        self._fields = SpanColumns(piece.buffer, piece.spans)
        self._attributes = AttributeColumns(piece.buffer, self._fields.attributes(), traits.KEYS)
        self._spans = np.zeros(self._count, SPAN)

    def table(self) -> Table:
        spans, fields = self._spans, self._fields
        spans["serial"] = np.arange(self._count) + self._piece.first_serial
        spans["trace_high"], spans["trace_low"], spans["id"], spans["parent"] = fields.ids()
        spans["kind"] = fields.kinds()
        spans["hlc"] = read_hlcs(self._buffer, self._attributes, self._count)
        self._read_times()
        origins, origin_of_row = self._read_origins()
        self._read_names(np.array([origin.device for origin in origins])[origin_of_row])
        statuses = fields.statuses()
        self._set(table.BACKDATED, traits.backdated(self._attributes, self._count))
        self._set(table.UNANSWERED, traits.unanswered(self._attributes, spans["kind"], statuses))
        self._set(table.REPLIED, traits.replied(self._attributes, self._count))
        stamps, bad_stamps = self._read_stamps()
        counts: Counter[Origin] = Counter()
        for origin, count in zip(origins, np.bincount(origin_of_row).tolist(), strict=True):
            counts[origin] += count
        leads = self._leads(stamps, origins, origin_of_row)
        references = self._owned(joined([self._read_links(), stamps]))
        collectives, timings = self._collectives(statuses), traits.timings(self._attributes, spans)
        reports = self._reports()
        return Table(spans, references, collectives, reports, timings, counts, bad_stamps, leads)

    def _set(self, trait: int, rows: Column) -> None:
        self._spans["traits"][rows] |= trait

    def _labels(self, keys: list[Any], cost: int) -> Column:
        until, number = self._piece.first_serial + self._count, self._scanner.labels.number
        return np.array([number(key, until, cost + len(key)) for key in keys], np.uint32)

    def _read_times(self) -> None:
        times = self._fields.times()
        shifts, is_shifted = self._attributes.integers(names.SHIFT_NS, self._count)
        raw = (
            [
                np.where(time, (time - shifts.clip(-LATEST, LATEST)).clip(1, LATEST), 0)
                for time in times
            ]
            if is_shifted.any()
            else times
        )
        self._spans["start"], self._spans["end"] = raw if self._scanner.raw_times else times
        self._spans["shift"] = times[0] - raw[0] if not self._scanner.raw_times else 0
        self._set(table.SHIFTED, is_shifted)
        self._set(table.ON_THE_GRID, raw[0] % MS == 0)

    def _read_origins(self) -> tuple[list[Origin], Column]:
        """A span's own attributes may name its clock in place of its resource's."""
        piece, labels = self._piece, self._scanner.labels
        own = [self._attributes.text_column(key, self._count) for key in _NAMES_A_CLOCK]
        combined = piece.resource_of
        for texts, numbers in own:
            combined = combined * len(texts) + numbers
        firsts, origin_of_row = factorize(combined)
        resources = [piece.resources[number] for number in piece.resource_of[firsts].tolist()]
        parts = ([texts[n] for n in numbers[firsts].tolist()] for texts, numbers in own)
        keys = list(zip(resources, *parts, strict=True))
        until, make = piece.first_serial + self._count, self._scanner.origins.make
        origins = [labels.number(key, until, _ORIGIN_COST + len(key[0]), make) for key in keys]
        self._spans["origin"] = np.array(origins)[origin_of_row]
        hosts = traits.hosts_of_threads(self._attributes, self._spans)
        self._scanner.origins.note_hosts((labels.values[n].process, host) for n, host in hosts)
        return [labels.values[number] for number in origins], origin_of_row

    def _read_names(self, is_device: Column) -> None:
        row, start, end = self._fields.names()
        raw, numbers = self._buffer.distinct(Slices(row, start, end.clip(max=start + LONGEST_NAME)))
        self._spans["name"] = self._labels(raw, _NAME_COST)[numbers]
        backdated = self._scanner.quirks.backdated
        if backdated or is_device.any():
            texts = [name.decode(errors="replace") for name in raw]
            is_page_load = np.array([text.lower() in traits.PAGE_LOADS for text in texts])
            is_listed = np.array([text in backdated for text in texts])
            self._set(table.BACKDATED, is_listed[numbers] | is_page_load[numbers] & is_device)

    def _read_links(self) -> Records:
        if not self._fields.has_links:
            return np.zeros(0, REFERENCE)
        rows, high, low, ids = self._fields.links()
        links = np.zeros(len(rows), REFERENCE)
        links["owner"], links["trace"], links["id"] = rows, hashed(high, low), ids
        links["role"] = table.LINK
        self._set(table.LINKED, rows)
        return links

    def _read_stamps(self) -> tuple[Records, int]:
        """Those that the add-on recorded, or else the one in trace state; and how many are bad."""
        found, bad = [np.zeros(0, REFERENCE)], 0
        if names.RECEIVED in self._attributes:
            texts, not_texts = self._attributes.items(names.RECEIVED)
            found.append(stamps := self._stamps_in(texts))
            received = self._attributes.integers(names.RECEIVED_AT, self._count)[0][stamps["owner"]]
            stamps["received"] = np.where(received >= YEAR_2000, received.clip(max=LATEST), 0)
            bad += not_texts + len(texts.row) - len(stamps)
        states, flags = self._received_states()
        if len(states.row):
            texts = in_trace_state(self._buffer, states)
            found.append(stamps := self._stamps_in(texts))
            self._set(table.STAMP_MAY_BE_LOCAL, stamps["owner"][flags[stamps["owner"]] == 0])
            bad += len(texts.row) - len(stamps)
        return joined(found), bad

    def _received_states(self) -> tuple[Slices, Column]:
        """Local children inherit trace state, so only a span with a remote parent received it."""
        spans, states = self._spans, self._fields.trace_states()
        flags = self._fields.flags() & (_KNOWS_IF_REMOTE | _REMOTE)
        is_entry = (spans["kind"] == SERVER) | (spans["kind"] == CONSUMER)
        wanted = np.where(flags, flags & _REMOTE != 0, is_entry) & (spans["parent"] != 0)
        wanted &= (spans["hlc"] == 0) & ~table.has(spans, table.STAMPED)
        return states.where(wanted[states.row]), flags

    def _stamps_in(self, texts: Slices) -> Records:
        read = read_stamps(self._buffer, texts)
        stamps = np.zeros(len(read.row), REFERENCE)
        stamps["owner"], stamps["id"], stamps["role"] = read.row, read.sender, table.STAMP
        stamps["clock"] = self._labels(read.clocks, _NAME_COST)[read.clock]
        # A moved span's stamps stay raw, so they can no longer be compared with its times.
        is_moved = table.has(self._spans, table.SHIFTED)[read.row] & (not self._scanner.raw_times)
        stamps["sent"] = np.where(is_moved, 0, read.sent)
        self._set(table.STAMPED, read.row)
        return stamps

    def _owned(self, references: Records) -> Records:
        """Say whose they are in terms that outlast this table. A stamp names no trace."""
        owners = self._spans.take(references["owner"])
        traces = table.trace_keys(owners)
        references["owner"] = owners["serial"]
        references["owner_key"] = table.span_keys(traces, owners["id"])
        np.copyto(references["trace"], traces, where=references["role"] == table.STAMP)
        return references

    def _leads(
        self, stamps: Records, origins: list[Origin], origin_of_row: Column
    ) -> dict[str, int]:
        hlcs = self._spans["hlc"][stamps["owner"]].clip(max=LATEST).astype(np.int64)
        known = (stamps["received"] != 0) & (hlcs != 0)
        most = np.full(len(origins), -1)
        leads = (hlcs - stamps["received"])[known].clip(0)
        np.maximum.at(most, origin_of_row[stamps["owner"][known]], leads)
        by_lead = sorted(zip(most.tolist(), origins, strict=True), key=itemgetter(0))
        return {origin.clock: lead for lead, origin in by_lead if lead >= 0 and origin.named}

    def _collectives(self, statuses: Column) -> Records:
        if names.COLLECTIVE_JOB not in self._attributes:
            return np.zeros(0, table.COLLECTIVE)
        labelled = partial(self._labels, cost=_NAME_COST)
        return traits.collectives(self._attributes, self._spans, statuses, labelled)

    def _reports(self) -> list[tuple[int, bytes]]:
        if names.RECORDER not in self._attributes:
            return []
        texts = self._attributes.strings(names.RECORDER)
        origins = self._spans["origin"][texts.row].tolist()
        return list(zip(origins, self._buffer.texts(texts), strict=True))
