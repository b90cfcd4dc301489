import pytest

from otel_causal.basics import InputError

T = 1_700_000_000_000_123  # µs
TRACE = "abc".zfill(32)


def tag(key, value, kind="string"):
    return {"key": key, "type": kind, "value": value}


def ref(kind, span_id, trace_id="abc"):
    return {"refType": kind, "traceID": trace_id, "spanID": span_id}


def trace(**fields):
    span = {"traceID": "abc", "spanID": "2", "operationName": "café", "processID": "p1"}
    process = {"serviceName": "shop", "tags": [tag("hostname", "web-1")]}
    spans = [span | {"startTime": T, "duration": 50} | fields]
    return {"traceID": "abc", "spans": spans, "processes": {"p1": process}}


def times(span):
    return int(span.get("startTimeUnixNano", 0)), int(span.get("endTimeUnixNano", 0))


WRAPPINGS = {
    "reply": {"data": [trace()], "total": 0, "errors": None},
    "ui state": {"data": trace(), "state": "FETCH_DONE"},
    "bare": trace(tags=None, logs=None, references=None, warnings=None),
    "list": [trace()],
    "quoted numbers": trace(startTime=str(T), duration=50.0),
}


@pytest.mark.parametrize("document", WRAPPINGS.values(), ids=WRAPPINGS)
def test_every_wrapping_reads_alike(converted, document):
    assert converted(document) == [
        {
            "traceId": TRACE,
            "spanId": "0000000000000002",
            "name": "café",
            "startTimeUnixNano": "1700000000000123000",
            "endTimeUnixNano": "1700000000000173000",
            "resource": {"hostname": "web-1", "service.name": "shop"},
            "scope": {},
        }
    ]


def test_tags_keep_their_types_or_become_fields(converted):
    tags = [
        tag("span.kind", "client"),
        tag("error", True, "bool"),
        tag("otel.status_description", "timed out"),
        tag("otel.library.name", "httpx"),
        tag("otel.scope.version", "1.2"),
        tag("otel.dropped_events_count", 3, "int64"),
        tag("w3c.tracestate", "a=b"),
        tag("big", "9007199254740993", "int64"),
        tag("cached", "false", "bool"),
        tag("ratio", 2, "float64"),
        tag("blob", "AAE=", "binary"),
        tag("causal.received", '["1-a-b-c-web:1","1-d-e-f-db"]'),
    ]
    [span] = converted(trace(tags=tags, flags=3))
    assert span["attributes"] == {
        "big": 2**53 + 1,
        "cached": False,
        "ratio": 2.0,
        "blob": {"bytesValue": "AAE="},
        "causal.received": ["1-a-b-c-web:1", "1-d-e-f-db"],
    }
    assert isinstance(span["attributes"]["ratio"], float)
    assert span["status"] == {"code": 2, "message": "timed out"}
    assert span["scope"] == {"name": "httpx", "version": "1.2"}
    assert (span["kind"], span["flags"], span["droppedEventsCount"]) == (3, 1, 3)
    assert span["traceState"] == "a=b"


def test_logs_are_events(converted):
    fields = [tag("event", "retry"), tag("message", "busy")]
    [span] = converted(trace(logs=[{"timestamp": T, "fields": fields}]))
    assert span["events"] == [
        {"timeUnixNano": f"{T}000", "name": "retry", "attributes": {"message": "busy"}}
    ]


@pytest.mark.parametrize(
    ("references", "parent", "links"),
    [
        ([ref("FOLLOWS_FROM", "5"), ref("CHILD_OF", "6"), ref("CHILD_OF", "7")], 6, [5, 7]),
        ([ref("FOLLOWS_FROM", "5")], 5, []),
        ([ref("CHILD_OF", "5", "def")], 0, [5]),
    ],
)
def test_one_reference_is_the_parent_and_the_rest_are_links(converted, references, parent, links):
    [span] = converted(trace(references=references))
    assert int(span.get("parentSpanId", "0")) == parent
    assert [int(link["spanId"]) for link in span.get("links", [])] == links


def test_an_embedded_process_with_a_packed_address(converted):
    process = {"serviceName": "db", "tags": [tag("ip", -1062731775, "int64")]}
    [span] = converted(trace(processID="", process=process))
    assert span["resource"] == {"service.name": "db", "ip": "192.168.0.1"}


@pytest.mark.parametrize(
    ("fields", "start", "end"),
    [
        ({"duration": None}, T, 0),
        ({"duration": 0}, T, T),
        ({"duration": 2**64 - 7}, T, T - 7),
        ({"startTime": 0}, 0, 0),
        ({"warnings": ["clock skew adjustment disabled; not applying delta of 2ms"]}, T, T + 50),
    ],
)
def test_odd_times(converted, fields, start, end):
    assert times(converted(trace(**fields))[0]) == (start * 1000, end * 1000)


@pytest.mark.parametrize(
    ("text", "moved"),
    [("-1.5ms", -1500), ("1m2s", 62e6), ("40µs", 40), ("2.9µs", 2), ("-2.1µs", -3), ("-5ns", -1)],
)
def test_jaegers_own_adjustment_is_taken_back(converted, text, moved):
    warnings = [f"This span's timestamps were adjusted by {text}"]
    [span] = converted(trace(warnings=warnings, logs=[{"timestamp": T}]))
    start = (T - int(moved)) * 1000
    assert times(span) == (start, start + 50_000)
    assert span["events"] == [{"timeUnixNano": str(start)}]
    assert span["attributes"] == {"jaeger.warnings": warnings}


def otlp_reply(warning):
    warnings = {"arrayValue": {"values": [{"stringValue": warning}]}}
    span = {"name": "café", "attributes": [{"key": "@jaeger@warnings", "value": warnings}]}
    return {
        "result": {
            "resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {}, "spans": [span]}]}]
        }
    }


def test_an_otlp_reply_is_refused_only_if_jaeger_adjusted_it(converted):
    [span] = converted(otlp_reply("clock skew adjustment disabled; not applying delta of 2ms"))
    assert span["name"] == "café"
    with pytest.raises(InputError, match="raw_traces=true"):
        converted(otlp_reply("This span's timestamps were adjusted by 2ms"))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"startTime": "soon"}, r"spans\[0\].startTime: expected int, got str"),
        ({"startTime": T * 1000}, "span 1: startTime: .* must be in microseconds"),
        ({"spanID": "xyz"}, "span 1: spanID: expected a string of up to 16 hex digits"),
        ({"processID": "p9"}, 'span 1: processID: expected one of the trace.s processes, not "p9"'),
        ({"tags": {"a": 1}}, r"spans\[0\].tags: expected array, got object"),
        ({"tags": [tag("n", 1.5, "int64")]}, "span 1: the tag 'n': expected a value of type int64"),
        ({"references": [ref("NEAR", "1")]}, "span 1: refType: expected CHILD_OF"),
    ],
)
def test_malformed_content_is_named_with_its_place(converted, fields, cause):
    with pytest.raises(InputError, match=f"line 1: Jaeger trace 2: {cause}"):
        converted({"data": [trace(), trace(**fields)]})


def test_an_error_reply_is_quoted(converted):
    with pytest.raises(InputError, match="trace not found"):
        converted({"data": None, "errors": [{"code": 404, "msg": "trace not found"}]})
