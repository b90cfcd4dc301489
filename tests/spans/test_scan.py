"""The scanner reads every span as the stock parser does, however the span was encoded."""

import os
import random
import re

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.clocks.stamp import Stamp, parse_stamp
from otel_causal.settings import Settings
from otel_causal.spans import table
from otel_causal.spans.model import CLIENT, CONSUMER, SERVER, YEAR_2000
from otel_causal.spans.request import read_request
from otel_causal.spans.scan import Scanner
from otel_causal.spans.schema import AnyValue
from otel_causal.spans.values import as_integer, as_text
from tests.support.encodings import DELIMITED, FIXED32, FIXED64, VARINT, Encoder
from tests.support.spans import START

SEEDS = int(os.environ.get("SCAN_SEEDS", "40"))


class Requests(Encoder):
    """Spans with any mix of the optional fields, and of the attributes that the rules read."""

    def request(self, spans):
        groups = (self._group(spans // 2) for _ in range(2))
        return b"".join(self.field(1, DELIMITED, group) for group in groups)

    def _group(self, spans):
        host = self._pair("host.name", lambda: self._string(self.draw.choice("abc")))
        resource = self._nested(1, lambda: self.field(1, DELIMITED, host))
        scope = self._nested(2, *[lambda: self.field(2, DELIMITED, self._span())] * spans)
        return self.message(resource, scope)

    def _nested(self, number, *makers):
        return lambda: self.field(number, DELIMITED, self.message(*makers))

    def _bytes(self, number, *sizes):
        return lambda: self.field(number, DELIMITED, self.draw.randbytes(self.draw.choice(sizes)))

    def _one_of(self, number, kind, *values):
        return lambda: self.field(number, kind, self.draw.choice(values))

    def _span(self):
        draw, rarely = self.draw, [0, 5] * self.is_odd(0.1)
        times = START + draw.randrange(10**9), START // 10**6 * 10**6, 0, 7, 2**64 - 1
        states = f"causal={self._stamp()}", f"a=b, causal={self._stamp()},c=d", "notcausal=1", ""
        optional = [
            self._one_of(3, DELIMITED, *(state.encode() for state in states)),
            self._bytes(4, 8, 8, 0, *rarely),
            self._one_of(5, DELIMITED, b"GET", b"GET /orders/1", b"GET /orders/2", b"n" * 300),
            self._one_of(6, VARINT, 0, 1, 2, 3, 4, 5, 9, -1, 2**32 + 2),
            self._one_of(7, FIXED64, *times),
            self._one_of(8, FIXED64, *times),
            *[lambda: self.field(9, DELIMITED, self._attribute())] * draw.choice([3, 8, 40]),
            self._one_of(10, VARINT, 1, 300),
            self._nested(11, self._one_of(1, FIXED64, START), self._one_of(2, DELIMITED, b"retry")),
            *[self._nested(13, self._bytes(1, 16, 16, *rarely), self._bytes(2, 8, 8, 0))] * 2,
            self._nested(15, self._one_of(2, DELIMITED, b"no"), self._one_of(3, VARINT, 0, 1, 2)),
            self._one_of(16, FIXED32, 1, 0x101, 0x301),
        ]
        share = draw.choice([0.2, 0.6, 1])
        chosen = [make for make in optional if draw.random() < share]
        return self.message(self._bytes(1, 16, 16, *rarely), self._bytes(2, 8, 8, *rarely), *chosen)

    def _attribute(self):
        draw, string, integer = self.draw, self._string, self._integer
        items = [self._nested(1, lambda: string(self._stamp()))] * draw.randrange(3)
        values = {
            "http.response.status_code": lambda: integer(draw.choice([200, 202, 503])),
            "http.response.status_kode": lambda: integer(503),
            "error": lambda: self.field(2, VARINT, draw.randrange(2)),
            "messaging.operation": lambda: string(draw.choice(["receive", "process"])),
            "causal.clock": lambda: string(draw.choice(["own", "other", ""])),
            "causal.hlc.start": lambda: draw.choice([string(f"{START:016x}"), integer(6)]),
            "causal.shift_ns": lambda: draw.choice([integer(-(10**6)), string("7"), string("x")]),
            "causal.received_at": lambda: integer(draw.choice([START, 5])),
            "causal.received": draw.choice(
                [self._nested(5, *items), lambda: string(self._stamp())]
            ),
        }
        others = {"url.full": lambda: string("u" * draw.choice([5, 110, 20_000])), "": bytes}
        return self._pair(*draw.choice(list((values if draw.random() < 0.3 else others).items())))

    def _pair(self, key, value):
        makers = [self._one_of(1, DELIMITED, key.encode()), self._nested(2, value)]
        return self.message(*(make for make in makers if not self.is_odd(0.05)))

    def _string(self, text):
        return self.field(1, DELIMITED, text.encode())

    def _integer(self, value):
        return self.field(3, VARINT, value)

    def _stamp(self):
        draw = self.draw
        text = str(
            Stamp(START, START + draw.randrange(99), draw.getrandbits(64), draw.choice("ab"))
        )
        at = draw.randrange(4 * len(text))  # one in four is damaged
        return text[:at] + draw.choice("gF-_/") * (at < len(text)) + text[at + 1 :]


def expected(span, host):
    """A span's row, from the stock classes and one field at a time."""
    values = {pair.key: _as_bytes(pair.value) for pair in span.attributes}
    text = {key: as_text(value) for key, value in values.items()}.get
    integer = {key: as_integer(value) for key, value in values.items()}.get
    kind = span.kind if 0 <= span.kind <= CONSUMER else 0
    code, hlc = text("http.response.status_code", ""), text("causal.hlc.start", "")
    hlc = int(hlc, 16) if len(hlc) == 16 else integer("causal.hlc.start") or 0
    failed = span.status.code == 2 or code in ("202", "503") or text("error", "false") != "false"
    links = [link for link in span.links if (len(link.trace_id), len(link.span_id)) == (16, 8)]
    stamps = _recorded(span) or ([] if hlc else _in_trace_state(span, kind))
    return {
        "ids": (span.trace_id, span.span_id, span.parent_span_id),
        "name": span.name[:256],
        "kind": kind,
        "times": tuple(min(t, table.LATEST) for t in _times(span)),
        "clock": text("causal.clock") or host,
        "hlc": hlc,
        "backdated": text("messaging.operation") == "receive",
        "unanswered": kind == CLIENT and failed,
        "shifted": (shifted := integer("causal.shift_ns") is not None),
        "links": [link.span_id for link in links],
        "stamps": [
            (s.span_id.to_bytes(8), 0 if shifted else min(s.sent_ns, table.LATEST), s.clock)
            for s in stamps
        ],
    }


def _times(span):
    return span.start_time_unix_nano, span.end_time_unix_nano


def _as_bytes(value):
    return AnyValue.FromString(value.SerializeToString())


def _sound(texts):
    return [stamp for stamp in map(parse_stamp, texts) if stamp and stamp.sent_ns >= YEAR_2000]


def _recorded(span):
    values = [pair.value for pair in span.attributes if pair.key == "causal.received"][-1:]
    return _sound(item.string_value for one in values for item in one.array_value.values or [one])


def _in_trace_state(span, kind):
    is_remote = span.flags & 0x200 if span.flags & 0x300 else kind in (SERVER, CONSUMER)
    members = re.findall(r"(?:^|, ?)causal=([^,]*)", span.trace_state)
    return _sound(members) if is_remote and span.parent_span_id else []


def scanned(*requests):
    labels, rows = table.Labels(), []
    records = [read_request(data).layout for data in requests]
    for found in Scanner(Settings().quirks, labels).scan(records, 0):
        for span, row in zip(table.objects(found.spans, labels), found.spans, strict=True):
            own = found.references[found.references["owner"] == span.serial]
            own = own[["role", "id", "sent", "clock"]].tolist()
            rows.append(_row(span, row, own, labels))
    return rows


def _row(span, row, references, labels):
    named = [(role, id_.to_bytes(8, "little"), *rest) for role, id_, *rest in references]
    return {
        "ids": (span.trace_id, span.span_id, span.parent_id),
        "name": span.name,
        "kind": span.kind,
        "times": (span.start, span.end),
        "clock": span.origin.clock,
        "hlc": int(row["hlc"]),
        "backdated": span.backdated,
        "unanswered": bool(row["marks"] & table.UNANSWERED),
        "shifted": bool(row["marks"] & table.SHIFTED),
        "links": [id_ for role, id_, _, _ in named if role == table.LINK],
        "stamps": [
            (i, sent, labels.values[c]) for role, i, sent, c in named if role == table.STAMP
        ],
    }


def stock_rows(data):
    for group in ExportTraceServiceRequest.FromString(data).resource_spans:
        hosts = [p.value.string_value for p in group.resource.attributes if p.key == "host.name"]
        for span in (span for scope in group.scope_spans for span in scope.spans):
            if (len(span.trace_id), len(span.span_id), len(span.parent_span_id) or 8) == (16, 8, 8):
                yield expected(span, (hosts and hosts[-1]) or "unknown_service")


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_scanner_agrees_with_the_stock_parser(seed):
    draw = random.Random(seed)
    # Few spans and many take different loops, and usual requests share a table with odd ones.
    requests = [
        Requests(draw, draw.choice([0, 0.02, 0.3, 0.9])).request(draw.choice([2, 10, 80]))
        for _ in range(draw.randint(1, 3))
    ]
    wanted = [row for data in requests for row in stock_rows(data)]
    found = scanned(*requests)
    assert len(found) == len(wanted)
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours == theirs
