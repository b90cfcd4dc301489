"""Cut a request of any signal into sound pieces, each of which is quick to work on and to send.

Parsed, a message may take twenty times its bytes. So nothing larger than a piece is parsed whole.
"""

from __future__ import annotations

import sys
from typing import NamedTuple

from otel_causal.basics import InputError, OverLimit
from otel_causal.spans.encode import LARGEST_REQUEST, Envelope, framed, pack, whole, with_resource
from otel_causal.spans.layout import Layout
from otel_causal.spans.request import Request, read_request
from otel_causal.spans.schema import CORRUPT, STOCK, WHOLE, BareRequest, Signal, parse
from otel_causal.spans.wire import DELIMITED, field_at

_PIECE = 2**19  # bytes, of a request that has to be cut


class Limits(NamedTuple):
    parts: int  # resources, scopes and records, and the fields beside them
    fields: int  # in one record that is larger than a piece, or in a request's JSON
    envelope: int  # the bytes of a resource and a scope, which every piece repeats

    @classmethod
    def of(cls, parts: int) -> Limits:
        return cls(parts, 4 * parts, 2**20)


NO_LIMITS = Limits(sys.maxsize, sys.maxsize, sys.maxsize)


# The headers that say whose a request is, in order of their names.
Tenant = tuple[tuple[str, str], ...]


class Piece(NamedTuple):
    data: bytes
    records: int
    traces: Request | None = None  # None for what is not to be analysed


class Pieces(NamedTuple):
    signal: Signal
    pieces: list[Piece]
    bad_ids: int = 0  # how many spans were left out for that
    corrupt: int = 0  # the same, of records
    tenant: Tenant = ()

    @property
    def records(self) -> int:
        return sum([piece.records for piece in self.pieces])

    @property
    def size(self) -> int:
        return sum([len(piece.data) for piece in self.pieces])


def cut(signal: Signal, data: bytes, limits: Limits) -> Pieces:
    """Raises InputError if it is past a limit, or if more than some records is corrupt."""
    if len(data) <= LARGEST_REQUEST:
        try:
            return _checked(signal, data, limits)
        except InputError:
            pass  # the long way round finds the cause, or the records that are to blame
    payloads = pack(_layout(data, limits).runs(), _PIECE)
    parts = [_salvaged(signal, piece, limits) for piece, _ in payloads]
    pieces = [piece for part in parts for piece in part.pieces]
    bad_ids, corrupt = sum(part.bad_ids for part in parts), sum(part.corrupt for part in parts)
    if not pieces and not bad_ids and (corrupt or len(data) <= LARGEST_REQUEST):
        raise InputError(CORRUPT)
    return Pieces(signal, pieces, bad_ids, corrupt)


def _checked(signal: Signal, data: bytes, limits: Limits) -> Pieces:
    """Garbage would spoil the batch that it joined, so every byte is parsed."""
    if signal != "traces":
        parse(WHOLE[signal], data)
        return Pieces(signal, [Piece(data, len(_layout(data, limits).starts))] if data else [])
    request = read_request(data, limits.parts)
    _check_envelopes(request.layout, limits)
    piece = Piece(request.layout.data, request.spans, Request(request.layout, []))
    return Pieces(signal, [piece] if request.spans else [], len(request.bad_spans))


def _salvaged(signal: Signal, data: bytes, limits: Limits) -> Pieces:
    if len(data) > max(LARGEST_REQUEST, 2 * limits.fields):
        _count_fields(signal, data, limits.fields)
    try:
        return _checked(signal, data, limits)
    except InputError:
        layout = Layout(data)
    sound = {envelope: _parses(signal, envelope, b"") for envelope in set(layout.envelopes)}
    runs = [
        (envelope, [record for record in records if _parses(signal, (b"", b""), record)])
        for envelope, records in layout.runs()
        if sound[envelope]
    ]
    corrupt = len(layout.starts) - sum(len(records) for _, records in runs)
    return _checked(signal, whole(runs), limits)._replace(corrupt=corrupt)


def _parses(signal: Signal, envelope: Envelope, record: bytes) -> bool:
    try:
        parse(WHOLE[signal], with_resource(envelope[0], [framed(envelope[1] + framed(record))]))
    except InputError:
        return False
    return True


def _layout(data: bytes, limits: Limits) -> Layout:
    parse(BareRequest, data)
    try:
        layout = Layout(data, limits.parts)
    except OverLimit:
        raise OverLimit(
            f"over {limits.parts:,} resources, scopes and records (--max-records)"
        ) from None
    _check_envelopes(layout, limits)
    return layout


def _check_envelopes(layout: Layout, limits: Limits) -> None:
    could_be_over = layout.size - len(layout.data) > limits.envelope
    if could_be_over and any(sum(map(len, one)) > limits.envelope for one in layout.envelopes):
        raise OverLimit(f"a resource and its scope take over {limits.envelope:,} bytes")


def _count_fields(signal: Signal, data: bytes, most: int) -> None:
    count, messages = 0, [(STOCK[signal], 0, len(data))]
    try:
        while messages:
            message, at, end = messages.pop()
            while at < end:
                if (count := count + 1) > most:
                    raise OverLimit(f"a record has over {most:,} fields")
                found, start, at = field_at(data, at)
                field = message.fields_by_number.get(found >> 3)
                if field and field.message_type and found & 7 == DELIMITED and start < at <= end:
                    messages.append((field.message_type, start, at))
    except (LookupError, RecursionError):
        raise InputError(CORRUPT) from None
