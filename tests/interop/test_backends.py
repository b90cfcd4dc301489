"""`--from` on a real Jaeger 2, Jaeger 1.31 and Zipkin, beside the same spans in a file."""

import json
from collections import Counter
from functools import partial

import pytest
import requests

import otel_causal
from otel_causal.basics import SECOND, US
from tests.interop.jaeger import running_jaeger, running_old_jaeger
from tests.interop.zipkin import running_zipkin
from tests.support.running import eventually, run
from tests.support.spans import START, spans_of
from tests.support.traffic import Traffic, steady, stepping

SECONDS = 600
PERIOD = "--since", START - 1800 * SECOND, "--until", START + 1800 * SECOND
BACKENDS = {
    "Jaeger 2": running_jaeger,
    "Jaeger 2 that adjusts": partial(running_jaeger, "1h"),
    "Jaeger 1.31": running_old_jaeger,
    "Jaeger 1.31 that adjusts": partial(running_old_jaeger, "1h"),
    "Zipkin": running_zipkin,
}


@pytest.fixture(scope="module")
def fleet():
    errors = {"cart-0": steady(-25), "price-2": steady(90_000), "login-1": stepping(0, 300, 12)}
    return Traffic(1, errors).run(Traffic.shop, 1200, SECONDS)


@pytest.fixture(scope="module")
def on_file(fleet, tmp_path_factory):
    return report(fleet.write(tmp_path_factory.mktemp("fleet") / "sent"))


@pytest.fixture(scope="module", params=BACKENDS)
def url(request, fleet):
    with BACKENDS[request.param]() as backend:
        backend.send(*fleet.requests())
        url, last = f"http://{backend.api}", max(fleet.work, key=lambda work: work.end)
        api = "/api/v2/trace" if request.param == "Zipkin" else "/api/traces"
        newest = f"{url}{api}/{last.trace_id.hex()}?raw=true"
        eventually(lambda: last.span_id.hex() in requests.get(newest, timeout=60).text)
        yield url


def report(*arguments):
    done = run("check", *arguments, "--format", "json")
    assert done.returncode == 1, done.stderr
    return json.loads(done.stdout)


def verdicts(found):
    return {clock["id"]: clock["verdict"] for clock in found["clocks"]}


def violations(found):
    """Less those that a cut to microseconds could make or hide."""
    return {(v["rule"], v["span_id"]) for v in found["violations"] if v["by_ns"] > 5 * US}


def test_every_span_is_read_and_the_verdicts_are_those_of_the_file(url, on_file, tmp_path):
    found = report("--from", url, *PERIOD, "--save", tmp_path / "saved")
    assert found["traces"] == on_file["traces"] > 2000
    assert (found["spans"], found["edges"]) == (on_file["spans"], on_file["edges"])
    assert (verdicts(found), violations(found)) == (verdicts(on_file), violations(on_file))
    wrong = {name: verdict for name, verdict in verdicts(found).items() if verdict != "ok"}
    assert wrong.items() >= {"cart-0": "behind", "price-2": "ahead", "login-1": "ahead"}.items()
    (fetched,) = found["fetched"]
    assert (fetched["is_sample"], fetched["missing"]) == (False, [])
    assert found["caveats"] == on_file["caveats"]
    again = report(tmp_path / "saved")
    assert (again["spans"], again["clocks"]) == (found["spans"], found["clocks"])
    assert "were adjusted" not in (tmp_path / "saved").read_text()


def test_a_sample_is_spread_over_the_period_and_names_the_same_clocks(url, fleet, tmp_path):
    found = report("--from", url, *PERIOD, "--max-traces", 600, "--save", tmp_path / "saved")
    assert (found["traces"], found["fetched"][0]["is_sample"]) == (600, True)
    assert "a sample of 600 traces" in found["caveats"][0]
    blamed = {name for name, verdict in verdicts(found).items() if verdict in ("ahead", "behind")}
    assert blamed == set(fleet.errors)
    read = {span.trace_id for span in spans_of(*otel_causal.repair(tmp_path / "saved"))}
    roots = [work for work in fleet.work if work.trace_id in read and not work.parent]
    minutes = Counter(work.start // (60 * SECOND) for work in roots)
    assert all(20 <= minutes[minute] <= 150 for minute in range(SECONDS // 60)), minutes


def test_a_link_opens_the_backend_and_can_be_pasted_back(url, on_file):
    found = report("--from", url, *PERIOD, "--max-traces", 300)
    violation = next(v for v in found["violations"] if v["blamed_clock"] == "cart-0")
    page = requests.get(violation["trace_url"], timeout=60)
    assert (page.status_code, page.headers["Content-Type"][:9]) == (200, "text/html")
    asked = report("--trace", violation["trace_url"] + "?uiFind=cart")
    assert asked["trace"]["trace_id"] == violation["trace_id"]
    assert "cart-0 is 2" in asked["trace"]["summary"]
    # Four traces a second for four minutes, or for two if it is at an end of the run.
    assert 350 < asked["traces"] < 1200


def test_a_service_narrows_it(url, fleet):
    through = {work.trace_id for work in fleet.work if work.host.startswith("login")}
    assert report("--from", url, *PERIOD, "--service", "login")["traces"] == len(through)
    done = run("check", "--from", url, *PERIOD, "--service", "logni")
    assert (done.returncode, done.stdout) == (2, "")
    assert "the services that it knows are cart, login" in done.stderr


def test_an_empty_period_or_an_absent_trace_is_an_error(url):
    for flags, told in [
        (
            ["--since", START - 9000 * SECOND, "--until", START - 8000 * SECOND],
            "gave no trace from",
        ),
        (["--trace", "abc"], f"has no trace {'abc':0>32}"),
    ]:
        done = run("check", "--from", url, *flags)
        assert (done.returncode, done.stdout) == (2, "")
        assert told in done.stderr


def test_repair_and_replay_read_it_too(url, fleet, tmp_path):
    minute = "--since", START + 200 * SECOND, "--until", START + 260 * SECOND
    done = run("repair", "--from", url, *minute, "-o", tmp_path / "out")
    assert "Read every trace" in done.stderr
    assert "0 violations left" in done.stdout
    trace = fleet.work[0].trace_id
    done = run("replay", "--from", url, "--trace", trace.hex(), "--format", "json")
    assert len(json.loads(done.stdout)["order"]) == 2 * sum(w.trace_id == trace for w in fleet.work)
