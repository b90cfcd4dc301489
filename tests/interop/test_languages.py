"""The Java agent and the Node SDK, neither with the add-on, between two Python services."""

import json
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
import requests

from otel_causal.basics import MS, SECOND
from otel_causal.clocks.stamp import parse_stamp
from otel_causal.spans.model import CLIENT, SERVER
from tests.interop.languages.relays import java_relay, node_relay, python_relay
from tests.support.running import GrpcBackend, HttpBackend, Sidecar, eventually, run
from tests.support.spans import attributes_of

OTHERS = ["java", "node"]
ROUNDS = 100  # each of two requests, one with Java first and one with Node first
REQUESTS = 2 * ROUNDS
BEHIND = 30 * SECOND  # more than even a cold JVM takes to answer


@dataclass
class Outcome:
    sent: dict  # by service, the backend that holds its spans
    health: dict  # by service, as its own sidecar reported it

    def spans(self, service, kind):
        return {span.trace_id: span for span in self.sent[service].spans if span.kind == kind}

    def stamps(self, service):
        """Each of the service's SERVER spans, with the stamp in its trace state."""
        servers = self.spans(service, SERVER).values()
        return [(span, parse_stamp(span.trace_state.removeprefix("causal="))) for span in servers]

    def check(self, folder):
        for service, backend in self.sent.items():
            (folder / service).write_bytes(b"".join(backend.received["traces"]))
        return json.loads(run("check", folder, "--format", "json").stdout)


def traffic(ahead_ms):
    """Java and Node each export to a `--hold 0` sidecar of their own, which sees nothing else."""
    with ExitStack() as stack:
        enter = stack.enter_context
        ends = {name: enter(HttpBackend()) for name in ("front", "back")}
        sent = ends | {name: enter(GrpcBackend()) for name in OTHERS}
        sidecars = {n: enter(Sidecar("--hold", "0", "--export", sent[n].url)) for n in OTHERS}
        java = enter(java_relay(sidecars["java"].http, ahead_ms))
        node = enter(node_relay(sidecars["node"].http, ahead_ms))
        front, back = (enter(python_relay(name, ends[name].address)) for name in ends)
        session = enter(requests.Session())
        for route in [f"{java}/{node}", f"{node}/{java}"] * ROUNDS:
            reply = session.get(f"http://127.0.0.1:{front}/{route}/{back}/", timeout=60)
            assert reply.status_code == 204
        for name, backend in sent.items():
            backend.wait_for(REQUESTS if name == "back" else 2 * REQUESTS)
        return Outcome(sent, {name: health_of(sidecars[name]) for name in OTHERS})


def health_of(sidecar):
    return eventually(lambda: sidecar.samples("causal_health"))[0].value


@pytest.fixture(scope="module")
def true_clocks():
    return traffic(0)


@pytest.fixture(scope="module")
def both_behind():
    """By the same amount, so that only the stamp can catch the second of the two."""
    return traffic(-BEHIND / MS)


def test_the_stamp_survives_both_hops(true_clocks):
    calls, arrivals = true_clocks.spans("front", CLIENT), true_clocks.spans("back", SERVER)
    between = [true_clocks.spans(service, SERVER) for service in OTHERS]
    assert len(arrivals) == REQUESTS
    for trace_id, arrival in arrivals.items():
        call, attributes = calls[trace_id], attributes_of(arrival)
        [received] = attributes["causal.received"].values
        stamp = parse_stamp(received.string_value)
        assert (stamp.clock, stamp.span_id.to_bytes(8)) == ("front", call.span_id)
        assert call.start_time_unix_nano <= stamp.sent_ns <= arrival.start_time_unix_nano
        assert stamp.hlc < int(attributes["causal.hlc.start"], 16)
        assert {spans[trace_id].trace_state for spans in between} == {f"causal={stamp}"}


def test_nodes_whole_milliseconds_look_like_skew(true_clocks):
    arrivals = true_clocks.stamps("node")
    assert all(span.start_time_unix_nano % MS == 0 for span, _ in arrivals)
    assert any(span.start_time_unix_nano < stamp.sent_ns for span, stamp in arrivals)


@pytest.mark.parametrize("service", OTHERS)
def test_a_sidecar_finds_nothing_on_a_true_clock(true_clocks, service):
    keys = {key for span in true_clocks.sent[service].spans for key in attributes_of(span)}
    assert not [key for key in keys if key.startswith("causal.")]
    assert true_clocks.health[service] == 1


def test_whole_traces_show_nothing_on_true_clocks(true_clocks, tmp_path):
    report = true_clocks.check(tmp_path)
    assert (report["spans"], report["violations"]) == (7 * REQUESTS, [])
    verdicts = {clock["id"]: clock["verdict"] for clock in report["clocks"]}
    assert verdicts == dict.fromkeys(true_clocks.sent, "ok")


@pytest.mark.parametrize("service", OTHERS)
def test_a_sidecar_catches_skew_from_trace_state_alone(both_behind, service):
    arrivals = both_behind.stamps(service)
    assert len(arrivals) == REQUESTS
    for span, stamp in arrivals:
        attributes = attributes_of(span)
        assert "causal.received" not in attributes
        assert attributes["causal.violation"] == "received-before-sent"
        assert attributes["causal.violation.class"] == "skew"
        assert attributes["causal.violation.cause_clock"] == "front"
        assert attributes["causal.violation.by_ns"] == stamp.sent_ns - span.start_time_unix_nano
    # A local child inherits the trace state, but received nothing.
    for span in both_behind.spans(service, CLIENT).values():
        assert "causal.violation" not in attributes_of(span)
    assert both_behind.health[service] == 0


def test_whole_traces_show_skew_on_those_two_services_only(both_behind, tmp_path):
    found = [v for v in both_behind.check(tmp_path)["violations"] if v["class"] == "skew"]
    hops = {(v["rule"], v["cause_clock"], v["clock"]) for v in found}
    assert hops == {("received-before-sent", "front", service) for service in OTHERS}
    assert len(found) == 2 * REQUESTS
