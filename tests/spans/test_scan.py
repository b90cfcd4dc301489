"""The scanner reads every span as the stock parser does, however the span was encoded."""

import os
import random
import re

import numpy as np
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.clocks.stamp import parse_stamp
from otel_causal.settings import Settings
from otel_causal.spans import scan, table
from otel_causal.spans.model import CLIENT, CONSUMER, SERVER, YEAR_2000
from otel_causal.spans.request import read_request
from otel_causal.spans.scan import Scanner
from otel_causal.spans.schema import AnyValue
from otel_causal.spans.values import as_integer, as_text
from tests.support.encodings import Requests

SEEDS = int(os.environ.get("SCAN_SEEDS", "100"))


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
        unused = np.zeros(len(found.spans), int)
        spans = table.objects(found.spans, labels, resolutions=unused, turns=unused)
        for span, row in zip(spans, found.spans, strict=True):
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
        "unanswered": bool(row["traits"] & table.UNANSWERED),
        "shifted": bool(row["traits"] & table.SHIFTED),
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
        Requests(draw, draw.choice([0, 0.3, 0.9])).request(draw.choice([2, 10, 80]))
        for _ in range(draw.randint(1, 3))
    ]
    wanted = [row for data in requests for row in stock_rows(data)]
    found = scanned(*requests)
    assert len(found) == len(wanted)
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours == theirs


@pytest.mark.parametrize("order", [list, reversed], ids=["an SDK's", "the Collector's"])
def test_the_usual_orders_of_fields_need_no_second_scan(order, monkeypatch):
    class InOrder(Requests):
        def message(self, *makers):
            return b"".join(order([make() for make in makers]))

    monkeypatch.delattr(scan, "_in_usual_form")
    data = InOrder(random.Random(1), 0).request(200)
    assert scanned(data) == list(stock_rows(data))
