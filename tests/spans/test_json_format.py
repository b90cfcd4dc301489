import base64
import json

from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.spans.json_format import from_json, to_json
from otel_causal.spans.usual_json import from_usual_json, to_usual_json
from tests.support.spans import Sketch, request, spans_of

VALUES = [
    {"double_value": float("inf")},
    {"bytes_value": b"\xfb\xff"},
    {"bool_value": False},
    {"int_value": -(2**63)},
    {"string_value": ""},
    {"kvlist_value": {"values": [{"key": "é", "value": {"array_value": {"values": [{}]}}}]}},
]
RICH = request(
    Sketch(
        "rich",
        0,
        1,
        parent="p",
        links=[("other", "x")],
        wire={
            "attributes": [{"key": f"k{n}", "value": value} for n, value in enumerate(VALUES)],
            "events": [{"name": "e", "time_unix_nano": 2**63 + 5}],
            "status": {"code": 2, "message": "no"},
            "flags": 0x300,
        },
    )
)


def read(document):
    return ExportTraceServiceRequest.FromString(from_json("traces", document))


def test_json_is_protobufs_own_but_for_hex_ids_and_reads_back():
    expected = json.dumps(MessageToDict(RICH, use_integers_for_enums=True))
    (span,) = spans_of(RICH)
    link = span.links[0]
    for raw in (span.trace_id, link.trace_id, span.span_id, span.parent_span_id, link.span_id):
        expected = expected.replace(base64.b64encode(raw).decode(), raw.hex())
    written = json.loads(to_json("traces", RICH.SerializeToString()))
    assert written == json.loads(expected)
    assert read(written) == RICH


def test_snake_case_enum_names_and_base64_ids_are_read():
    assert read(MessageToDict(RICH, preserving_proto_field_name=True)) == RICH


def test_what_writers_really_send():
    span = {
        "traceId": "AB" * 16,
        "name": "cut \ud83d",
        "startTimeUnixNano": 1800000000000000001,
        "endTimeUnixNano": "1.8e18",
        "status": None,
        "someLaterField": [1],
    }
    (got,) = spans_of(read({"batches": [{"instrumentationLibrarySpans": [{"spans": [span]}]}]}))
    assert (got.trace_id, got.name) == (b"\xab" * 16, "cut ?")
    assert (got.start_time_unix_nano, got.end_time_unix_nano) == (18 * 10**17 + 1, 18 * 10**17)


def test_the_quick_way_reads_what_the_general_one_does_or_leaves_it_to_that():
    text = to_json("traces", RICH.SerializeToString())
    assert ExportTraceServiceRequest.FromString(from_usual_json(text.encode())) == RICH
    assert json.loads(to_usual_json("traces", RICH.SerializeToString())) == json.loads(text)
    for other in (text.replace("traceId", "trace_id"), text.replace('"rich"', r'"\ud83d"'), "[]"):
        assert from_usual_json(other.encode()) is None
