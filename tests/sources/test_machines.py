"""Spans that name their machine only on themselves."""

import json

import pytest

import otel_causal
from otel_causal.spans.model import CLIENT, SERVER
from tests.support.spans import Sketch, document

ISTIO = "sidecar~10.1.0.{}~cart-5d9f.shop~shop.svc.cluster.local"


def jaeger(process_tags, *span_tags):
    """A chain of spans in one service, each starting before its parent."""

    def tags(values):
        return [{"key": key, "type": "string", "value": value} for key, value in values.items()]

    spans = [
        {
            "traceID": "1",
            "spanID": str(n),
            "references": [{"traceID": "1", "spanID": str(n - 1)}] * (n > 1),
            "startTime": 1_800_000_000_000_123 - 5000 * n,
            "duration": 50_000,
            "processID": "p1",
            "tags": tags(own),
        }
        for n, own in enumerate(span_tags, 1)
    ]
    process = {"serviceName": "cart", "tags": tags(process_tags)}
    return {"data": [{"traceID": "1", "spans": spans, "processes": {"p1": process}}]}


def clocks(tmp_path, content):
    (tmp_path / "file").write_text(json.dumps(content))
    return [(v.cause_clock, v.clock) for v in otel_causal.check(tmp_path / "file").violations]


@pytest.mark.parametrize(
    ("tags", "name"),
    [
        (lambda n: {"node_id": ISTIO.format(n), "net.host.ip": "127.0.0.6"}, "10.1.0.{}"),
        (lambda n: {"net.host.ip": f"::ffff:10.1.0.{n}"}, "10.1.0.{}"),
        (lambda n: {"node_id": f"edge-{n}", "component": "proxy"}, "edge-{}"),
        (lambda n: {"host.name": f"pay-{n}", "net.host.ip": "10.0.0.1"}, "pay-{}"),
        (lambda n: {"node_id": f"graph-{n}"}, "cart"),
        (lambda n: {"net.host.ip": f"127.0.0.{n}"}, "cart"),
    ],
)
def test_a_span_s_own_tags_name_its_clock(tmp_path, tags, name):
    assert clocks(tmp_path, jaeger({}, tags(1), tags(2))) == [(name.format(1), name.format(2))]
    assert clocks(tmp_path, jaeger({"hostname": "h"}, tags(1), tags(2))) == [("h", "h")]


def test_work_inside_a_server_is_on_its_clock_but_another_server_is_not(tmp_path):
    chain = jaeger(
        {}, {"net.host.ip": "10.0.0.1"}, {}, {"span.kind": "client"}, {"span.kind": "server"}
    )
    assert sorted(clocks(tmp_path, chain)) == [("10.0.0.1", "10.0.0.1")] * 2 + [
        ("10.0.0.1", "cart")
    ]


def test_jaeger_s_third_api_reads_like_its_first(tmp_path):
    call = Sketch("call", 5, 9, None, kind=CLIENT, attributes={"node_id": ISTIO.format(1)})
    work = Sketch("work", 1, 2, None, "call", SERVER, attributes={"node_id": ISTIO.format(2)})
    assert clocks(tmp_path, {"result": document(call, work)}) == [("10.1.0.1", "10.1.0.2")]
