"""The real UIs of Jaeger and Zipkin, in Chromium, through the proxy."""

import re
from contextlib import ExitStack

import pytest
import requests
from playwright.sync_api import expect

from otel_causal.basics import MS, US
from tests.interop.browser import chromium
from tests.interop.jaeger import running_old_jaeger
from tests.interop.zipkin import running_zipkin
from tests.support.proxying import proxying
from tests.support.running import eventually, run
from tests.support.spans import START
from tests.support.traffic import Traffic, steady

WRONG, NOTE = (
    "cart-1",
    re.compile(r"otel-causal moved this span 2\.00 s later\. The clock of cart-1"),
)


def chain(traffic, at):
    """The cart's call begins last, but its clock says that it began first."""
    web = traffic._begin(traffic._host("web"), 2, at)
    for number, service in enumerate(("login", "cart", "stock")):
        traffic.call(web.host, traffic._host(service), at + (number + 1) * 20 * MS)
        traffic.work[-2].parent = web
        for work in traffic.work[-2:]:
            work.trace_id = web.trace_id
    web.end = at + 100 * MS


TRAFFIC = Traffic(3, {WRONG: steady(-2000)}).run(chain, 300, seconds=60)
SKEWED = next(work for work in TRAFFIC.work[1000:] if work.host == WRONG)
TRACE = SKEWED.trace_id.hex()
TRUE_STARTS = {w.span_id.hex(): START + w.start for w in TRAFFIC.work if w.trace_id.hex() == TRACE}


@pytest.fixture(scope="module")
def browser():
    with chromium() as one:
        yield one


def stored_in(stack, running):
    backend = stack.enter_context(running)
    backend.send(*TRAFFIC.requests())
    return f"http://{backend.api}"


def assert_true(starts):
    assert starts.keys() == TRUE_STARTS.keys()
    assert max(abs(starts[key] * US - true) for key, true in TRUE_STARTS.items()) < MS


def repaired_file(tmp_path, output_format):
    flags = "--trace", TRACE, "--format", output_format, "-o", tmp_path / "trace.json"
    assert run("repair", TRAFFIC.write(tmp_path / "spans.pb"), *flags).returncode == 0
    return tmp_path / "trace.json"


def assert_jaeger_shows_it_repaired(page):
    bar = page.locator(".span-row", has_text="cart server").locator(".SpanBar--bar")
    caller = page.locator(".span-row", has_text="web client").nth(1).locator(".SpanBar--bar")
    inner, outer = bar.bounding_box(), caller.bounding_box()
    assert outer["x"] - 1 <= inner["x"] <= outer["x"] + outer["width"]
    page.get_by_text("cart server").click()
    page.locator(".AccordianWarnings--label").click()
    expect(page.get_by_text(NOTE)).to_be_visible()


@pytest.mark.parametrize("adjuster", ["0s", "1h"])
def test_jaegers_ui(browser, adjuster, tmp_path):
    with ExitStack() as stack:
        jaeger = stored_in(stack, running_old_jaeger(adjuster))
        last = f"{jaeger}/api/traces/{TRAFFIC.work[-1].trace_id.hex()}"
        eventually(lambda: requests.get(last, timeout=30).ok)
        proxy = stack.enter_context(proxying(jaeger, "--max-wait=60s"))
        page = stack.enter_context(browser.new_page())
        with page.expect_response(f"**/api/traces/{TRACE}", timeout=90_000) as asked:
            page.goto(f"{proxy}/trace/{TRACE}")
        spans = asked.value.json()["data"][0]["spans"]
        assert_true({span["spanID"]: span["startTime"] for span in spans})
        assert_jaeger_shows_it_repaired(page)

        at = (START + SKEWED.parent.start) // US
        page.goto(f"{proxy}/search?service=web&start={at - 50_000}&end={at + 50_000}&limit=20")
        page.locator(f'a[href$="/trace/{TRACE}"]').first.click()
        assert_jaeger_shows_it_repaired(page)

        page.goto(f"{jaeger}/search")
        page.get_by_text("JSON File").click()
        page.set_input_files("input[type=file]", repaired_file(tmp_path, "jaeger"))
        page.locator(f'a[href$="/trace/{TRACE}"]').first.click()
        assert_jaeger_shows_it_repaired(page)

        raw = f"/api/traces/{TRACE}?raw=true"
        assert len({requests.get(url + raw, timeout=30).content for url in (jaeger, proxy)}) == 1


def assert_zipkin_shows_it_repaired(page):
    page.get_by_text("cart server").first.click()
    expect(page.get_by_text(NOTE)).to_be_visible()
    expect(page.get_by_text("100.000ms").first).to_be_visible()  # the whole trace's duration


def test_zipkins_ui(browser, tmp_path):
    with ExitStack() as stack:
        zipkin = stored_in(stack, running_zipkin())
        proxy = stack.enter_context(proxying(zipkin, "--max-wait=60s"))
        page = stack.enter_context(browser.new_page())
        with page.expect_response(f"**/api/v2/trace/{TRACE}", timeout=90_000) as asked:
            page.goto(f"{proxy}/zipkin/traces/{TRACE}")
        assert_true({span["id"]: span["timestamp"] for span in asked.value.json()})
        assert_zipkin_shows_it_repaired(page)

        page.goto(proxy)
        assert page.url.startswith(f"{proxy}/zipkin")
        page.set_input_files("input[type=file]", repaired_file(tmp_path, "zipkin"))
        assert_zipkin_shows_it_repaired(page)
