"""The proxy, before a stand-in for Tempo. tests/interop has it before Jaeger and Zipkin."""

import gzip
import http.client
import json
import threading
import time
from urllib.parse import urlsplit

import pytest
import requests
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import MS, US
from otel_causal.proxy.answers import Route, opened
from otel_causal.proxy.edits import Plan, apply
from otel_causal.settings import Settings
from otel_causal.spans.json_format import from_json
from otel_causal.spans.wire import varint
from tests.support.backends import INSPECTED_BYTES, PROTOBUF, Server, Tempo
from tests.support.proxying import proxying
from tests.support.running import eventually, free_address, run
from tests.support.spans import START, attributes_of, examined, spans_of
from tests.support.traffic import Traffic, steady

WRONG = "price-1"
TRAFFIC = Traffic(1, {WRONG: steady(40)}).run(Traffic.shop, 200, seconds=60)
REQUESTS = TRAFFIC.requests()
SKEWED_IDS = [*dict.fromkeys(work.trace_id for work in TRAFFIC.work if work.host == WRONG)]
SKEWED = SKEWED_IDS[0].hex()
HEALTHY = next(work.trace_id for work in TRAFFIC.work if work.trace_id not in SKEWED_IDS).hex()
WORK = {work.span_id: work for work in TRAFFIC.work}


@pytest.fixture(scope="module")
def tempo():
    with Tempo(REQUESTS) as backend:
        yield backend


@pytest.fixture(scope="module")
def proxy(tempo):
    with proxying(tempo.url, "--max-wait=60s") as url:
        yield url


def get(url, **headers):
    return requests.get(url, headers=headers, timeout=90, allow_redirects=False)


def spans_in(reply):
    if reply.headers.get("Content-Type") != PROTOBUF:
        document = reply.json()
        data = from_json("traces", document.get("trace", document))
    elif "/v2/" in reply.url:
        length, start = varint(reply.content, 1)
        data = reply.content[start : start + length]
        assert reply.content[start + length :] == INSPECTED_BYTES
    else:
        data = reply.content
    return spans_of(ExportTraceServiceRequest.FromString(data))


def notes_in(reply):
    notes = (attributes_of(span).get("causal.note") for span in spans_in(reply))
    return [*filter(None, notes)]


ROUTES = [
    ("/api/v2/traces/{}", PROTOBUF),
    ("/api/traces/{}", PROTOBUF),
    ("/api/v2/traces/{}?span_pruning=false", "application/json"),
    ("/api/traces/{}", "application/json"),
]


@pytest.mark.parametrize(("route", "accept"), ROUTES)
def test_only_the_wrong_clocks_spans_move_and_each_says_why(proxy, route, accept):
    spans = spans_in(get(proxy + route.format(SKEWED), Accept=accept))
    assert len(spans) == sum(work.trace_id.hex() == SKEWED for work in TRAFFIC.work)
    for span in spans:
        work, told = WORK[span.span_id], attributes_of(span)
        by = span.start_time_unix_nano - TRAFFIC.reading(work, work.start)
        assert span.end_time_unix_nano - TRAFFIC.reading(work, work.end) == by
        assert span.events[0].time_unix_nano == span.start_time_unix_nano
        if work.host == WRONG:
            assert (abs(by + 40 * MS) < 100 * US, told["causal.shift_ns"]) == (True, by)
            assert "moved this span 40.0 ms earlier. The clock of price-1 is" in told["causal.note"]
        else:
            assert (by, [key for key in told if key.startswith("causal.")]) == (0, [])


@pytest.mark.parametrize(
    "path",
    [
        *(route.format(HEALTHY) for route, _ in ROUTES),
        f"/api/traces/{SKEWED}?raw=true",
        "/api/traces/abc",
        "/api/search?q=%7B%7D&start=1&end=2",
        "/nothing/here%2Fat%20all",
    ],
)
@pytest.mark.parametrize("accept", [PROTOBUF, "application/json"])
def test_all_else_passes_byte_for_byte(tempo, proxy, path, accept):
    ours, theirs = (get(url + path, Accept=accept) for url in (proxy, tempo.url))
    assert (ours.status_code, ours.content) == (theirs.status_code, theirs.content)


def test_a_period_is_fetched_once(tempo, proxy):
    get(f"{proxy}/api/traces/{SKEWED}")
    before = len(tempo.requests)
    for trace_id in SKEWED_IDS[1:6]:
        assert notes_in(
            get(f"{proxy}/api/traces/{trace_id.hex()}", **{"X-Request-Id": str(before)})
        )
    assert len(tempo.requests) == before + 5


@pytest.mark.parametrize("header", ["X-Scope-OrgID", "Authorization", "Cookie", "X-Anything"])
def test_one_users_verdicts_are_never_anothers(header):
    """The second may read this trace, and nothing that would judge it."""

    def fault(request):
        is_search = "search" in request.route
        return is_search and request.headers[header] != "first" and (403, b"not for you")

    with Tempo(REQUESTS, fault=fault) as tempo, proxying(tempo.url, "--max-wait=60s") as proxy:
        first, second = (
            notes_in(get(f"{proxy}/api/traces/{SKEWED}", **{header: user}))
            for user in ("first", "second")
        )
    assert "moved this span" in first[0]
    assert [("did not check" in note, "403" in note) for note in second] == [(True, True)]


def test_a_cookie_that_one_user_is_given_is_not_sent_for_the_next():
    with Server(lambda _: (200, b"", {"Set-Cookie": "login=secret"})) as backend:
        with proxying(backend.url.replace("127.0.0.1", "localhost")) as proxy:
            assert [get(proxy).cookies["login"] for _ in range(2)] == ["secret"] * 2
        assert [headers["Cookie"] for *_, headers in backend.requests] == [None, None]


def test_a_slow_analysis_gives_the_stored_trace_with_a_note_and_goes_on():
    may_answer = threading.Event()
    tempo = Tempo(REQUESTS, fault=lambda asked: "search" in asked.route and not may_answer.wait(60))
    with tempo, proxying(tempo.url, "--max-wait=500ms") as proxy:
        url = f"{proxy}/api/traces/{SKEWED}"
        reply = get(url)
        assert ["took over 500.0 ms" in note for note in notes_in(reply)] == [True]
        for span in spans_in(reply):
            work = WORK[span.span_id]
            assert span.start_time_unix_nano == TRAFFIC.reading(work, work.start)
        may_answer.set()
        eventually(lambda: "moved this span" in notes_in(get(url))[0], 60)


def test_an_answer_past_the_limit_is_streamed_as_it_is(tempo):
    with proxying(tempo.url, "--max-answer=1KiB") as proxy:
        ours, theirs = (get(f"{url}/api/traces/{SKEWED}").content for url in (proxy, tempo.url))
    assert (ours, len(ours) > 1024) == (theirs, True)


def test_a_compressed_answer_is_repaired_or_else_stays_compressed():
    def compressed(request):
        status, document = tempo.answer(request.route, request.query)
        body = gzip.compress(json.dumps(document).encode(), mtime=0)
        return status, body, {"Content-Encoding": "gzip", "ETag": '"stored"'}

    with (tempo := Tempo(REQUESTS, fault=compressed)), proxying(tempo.url, "--max-wait=60s") as url:
        skewed, healthy = (get(f"{url}/api/traces/{one}") for one in (SKEWED, HEALTHY))
    assert ("moved this span" in notes_in(skewed)[0], "ETag" in skewed.headers) == (True, False)
    assert (healthy.headers["Content-Encoding"], notes_in(healthy)) == ("gzip", [])


@pytest.mark.parametrize(
    "answer",
    [
        (200, b"<html>Please log in</html>", {"Content-Type": "text/html"}),
        (200, b'{"data": [{"spans": [{"traceID": 7}]}]}', {}),
        (200, b"\xff\xff", {"Content-Type": PROTOBUF}),
        (200, b"[" * 100_000, {}),
        (401, b"who are you", {"WWW-Authenticate": "Basic"}),
        (302, b"", {"Location": "https://login.invalid/"}),
        (500, b"broken", {}),
    ],
    ids=lambda answer: f"{answer[0]} {answer[1][:10]}",
)
def test_errors_and_login_pages_pass_as_they_are(tempo, proxy, answer, monkeypatch):
    monkeypatch.setattr(tempo, "fault", lambda _: answer)
    reply = get(f"{proxy}/api/traces/{SKEWED}")
    assert (reply.status_code, reply.content) == answer[:2]
    assert answer[2].items() <= dict(reply.headers).items()


def test_it_stays_under_its_backends_path_and_keeps_redirects_on_itself():
    def ask(target):
        connection = http.client.HTTPConnection(urlsplit(proxy).netloc, timeout=30)
        connection.request("GET", target)
        reply = connection.getresponse()
        return reply.status, reply.headers["Location"]

    backend = Server(lambda _: (302, b"", {"Location": f"{backend.url}/ui/next"}))
    with backend, Server() as other, proxying(f"{backend.url}/ui") as proxy:
        assert [ask("/ui/a"), ask("/b"), ask(f"{other.url}/c")] == [(302, "/ui/next")] * 3
        assert {ask(path)[0] for path in ("/ui/../admin", "/ui/%2e%2e/admin")} == {400}
    assert ([route for route, *_ in backend.requests], other.requests) == (
        ["/ui/a", "/ui/b", "/ui/c"],
        [],
    )


def test_a_backend_that_is_down_is_named():
    with proxying(backend := f"http://{free_address()}") as proxy:
        began, reply = time.monotonic(), get(proxy)
    assert (reply.status_code, time.monotonic() - began < 30) == (502, True)
    assert f"has no answer from {backend}: cannot connect" in reply.text


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        ([], "give the backend's address"),
        (["--from=jaeger:16686"], "with http://"),
        (["--from=http://me:a-secret@127.0.0.1:1"], "every user would share"),
    ],
)
def test_what_it_cannot_do_stops_start_up(flags, told):
    done = run("proxy", f"--listen={free_address()}", *flags)
    assert (done.returncode, told in done.stderr, "a-secret" in done.stderr) == (2, True, False)


def edited(document, survey):
    answer = opened(json.dumps(document).encode(), "application/json", Route("", False))
    plan = Plan(answer.as_otlp(), Settings())
    apply([edit for batch in plan.batches for edit in plan.edits(batch, survey)], answer.spans)
    return json.loads(answer.encode())


def test_zipkins_halves_under_one_id_move_apart_with_their_late_parts():
    def record(host, **fields):
        endpoint = {"serviceName": host.partition("-")[0]}
        return {"traceId": "a" * 16, "id": "b" * 16, "localEndpoint": endpoint, **fields}

    at = START // US + 30_000_000
    client, server, late = edited(
        [
            record(
                "cart-0", kind="CLIENT", timestamp=at, duration=3000, tags={"host.name": "cart-0"}
            ),
            record(
                WRONG,
                kind="SERVER",
                timestamp=at + 41_000,
                duration=1000,
                tags={"host.name": WRONG},
            ),
            record(WRONG, annotations=[{"timestamp": at + 41_500, "value": "late"}]),
        ],
        examined(*REQUESTS).survey,
    )
    assert (client["timestamp"], "causal.note" in client["tags"]) == (at, False)
    assert abs(server["timestamp"] - at - 1000) < 100
    assert late["annotations"][0]["timestamp"] == server["timestamp"] + 500
