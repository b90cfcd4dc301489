"""A trace request's bytes to spans. This is the hot path, so it works on whole columns."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from itertools import compress, repeat
from operator import le

from cachetools import LRUCache

from otel_causal import attributes as names
from otel_causal.settings import Quirks
from otel_causal.spans import particulars
from otel_causal.spans.columns import Columns, columns_of
from otel_causal.spans.encode import Envelope, Run, runs_of
from otel_causal.spans.model import CLIENT, SERVER, YEAR_2000, Origin, Span
from otel_causal.spans.origin import origin_of
from otel_causal.spans.outcome import is_unanswered
from otel_causal.spans.schema import Details, ResourceHeader, ScopeHeader, parse
from otel_causal.spans.values import LONGEST_NAME, text

_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
_ORIGIN_CACHE_BYTES = 4 * 2**20


@dataclass
class Decoded:
    spans: list[Span] = field(default_factory=list)
    bad_spans: list[Run] = field(default_factory=list)  # one span each, with invalid ids
    collectives: list[Span] = field(default_factory=list)
    bad_stamps: int = 0
    extras: int = 0  # scopes, links and stamps, each of which takes memory as a span does
    unnamed: Counter[str] = field(default_factory=Counter)  # spans that name no machine
    leads: dict[str, int] = field(default_factory=dict)  # the most that the HLC ran ahead


class Decoder:
    def __init__(self, quirks: Quirks, keep_bytes: bool = True) -> None:
        self._quirks, self._keep_bytes = quirks, keep_bytes
        self._origins: LRUCache[tuple[bytes, str, str], tuple[Origin, int]] = LRUCache(
            _ORIGIN_CACHE_BYTES, getsizeof=lambda entry: entry[1]
        )

    def decode(self, data: bytes) -> Decoded:
        runs = runs_of(data)
        origins = [self._origin(resource) for (resource, _), _ in runs]
        spans, columns = _common_parts(runs, origins)
        found = Decoded(spans, extras=len(runs))
        if not _are_all_regular(columns):
            found.spans = [span for span in spans if _regularise(span, found)]
        self._read_particulars(spans, columns, found)
        if not all(origin.named for origin in origins) or self._quirks.backdated:
            self._read_names(found)
        if not self._keep_bytes:
            for span in spans:
                span.outcome = span.kind in (CLIENT, SERVER) and span.unanswered
                span.raw, span.envelope = b"", (b"", b"")
        return found

    def _origin(self, resource: bytes, clock: str = "", host: str = "") -> Origin:
        key = resource, clock, host
        if entry := self._origins.get(key):
            return entry[0]
        attributes = parse(ResourceHeader, resource).resource.attributes
        origin, size = origin_of(attributes, self._quirks, clock, host), len(resource) + 1000
        if size < _ORIGIN_CACHE_BYTES:
            self._origins[key] = origin, size
        return origin

    def _read_particulars(self, spans: list[Span], columns: Columns, found: Decoded) -> None:
        """Parse again only the spans whose bytes hint at something."""
        for span in compress(spans, columns.links):
            particulars.read_links(span, parse(Details, span.raw))
            found.extras += len(span.links)
        for key in columns.keys & particulars.BACKDATING.keys():
            marker, value = key.encode(), particulars.BACKDATING[key]
            for span in [span for span in spans if marker in span.raw]:
                if text(parse(Details, span.raw).attributes, key) == value:
                    span.backdated, span.plain = True, False
        if names.COLLECTIVE_JOB in columns.keys:
            for span in [span for span in found.spans if b"causal.collective." in span.raw]:
                particulars.read_collective(span, parse(Details, span.raw))
            found.collectives = [span for span in found.spans if span.collective]
            found.extras += len(found.collectives)
        if columns.keys & particulars.OWN_KEYS:
            self._read_own([span for span in spans if b"causal." in span.raw], found)
        for span, state in compress(
            zip(spans, columns.trace_states, strict=True), columns.trace_states
        ):
            if not span.hlc and not span.stamps and b"causal=" in state:
                flags = parse(Details, span.raw).flags
                found.bad_stamps += particulars.read_trace_state(span, state, flags)
                found.extras += len(span.stamps)

    def _read_own(self, spans: list[Span], found: Decoded) -> None:
        origins: dict[tuple[bytes, str, str], Origin] = {}
        for span in spans:
            attributes = parse(Details, span.raw).attributes
            found.bad_stamps += particulars.read_own_attributes(span, attributes)
            found.extras += len(span.stamps)
            key = span.envelope[0], text(attributes, names.CLOCK), text(attributes, names.HOST)
            if key not in origins:
                origins[key] = self._origin(*key)
            span.origin = origins[key]
            if span.received_at and span.hlc and span.origin.named:
                clock, lead = span.origin.clock, span.hlc - span.received_at
                found.leads[clock] = max(lead, found.leads.get(clock, 0))
        found.extras += len(origins)

    def _read_names(self, found: Decoded) -> None:
        backdated = self._quirks.backdated
        for span in found.spans:
            is_page_load = span.origin.device and span.name.lower() in particulars.PAGE_LOADS
            if is_page_load or (backdated and span.name in backdated):
                span.backdated, span.plain = True, False
        origins = [span.origin for span in found.spans]
        found.unnamed.update([o.service for o in origins if not o.named and not o.device])


def _common_parts(runs: list[Run], run_origins: list[Origin]) -> tuple[list[Span], Columns]:
    records: list[bytes] = []
    origins: list[Origin] = []
    envelopes: list[Envelope] = []
    for (envelope, run), origin in zip(runs, run_origins, strict=True):
        parse(ScopeHeader, envelope[1])
        records += run
        origins += [origin] * len(run)
        envelopes += [envelope] * len(run)
    found = columns_of(records)
    ids = found.trace_ids, found.span_ids, found.parent_ids
    own = found.names, found.kinds, found.starts, found.ends
    return list(map(Span, *ids, *own, origins, records, envelopes, repeat(is_unanswered))), found


def _are_all_regular(columns: Columns) -> bool:
    """Whether `_regularise` would find nothing to do."""
    return (
        set(map(len, columns.trace_ids)) <= {16}
        and set(map(len, columns.span_ids)) <= {8}
        and set(map(len, columns.parent_ids)) <= {0, 8}
        and _NO_TRACE not in columns.trace_ids
        and _NO_SPAN not in columns.span_ids
        and _NO_SPAN not in columns.parent_ids
        and max(map(len, columns.names), default=0) <= LONGEST_NAME
        and min(columns.starts, default=YEAR_2000) >= YEAR_2000
        and all(map(le, columns.starts, columns.ends))
    )


def _regularise(span: Span, found: Decoded) -> bool:
    """False if its ids are invalid."""
    lengths = len(span.trace_id), len(span.span_id), len(span.parent_id) or 8
    if lengths != (16, 8, 8) or span.trace_id == _NO_TRACE or span.span_id == _NO_SPAN:
        found.bad_spans.append((span.envelope, [span.raw]))
        return False
    span.parent_id = b"" if span.parent_id == _NO_SPAN else span.parent_id
    span.raw_name = span.raw_name[:LONGEST_NAME]
    span.plain = YEAR_2000 <= span.start <= span.end
    return True
