import json

import pytest

from otel_causal.basics import InputError
from tests.support.running import run

T = 1_700_000_000_000_123  # µs
WEB = {"serviceName": "web", "ipv4": "10.0.0.1"}
DB = {"serviceName": "db", "ipv4": "10.0.0.2"}


def record(**fields):
    return {"traceId": "abc", "id": "2"} | fields


def timed(kind, endpoint, start=T, **fields):
    return record(kind=kind, localEndpoint=endpoint, timestamp=start, duration=50) | fields


def check(records):
    result = run("check", "-", "--format", "json", stdin=json.dumps(records).encode())
    violations = json.loads(result.stdout)["violations"]
    return [(v["rule"], v["cause_clock"], v["clock"], v["by_ns"]) for v in violations]


@pytest.mark.parametrize("wrap", [lambda r: r, lambda r: [r], lambda r: [[], [r]]])
def test_a_record_becomes_a_span(converted, wrap):
    tags = {"error": "refused", "host.name": "web-1", "otel.scope.name": "pg", "rows": "3"}
    peer = {"serviceName": "db", "ipv6": "2001:db8::1", "port": 5432}
    fields = {"parentId": "1", "name": "café", "tags": tags, "remoteEndpoint": peer}
    assert converted(wrap(timed("CLIENT", WEB | {"port": 80}, **fields))) == [
        {
            "traceId": "abc".zfill(32),
            "spanId": "0000000000000002",
            "parentSpanId": "0000000000000001",
            "name": "café",
            "kind": 3,
            "startTimeUnixNano": "1700000000000123000",
            "endTimeUnixNano": "1700000000000173000",
            "status": {"code": 2, "message": "refused"},
            "attributes": {
                "rows": "3",
                "peer.service": "db",
                "net.peer.ip": "2001:db8::1",
                "net.peer.port": 5432,
                "net.host.port": 80,
            },
            "resource": {"service.name": "web", "host.name": "web-1", "net.host.ip": "10.0.0.1"},
            "scope": {"name": "pg"},
        }
    ]


def test_missing_times_stay_unknown(converted):
    started, timeless = converted([record(timestamp=T), record(id="3", duration=5)])
    assert started["startTimeUnixNano"] == f"{T}000"
    assert "endTimeUnixNano" not in started | timeless
    assert "startTimeUnixNano" not in timeless


@pytest.mark.parametrize(("error", "status"), [("", {"code": 2}), ("false", None)])
def test_any_error_tag_but_false_is_a_failure(converted, error, status):
    assert converted([record(tags={"error": error})])[0].get("status") == status


@pytest.mark.parametrize(
    ("text", "event"),
    [
        ("cache {miss}", {"name": "cache {miss}"}),
        ('retry|{"n":2}|0', {"name": "retry", "attributes": {"n": 2}}),
        ('"retry":{"n":2}', {"name": "retry", "attributes": {"n": 2}}),
        ('{"retry": {"n": 2}}', {"name": "retry", "attributes": {"n": 2}}),
    ],
)
def test_annotations_are_events(converted, text, event):
    [span] = converted([record(annotations=[{"timestamp": T, "value": text}])])
    assert span["events"] == [{"timeUnixNano": f"{T}000", **event}]


def test_the_collectors_link_tags_are_links(converted):
    [span] = converted([record(tags={"otlp.link.0": f'{"d" * 32}|{"e" * 16}|a=b|{{"n":1}}|0'})])
    assert "attributes" not in span
    assert span["links"] == [
        {"traceId": "d" * 32, "spanId": "e" * 16, "traceState": "a=b", "attributes": {"n": 1}}
    ]


def test_split_records_join_their_own_half(converted):
    client, server = converted(
        [
            record(name="query", localEndpoint=DB, tags={"late": "yes"}),
            record(timestamp=T + 9, annotations=[{"timestamp": T + 9, "value": "sent"}]),
            record(shared=True, localEndpoint=DB, timestamp=T + 5),
            record(shared=True, duration=20),
            timed("CLIENT", WEB, name="call"),
        ]
    )
    assert (client["name"], client["startTimeUnixNano"]) == ("call", f"{T}000")
    assert [event["name"] for event in client["events"]] == ["sent"]
    assert (server["name"], server["kind"], server["attributes"]) == ("query", 2, {"late": "yes"})
    assert server["endTimeUnixNano"] == f"{T + 25}000"
    assert server["spanId"] == client["spanId"]


def test_a_retry_stays_apart_and_a_copy_does_not(converted):
    spans = converted([timed("SERVER", DB), timed("SERVER", DB, T + 99), timed("SERVER", DB)])
    assert [span["startTimeUnixNano"] for span in spans] == [f"{T}000", f"{T + 99}000"]


def test_a_short_trace_id_joins_the_long_one(converted):
    long, other = "1" * 16 + "a" * 16, "2" * 16 + "b" * 16
    spans = converted([record(traceId=t, id=str(n)) for n, t in enumerate(["a" * 16, long, other])])
    assert [span["traceId"] for span in spans] == [long, long, other]


def test_shared_halves_are_judged_as_parent_and_child():
    records = [timed("CLIENT", WEB), timed("SERVER", DB, T - 4000, shared=True)]
    assert check(records) == [("starts-before-parent", "10.0.0.1", "10.0.0.2", 4_000_000)]


@pytest.mark.parametrize("write", [json.dumps, ",".join])
def test_stamps_survive_as_text(write):
    stamps = [f"1-{T * 1000:016x}-{(T + n) * 1000:016x}-{n:016x}-web-{n}" for n in (1, 7000)]
    tags = {"causal.received": write(stamps), "causal.received_at": f"{(T + 10) * 1000}"}
    found = check([timed("CONSUMER", DB, tags=tags | {"causal.clock": "db-1"})])
    assert [violation[:3] for violation in found] == [("received-before-sent", "web-7000", "db-1")]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"id": None}, r"\[1\].id: expected str, got null"),
        ({"timestamp": 1.5}, r"\[1\].timestamp: expected int, got float"),
        ({"timestamp": T * 1000}, "Zipkin span 2: timestamp: .* must be in microseconds"),
        ({"kind": "BOTH"}, "Zipkin span 2: kind: expected CLIENT, SERVER"),
        ({"localEndpoint": {"ipv4": 5}}, r"\[1\].localEndpoint.ipv4: expected str"),
        ({"binaryAnnotations": []}, "Zipkin span 2: this is Zipkin's v1 format"),
        ({"annotations": [{"value": "cs", "endpoint": WEB}]}, "Zipkin span 2: .* v1 format"),
    ],
)
def test_malformed_content_is_named_with_its_place(converted, fields, cause):
    with pytest.raises(InputError, match=f"line 1: item 2: {cause}"):
        converted([[record()], [record(), record(**fields)]])
