import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from opentelemetry import propagate, trace

import otel_causal
from otel_causal.attributes import REPLAY_END, REPLAY_FAULT, REPLAY_START
from otel_causal.clocks.replay import Reading, ReplayStamp, parse_reading
from otel_causal.sdk import faults
from otel_causal.sdk.process import PROCESS
from tests.sdk.support import SECOND, headers_with, run_python, stamp_from, stamp_in, stamped

SKEW, EPOCH, NOW = 10**6, 10**5, 17 * 10**12


@pytest.fixture(autouse=True)
def epoch(monkeypatch):
    """The wall clock stands at this list's one epoch."""
    now = [NOW]
    monkeypatch.setattr(PROCESS.clock, "wall_ns", lambda: now[0] * EPOCH)
    monkeypatch.setattr(PROCESS.clock, "_last", 0)
    monkeypatch.setattr(faults, "_reported", set())
    for variable in ("RANK", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(variable, raising=False)
    return now


def turn_on(provider=None, **settings):
    otel_causal.instrument(provider, **{"replay_skew": "1ms", "replay_process": 0} | settings)


def peer(process=1, ahead=0, incarnation=9, skew=SKEW, knows=None):
    entries = {process: (NOW + ahead, 1)} | (knows or {})
    stamp = ReplayStamp(NOW + ahead, entries, skew // EPOCH)
    return Reading(skew, EPOCH, process, incarnation, stamp)


def extract(member):
    return propagate.extract(headers_with(stamp_from(), f",causal-replay={member},vendor=1"))


def relay(recorder, member):
    with recorder.tracer.start_as_current_span("relay", extract(member)):
        propagate.inject(headers := {})
    return headers


def sent(headers):
    return dict(part.split("=") for part in headers["tracestate"].split(",")).get("causal-replay")


def start(span):
    return parse_reading(span.attributes.get(REPLAY_START))


def end(span):
    return parse_reading(span.attributes.get(REPLAY_END))


def test_a_hop_is_a_chain_of_events(recorder):
    turn_on()
    headers = relay(recorder, peer())
    [span] = recorder.spans
    chain = peer(), start(span), parse_reading(sent(headers)), end(span)
    assert all(a.stamp.precedes(b.stamp) for a, b in pairwise(chain))
    assert not peer(process=2).stamp.precedes(end(span).stamp)
    assert headers["tracestate"].count("causal-replay=") == 1
    assert headers["tracestate"].endswith(",vendor=1")
    assert stamp_in(headers).span_id == span.context.span_id
    assert REPLAY_FAULT not in span.attributes


def test_extraction_alone_is_a_receive_and_so_is_a_link(recorder):
    turn_on()
    extract(peer())
    state = trace.TraceState([("causal-replay", str(peer(2)))])
    span = recorder.one(links=[trace.Link(trace.SpanContext(1, 1, True, trace_state=state))])
    assert set(start(span).stamp.entries) == {0, 1, 2}


def test_off_it_writes_nothing_and_passes_a_reading_on(recorder):
    otel_causal.instrument()
    assert sent(relay(recorder, peer())) == str(peer())
    assert not [key for key in recorder.spans[0].attributes if "replay" in key]


def test_the_switches_cover_the_reading(recorder):
    turn_on(trust_incoming=False)
    relay(recorder, peer())
    assert set(start(recorder.spans[0]).stamp.entries) == {0}
    assert "causal-replay" not in recorder.spans[0].context.trace_state
    turn_on(trust_incoming=True, send_stamps=False)
    assert relay(recorder, peer())["tracestate"] == "vendor=1"


@pytest.mark.parametrize(
    ("member", "fault"),
    [
        (peer(ahead=10), None),
        (peer(ahead=11), "skew-exceeded"),
        (peer(skew=2 * SKEW), "mixed-parameters"),
        (peer(process=0), "index-clash"),
        (peer(knows={0: (NOW, 99)}), "index-clash"),
        (peer(process=0, ahead=-11), None),  # from before a restart
        (peer(knows={2: (NOW, 2**63)}), None),
        ("too-large", "too-large"),
        ("1.nonsense", None),
    ],
)
def test_a_fault_is_on_the_span_and_logged_once(recorder, caplog, member, fault):
    turn_on()
    relay(recorder, member)
    relay(recorder, member)
    assert recorder.spans[0].attributes.get(REPLAY_FAULT) == fault
    assert [fault in message for message in caplog.messages] == ([True] if fault else [])


def test_a_third_process_sees_a_clash(recorder):
    turn_on()
    relay(recorder, peer(incarnation=1))
    relay(recorder, peer(incarnation=2))
    assert [span.attributes.get(REPLAY_FAULT) for span in recorder.spans] == [None, "index-clash"]


def test_skew_seen_on_extraction_reaches_the_span(recorder, epoch):
    turn_on()
    context = extract(peer(ahead=11))
    epoch[0] += 5
    span = recorder.one(context=context)
    assert span.attributes[REPLAY_FAULT] == "skew-exceeded"
    assert peer(ahead=11).stamp.precedes(start(span).stamp)


def test_a_reading_from_the_far_future_is_refused(recorder):
    turn_on()
    span = recorder.one(context=extract(peer(ahead=61 * SECOND // EPOCH)))
    assert (span.attributes[REPLAY_FAULT], end(span).stamp.mx) == ("skew-exceeded", NOW)


def test_a_step_back_keeps_the_order_and_is_reported(recorder, epoch):
    turn_on()
    before = recorder.one()
    epoch[0] -= 1000
    after = recorder.one()
    assert end(before).stamp.precedes(start(after).stamp)
    assert after.attributes[REPLAY_FAULT] == "skew-exceeded"


def test_a_reading_too_large_to_send_is_reported_to_both_sides(recorder):
    turn_on()
    for process in range(1, 400):
        extract(peer(process))
    headers = relay(recorder, peer())
    assert sent(headers) == recorder.spans[0].attributes[REPLAY_FAULT] == "too-large"
    assert len(end(recorder.spans[0]).stamp.entries) == 400
    assert stamp_in(headers)


def test_a_count_that_cannot_be_packed_costs_only_the_reading(recorder):
    turn_on()
    span = recorder.one(context=extract(peer(knows={0: (NOW, 2**63)})))
    assert stamped(span)
    assert (start(span), span.attributes[REPLAY_FAULT]) == (None, "index-clash")


@pytest.mark.parametrize("chosen", [False, True])
def test_a_time_far_from_now_claims_no_reading(recorder, chosen):
    turn_on(recorder.provider if chosen else None)
    now = NOW * EPOCH
    recorder.tracer.start_span("backdated", start_time=now - SECOND).end(now)
    recorder.tracer.start_span("postdated", start_time=now).end(now + SECOND)
    claimed = [(bool(start(span)), bool(end(span))) for span in recorder.spans]
    assert claimed == [(False, True), (True, False)]


@pytest.mark.parametrize(
    ("variables", "host", "index"),
    [
        ({"OTEL_CAUSAL_REPLAY_PROCESS": "3", "RANK": "5"}, "web-7", 3),
        ({"RANK": "5", "KUBERNETES_SERVICE_HOST": "k"}, "web-7", 5),
        ({"KUBERNETES_SERVICE_HOST": "k"}, "my-web-7", 7),
        ({"KUBERNETES_SERVICE_HOST": "k"}, "web-6d4f9c-24567", None),
        ({"KUBERNETES_SERVICE_HOST": "k"}, "ip-10-0-0-7", None),
        ({}, "web-7", None),
    ],
)
def test_the_index_is_found_or_asked_for(recorder, monkeypatch, caplog, variables, host, index):
    for name, value in (variables | {"OTEL_CAUSAL_REPLAY_SKEW": "1ms"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    otel_causal.instrument()
    reading = start(recorder.one())
    assert (reading and reading[:3]) == (None if index is None else (SKEW, EPOCH, index))
    assert ("OTEL_CAUSAL_REPLAY_PROCESS" in caplog.text) == (index is None)


def test_an_argument_completes_the_environment_in_silence(recorder, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_CAUSAL_REPLAY_SKEW", "1ms")
    otel_causal.instrument(replay_process=4, replay_epoch="300us")
    assert start(recorder.one())[:3] == (1_200_000, 300_000, 4)
    assert not caplog.messages


@pytest.mark.parametrize(
    "setting",
    [
        {"replay_skew": 0.001},
        {"replay_epoch": "2ms"},
        {"replay_skew": "1s", "replay_epoch": "1us"},
        {"replay_process": -1},
        {"replay_process": 65536},
    ],
)
def test_a_bad_setting_leaves_only_the_replay_clock_off(recorder, caplog, setting):
    turn_on(**setting)
    span = recorder.one()
    assert stamped(span)
    assert start(span) is None
    assert "leaves the replay clock off" in caplog.text


def test_threads_and_repeated_calls_share_one_stream_of_events(recorder):
    turn_on()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: recorder.one(), range(200)))
    otel_causal.instrument()
    recorder.one()
    readings = [edge(span) for span in recorder.spans for edge in (start, end)]
    assert sorted(reading.stamp.entries[0][1] for reading in readings) == list(range(1, 403))


def test_a_forked_child_is_a_new_incarnation():
    program = """
        import os, otel_causal
        from tests.sdk.support import Recorder
        otel_causal.instrument(replay_skew="1ms", replay_process=0)
        if os.fork():
            os.wait()
        print(Recorder().one().attributes["causal.replay.end"])
    """
    child, parent = map(parse_reading, run_python(program).split())
    assert child.incarnation != parent.incarnation
