"""`--from` with a backend that is guarded, busy, broken or something else."""

import gzip
import json
import ssl
import threading
import time

import pytest
import trustme

import otel_causal
from otel_causal.basics import MS, SECOND
from otel_causal.sources.backends import client
from otel_causal.sources.backends.backend import Backend, trace_id_of
from otel_causal.units import moment
from tests.support.backends import Server, Tempo
from tests.support.running import GrpcBackend, free_address, run
from tests.support.spans import START, Sketch, trace_id, wire

SECRET = "hunter2-token"
PERIOD = "--since", START - 60 * SECOND, "--until", START + 60 * SECOND
NANOSECONDS = {"since_ns": PERIOD[1], "until_ns": PERIOD[3]}
SKEWED = [wire(Sketch("call", 5, 9), Sketch("work", 1, 2, "b", "call"))]


def check(url, *flags, **options):
    done = run("check", "--from", url, *PERIOD, *flags, **options)
    assert SECRET not in done.stdout + done.stderr
    return done


def refusal(url, *flags, **options):
    done = check(url, *flags, **options)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done
    return done.stderr


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(client, "_RETRYING", (0, 0))


ANSWERS = {
    "not a known backend.s query API: HTTP 404": (404, b"no"),
    "a web page, as a login page is": (200, b"\n<!doctype html><title>Sign in</title>"),
    "JSON of another shape": (200, {"status": "fine"}),
    "not JSON, or is cut short": (200, b'{"data": ["cart"'),
    "HTTP 401 from /api/v3/services: bad key \\*\\*\\*. It refused": (
        401,
        f"bad key {SECRET}".encode(),
    ),
    "HTTP 500 from /api/v3/services: disk full": (500, b"disk\nfull"),
    "HTTP 503 .* 4 times in a row": (503, b""),
    "asks to wait 86,400 s": (429, b"", {"Retry-After": 86400}),
    "redirects again and again": (302, b"", {"Location": "/again"}),
    "cut short, 4 times": (200, b"{", {"Content-Length": 99, "Connection": "close"}),
    "over --max-answer": (200, gzip.compress(bytes(2**21)), {"Content-Encoding": "gzip"}),
}


@pytest.mark.parametrize(("cause", "answer"), ANSWERS.items(), ids=range(len(ANSWERS)))
def test_a_bad_answer_is_named(no_pauses, cause, answer):
    with Server(lambda _: answer) as server:
        source = Backend(server.url, headers={"X-Key": SECRET}, max_answer=2**20)
        with pytest.raises(otel_causal.InputError, match=f"^{server.url}: .*{cause}"):
            otel_causal.check(source)


def test_what_is_no_web_server_is_named():
    assert "cannot connect: Connection refused" in refusal(f"http://me:{SECRET}@{free_address()}")
    assert "with http:// or https://" in refusal(f"me:{SECRET}@jaeger:16686")
    with GrpcBackend() as other:
        assert "not HTTP/1.1" in refusal(f"http://{other.address}")
    with Server() as plain:
        assert "use http://" in refusal(plain.url.replace("http", "https"))


def test_a_backend_that_hangs_times_out():
    done = threading.Event()
    with Server(lambda _: done.wait(60) and None) as server:
        assert "no whole answer in 0.2 s (--timeout)" in refusal(server.url, "--timeout=200ms")
        done.set()


def test_a_failure_half_way_gives_no_verdict_and_no_file(tmp_path):
    def fault(request):
        return request.route.startswith("/api/v2/traces/") and (500, b"too many open files")

    with Tempo(SKEWED, fault=fault) as tempo:
        assert "too many open files" in refusal(tempo.url, "--save", tmp_path / "saved")
    assert list(tmp_path.iterdir()) == []


def test_an_empty_period_is_not_healthy():
    with Tempo([]) as tempo:
        assert "so nothing was checked" in refusal(tempo.url)
        assert "not Zipkin's query API" in refusal(tempo.url, "--backend=zipkin")


def test_a_busy_backend_is_left_alone_for_as_long_as_it_asks():
    def fault(request):
        times.append(time.monotonic())
        return len(times) <= 2 and (429, b"", {"Retry-After": 1 + (len(times) == 1)})

    times = []
    with Tempo(SKEWED, fault=fault) as tempo:
        assert otel_causal.check(tempo.url, **NANOSECONDS).spans == 2
    assert times[1] - times[0] > 1.9  # where it would otherwise pause for 0.5 s


def test_headers_and_a_login_are_sent_and_never_shown(tmp_path):
    outputs = "--html", tmp_path / "page", "--save", tmp_path / "saved", "--format=json"
    with Tempo(SKEWED) as tempo:
        url = tempo.url.replace("//", f"//me:{SECRET}@")
        env = {"OTEL_CAUSAL_HEADER": f"X-Key={SECRET}, X-Scope-OrgID: a|b"}
        assert check(url, *outputs, env=env).returncode == 1
        assert "in quotes" in refusal(tempo.url, "--header", "Authorization:", "Bearer", SECRET)
        assert "header 1 is not" in refusal(tempo.url, "--header", f"Bearer {SECRET}")
    sent = {(h["X-Key"], h["X-Scope-OrgID"], h["Authorization"][:6]) for *_, h in tempo.requests}
    assert sent == {(SECRET, "a|b", "Basic ")}
    assert not any(SECRET in path.read_text() for path in tmp_path.iterdir())
    assert SECRET not in repr(Backend(url, headers={"key": SECRET}))


def test_a_redirect_is_followed_only_within_the_server():
    def within(request):
        return request.route.startswith("/old") and (308, b"", {"Location": request.path[4:]})

    with Tempo(SKEWED, fault=within) as tempo:
        assert check(f"{tempo.url}/old", "--header", f"X-Key: {SECRET}").returncode == 1
        assert {headers["X-Key"] for *_, headers in tempo.requests} == {SECRET}
        tempo.requests.clear()
        with Server(lambda _: (302, b"", {"Location": f"{tempo.url}/?{SECRET}"})) as door:
            assert f"redirects to {tempo.url}," in refusal(door.url, "--header", f"X-Key: {SECRET}")
        assert tempo.requests == []


def test_a_private_authority_is_trusted_when_it_is_given(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with Tempo(SKEWED, tls=tls) as tempo:
        assert "certificate is not trusted" in refusal(tempo.url)
        assert check(tempo.url, "--ca-file", tmp_path / "ca.pem").returncode == 1


def test_the_proxy_variables_are_obeyed():
    with Tempo(SKEWED) as proxy:
        env = {"http_proxy": proxy.url, "no_proxy": ""}
        assert check("http://tempo.invalid:3200", env=env).returncode == 1
    assert {headers["Host"] for *_, headers in proxy.requests} == {"tempo.invalid:3200"}


def test_a_proxy_s_login_is_never_shown():
    with Server(lambda request: (407, request.headers["Proxy-Authorization"].encode())) as proxy:
        env = {"http_proxy": proxy.url.replace("//", f"//me:{SECRET}@"), "no_proxy": ""}
        assert refusal("http://tempo.invalid", env=env).endswith("/services: *** ***\n")


def test_traces_are_linked_by_the_template():
    template = 'https://grafana.example.com/explore?left={"query":"{trace_id}"}'
    link = template.replace("{trace_id}", trace_id("trace").hex())
    with Tempo(SKEWED) as tempo:
        assert f"\n  {link}\n" in check(tempo.url, "--trace-url", template).stdout
        (violation,) = json.loads(check(tempo.url, "--format=json").stdout)["violations"]
        assert violation["trace_url"] is None
        for bad in ("javascript:{trace_id}", f"https://me:{SECRET}@a/{{trace_id}}", "https://a/"):
            assert "with {trace_id}" in refusal(tempo.url, "--trace-url", bad)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["check"], "give a FILE, or"),
        (["check", "http://jaeger:16686"], "as --from URL"),
        (["check", "x", "--service=cart"], "--service goes with --from"),
        (["check", "x", "--trace=xyz"], "up to 32 hex digits"),
        (["check", "x", "--since=5 minutes"], "a duration back from now"),
        (["repair", "x", "--since=1h", "-o", "y"], "files are repaired whole"),
        (["repair", "--from=http://a.invalid", "--save=y", "-o", "y"], "--save writes y too"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(tmp_path, arguments, told):
    done = run(*arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert told in done.stderr


@pytest.mark.parametrize(
    ("pasted", "root", "trace"),
    [
        ("http://j:16686/trace/0ABC?uiFind=x", "http://j:16686", "0abc"),
        ("https://ops/jaeger/trace/abc/", "https://ops/jaeger", "abc"),
        ("http://z:9411/zipkin/traces/abc#a", "http://z:9411/zipkin", "abc"),
        ("http://z:9411/api/v2/trace/abc", "http://z:9411", "abc"),
        ("http://j:16686/search?service=a/trace/b", "http://j:16686", None),
        ("http://z:9411/zipkin/?lookback=15m", "http://z:9411/zipkin", None),
        ("http://search", "http://search", None),
        ("http://api/", "http://api", None),
        ("https://g/api/datasources/proxy/uid/t/", "https://g/api/datasources/proxy/uid/t", None),
    ],
)
def test_the_address_of_a_page_gives_the_backend(pasted, root, trace):
    assert Backend(pasted).root == root
    assert not trace or trace_id_of(pasted) == trace


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1h", 3600),
        ("1h30m", 5400),
        ("2d", 172_800),
        ("now", 0),
        ("now-90s", 90),
        ("-5m", 300),
        ("+2h", -7200),
    ],
)
def test_a_duration_counts_back_from_now(monkeypatch, text, seconds):
    monkeypatch.setattr(time, "time_ns", lambda: START)
    assert moment(text) == START - seconds * SECOND


def test_the_period_is_the_last_hour_unless_it_is_given():
    ago = (time.time_ns() - START) / MS
    minutes = [
        wire(Sketch("s", ago - m * 6e4, ago - m * 6e4, trace=str(m))) for m in (5, 50, 70, 200)
    ]
    with Tempo(minutes) as tempo:
        for flags, count in [([], 2), (["--since=2h"], 3), (["--until=30m"], 2)]:
            done = run("check", "--from", tempo.url, *flags, "--format=json")
            assert json.loads(done.stdout)["traces"] == count


def test_a_saved_or_repaired_sample_still_says_that_it_is_one(tmp_path):
    saved, repaired = tmp_path / "saved", tmp_path / "repaired"
    traces = [wire(Sketch("call", n, n + 1, trace=f"t{n}")) for n in range(40)]
    with Tempo(traces) as tempo:
        check(tempo.url, "--max-traces=20", "--save", saved)
        check(tempo.url, "--save", tmp_path / "whole")
    run("repair", saved, "-o", repaired)
    for path in (saved, repaired):
        assert "Read a sample of" in run("check", path).stdout
    assert "sample" not in run("check", tmp_path / "whole").stdout
    saved.write_text(saved.read_text().replace('"version": 2', '"version": 3'))
    assert "a later release" in run("check", saved).stderr


def test_a_tempo_that_searches_none_of_the_last_30_s_gives_the_rest():
    now = (time.time_ns() - START) // MS
    traces = [
        wire(Sketch("s", now - 100 * n, now - 100 * n + 1, trace=f"t{n}")) for n in range(400, 700)
    ]
    with Tempo(traces) as tempo:
        report = otel_causal.check(tempo.url, since_ns=time.time_ns() - 300 * SECOND)
    assert report.traces == 300
