"""A real Jaeger behind `serve`, and its real replies in front of `check`."""

import json

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import SECOND, US
from otel_causal.sources.formats.detect import requests_in
from otel_causal.spans.model import CLIENT, SERVER
from tests.interop.jaeger import running_jaeger, spans_in
from tests.support.running import Sidecar, eventually, run
from tests.support.spans import PHONE, START, Sketch, span_id, spans_of, trace_id, wire
from tests.support.traffic import Traffic, steady

PERIOD = {"start": (START - SECOND) // US, "end": (START + SECOND) // US}


def call(name, server_start, **client):
    return [
        Sketch(f"{name} client", 0, 10, "a", kind=CLIENT, trace=name, **client),
        Sketch(name, server_start, server_start + 8, "b", f"{name} client", SERVER, name),
    ]


def search(jaeger, tags):
    return spans_in(jaeger.get("/api/traces", service="on-b", tags=json.dumps(tags), **PERIOD))


def pass_through_serve(jaeger, *flags, **client):
    with Sidecar("--export", f"grpc://{jaeger.otlp}", "--hold", "100ms", *flags) as sidecar:
        starts = {"healthy": 1, "early": -4, "late": 20}
        sidecar.send(wire(*(one for name in starts for one in call(name, starts[name], **client))))
        eventually(lambda: len(search(jaeger, {})) == 6)


def test_flagged_spans_are_found_by_their_attributes():
    with running_jaeger() as jaeger:
        pass_through_serve(jaeger)
        for tags, names in [
            ({"causal.violation": "starts-before-parent"}, ["early"]),
            ({"causal.violation.class": "skew"}, ["early"]),
            ({"causal.violation.class": "likely"}, ["late"]),
            ({"causal.violation.cause_clock": "a"}, ["early", "late"]),
        ]:
            found = {span["traceID"] for span in search(jaeger, tags).values()}
            assert found == {trace_id(name).hex() for name in names}
        flagged = search(jaeger, {})[span_id("early")]
    assert {"key": "causal.violation.by_ns", "type": "int64", "value": 4_000_000} in flagged["tags"]


def test_a_repaired_span_is_still_found():
    with running_jaeger() as jaeger:
        pass_through_serve(jaeger, "--repair", resource=PHONE)  # a device needs no verdict to move
        found = search(jaeger, {"causal.violation.class": "device"})
    assert found[span_id("early")]["startTime"] >= found[span_id("early client")]["startTime"]


@pytest.fixture(scope="module")
def fleet():
    errors = {"cart-0": steady(-250), "price-2": steady(90_000)}
    return Traffic(1, errors, stamped=True).run(Traffic.shop, 200)


@pytest.fixture(scope="module")
def replies(fleet, tmp_path_factory):
    """Files of the fleet's traces, by how Jaeger was asked."""
    ids, found = {work.trace_id for work in fleet.work}, {}
    paths = [f"/api/v3/traces/{trace.hex()}" for trace in ids]
    for mode, max_adjustment in {"plain": "0s", "adjusted": "1h"}.items():
        with running_jaeger(max_adjustment) as jaeger:
            jaeger.send(*fleet.requests())
            found[mode] = jaeger.traces(ids)
            if mode == "adjusted":
                found["v3 raw"] = [jaeger.get(path, raw_traces="true") for path in paths]
            # Last, since this adjusts the spans in Jaeger's memory store for good.
            found[f"v3 {mode}"] = [jaeger.get(path) for path in paths]
    folder = tmp_path_factory.mktemp("replies")
    for name, reply in found.items():
        (folder / name).write_text(text := json.dumps(reply))
        assert ("timestamps were adjusted" in text) == name.endswith("adjusted")
    return folder


@pytest.fixture(params=["plain", "adjusted", "v3 plain", "v3 raw"])
def reply(request, replies):
    return replies / request.param


def test_an_adjusted_otlp_reply_is_refused(replies):
    """There this Jaeger moves starts but not ends, which would read as faults of the services."""
    done = run("check", replies / "v3 adjusted")
    assert done.returncode == 2
    assert "raw_traces=true" in done.stderr


def test_a_reply_is_read_as_the_clocks_read(reply, fleet):
    with reply.open("rb") as stream:
        messages = [ExportTraceServiceRequest.FromString(data) for _, data in requests_in(stream)]
    spans = {span.span_id: span for span in spans_of(*messages)}
    assert len(spans) == len(fleet.work)
    for work in fleet.work:
        span, start = spans[work.span_id], fleet.reading(work, work.start)
        # Start and duration are each cut to microseconds, but whole milliseconds must stay so.
        assert abs(span.start_time_unix_nano - start) < US
        assert abs(span.end_time_unix_nano - fleet.reading(work, work.end)) < 2 * US
        assert span.events[0].time_unix_nano == span.start_time_unix_nano


def conclusions(path):
    report = json.loads(run("check", path, "--format", "json").stdout)
    violations = {(v["rule"], v["span_id"]) for v in report["violations"]}
    return violations, {clock["id"]: clock["verdict"] for clock in report["clocks"]}


def test_check_concludes_the_same_as_from_the_spans_sent(reply, fleet, tmp_path):
    violations, verdicts = conclusions(reply)
    assert (verdicts["cart-0"], verdicts["price-2"]) == ("behind", "ahead")
    assert (violations, verdicts) == conclusions(fleet.write(tmp_path / "sent"))
