"""The page of a running `serve`, through an incident, in a real browser."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from otel_causal.basics import MS, SECOND
from tests.interop.browser import chromium, faint_texts, nonsense, visit
from tests.support.running import Sidecar, eventually
from tests.support.spans import START, Sketch, trace_id, wire
from tests.support.stepped import Stepped, stream
from tests.support.traffic import Traffic, steady

REFRESH_MS = 15_000


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


def refresh(page):
    drawn = page.locator("#freshness").element_handle()
    page.clock.fast_forward(REFRESH_MS)
    eventually(lambda: not drawn.evaluate("node => node.isConnected"))


def send(sidecar, traffic, since=0, until=10**6):
    """Whole traces, of those that begin between these seconds."""
    ids = {w.trace_id for w in traffic.work if not w.parent and since <= w.start / SECOND < until}
    sidecar.send(traffic.request([work for work in traffic.work if work.trace_id in ids]))


def until_it_says(sidecar, page, start):
    eventually(lambda: sidecar.get("/clocks").json()["summary"].startswith(start))
    refresh(page)
    expect(page.locator("h1")).to_contain_text(start)
    assert not nonsense(page)
    return page.locator(".masthead .badge").inner_text()


def wrong_between(since, until, ms=20):
    return lambda true: -ms * MS * (since * SECOND <= true < until * SECOND)


def select_some_text(page):
    page.locator("h1").evaluate("node => getSelection().selectAllChildren(node)")


def test_from_empty_to_healthy_to_skewed_to_fixed(browser, tmp_path):
    traffic = Traffic(1, {"cart-1": wrong_between(40, 80)}).run(Traffic.shop, 900)
    with (
        Sidecar("--hold=0", "--export", f"file:{tmp_path / 'out.jsonl'}") as sidecar,
        visit(browser, f"http://{sidecar.admin}/") as page,
    ):
        assert until_it_says(sidecar, page, f"Waiting for spans, on {sidecar.grpc}") == "Waiting"
        expect(page.locator(".caveats")).to_have_count(0)

        send(sidecar, traffic, 0, 39)
        assert until_it_says(sidecar, page, "No violations") == "All clear"
        select_some_text(page)
        refresh(page)
        expect(page.locator("#freshness")).to_have_text("Paused while text is selected")
        assert page.evaluate("`${getSelection()}`").startswith("No violations")
        page.locator(".masthead .badge").click()
        page.clock.run_for(10)
        expect(page.locator("#freshness")).to_contain_text("Live")

        select_some_text(page)
        send(sidecar, traffic, 39, 79)
        assert until_it_says(sidecar, page, "cart-1 is 20") == "Problem found"
        expect(page.locator("#wrong-now")).to_contain_text("since 2027-01-15T08:00:4")
        expect(page.locator("#wrong-now code").first).to_have_text("chronyc tracking")

        send(sidecar, traffic, 79)
        assert until_it_says(sidecar, page, "Fixed at 2027-01-15T08:01:") == "Fixed"
        expect(page.locator("#wrong-now, .caveats")).to_have_count(0)
        expect(page.locator("#wrong-earlier")).to_contain_text("cart-1 was up to 20")
        assert not faint_texts(page)


def test_during_the_first_hold_it_says_so(browser):
    with Sidecar("--hold=10m") as sidecar, visit(browser, f"http://{sidecar.admin}/") as page:
        sidecar.send(wire(Sketch("call", 0, 9), Sketch("work", 1, 2, "b", "call")))
        told = "Waiting to judge the first traces, which are held for 10 min"
        assert until_it_says(sidecar, page, told) == "Waiting"
        expect(page.locator(".caveats")).to_have_count(0)


def pages_after_a_fault(*seconds):
    traffic = Traffic(1, {"cart-1": wrong_between(60, 420)}).run(Traffic.shop, 3600, seconds=905)
    with Stepped() as sidecar:
        surveyed = stream(sidecar, traffic, every=10)
        return {
            second: sidecar.pipeline.report.page_maker()()
            for second in surveyed
            if second in seconds
        }


def test_the_past_stays_as_it_was(browser, tmp_path):
    """Six minutes of a fault, seen four minutes and eight minutes after it was mended."""
    with ThreadPoolExecutor() as thread:  # Playwright runs a loop on this one
        pages = thread.submit(pages_after_a_fault, 660, 900).result()
    for second, badge in [(660, "Fixed"), (900, "All clear")]:
        (path := tmp_path / f"{second}.html").write_text(pages[second])
        with visit(browser, path.as_uri()) as page:
            expect(page.locator(".masthead .badge")).to_have_text(badge)
            expect(page.locator("#wrong-earlier")).to_contain_text("from 2027-01-15T08:01:0")
            data = page.evaluate("JSON.parse(document.getElementById('data').textContent)")
            bars = page.locator("#time .rate").evaluate_all(
                "all => all.map((bar) => bar.classList[1][0])"
            )
            expect(page.locator(".incident")).to_have_count(1)
        assert re.fullmatch("o+p[op]{60,}o+", "".join(bars))
        assert "".join(bars).strip("o").count("o") <= 2
        assert sum(bar[2] for bar in data["bars"]) > 0.95 * 7 * 4 * (second - 15)
        for at, offset in [(30, 0), (90, -20), (240, -20), (400, -20), (450, 0), (600, 0)]:
            now = (START + at * SECOND) // MS
            pieces = dict(data["tracks"])["cart-1"]
            assert [round(p[1] / MS) for p in pieces if p[0] <= now < p[2]] == [offset], at


def test_the_worst_traces_are_the_worst_once_each_and_told_apart(browser):
    def call(name, early):
        halves = [
            Sketch(f"{name} {host}", 100 - early, 200, host, name, trace=name) for host in "bc"
        ]
        return wire(Sketch(name, 100, 300, trace=name), *halves)

    with Sidecar("--hold=0", "--trace-url=https://jaeger.example.com/{trace_id}") as sidecar:
        for number, early in enumerate([20, 50, 40, 30, 10, 5], 1):
            sidecar.send(call(f"by {early}", early))
            eventually(lambda: sidecar.total("causal_spans_exported_total") == 3 * number)  # noqa: B023
        with visit(browser, f"http://{sidecar.admin}/") as page:
            labels = page.locator(".trace label").all_inner_texts()
            assert [label.split()[3] for label in labels] == ["50.0", "40.0", "30.0"]
            link = f"https://jaeger.example.com/{trace_id('by 50').hex()}"
            expect(page.get_by_role("link", name="Open this trace")).to_have_attribute("href", link)


def test_a_refresh_keeps_the_readers_place(browser, tmp_path):
    with (
        Sidecar("--hold", "0", "--export", f"file:{tmp_path / 'out.jsonl'}") as sidecar,
        visit(browser, f"http://{sidecar.admin}/", tolerated=["ERR_CONNECTION_REFUSED"]) as page,
    ):
        send(sidecar, Traffic(1, {"cart-1": steady(5)}).run(Traffic.shop, 500))
        until_it_says(sidecar, page, "cart-1 is")
        page.get_by_role("button", name="Show all 18 clocks").click()
        page.locator(".trace input").nth(1).check()
        page.get_by_label("Repaired times").check()
        witness, place = page.locator(".witness").inner_text(), page.evaluate("scrollY")
        refresh(page)
        assert page.evaluate("scrollY") == place > 0
        expect(page.locator(".witness")).to_have_text(witness)
        expect(page.locator("#clocks tbody tr")).to_have_count(18)
        expect(page.get_by_label("Repaired times")).to_be_checked()
        expect(page.get_by_label("Repaired times")).to_be_focused()

        sidecar.stop()
        refresh(page)
        expect(page.locator("#freshness")).to_contain_text("No answer")
        expect(page.locator("h1")).to_contain_text("cart-1 is")


def test_a_link_to_a_trace_that_has_expired_says_so(browser):
    with (
        Sidecar("--hold=0") as sidecar,
        visit(browser, f"http://{sidecar.admin}/#trace=abc123&at=traces") as page,
    ):
        expect(page.locator("#absent")).to_contain_text("no longer has trace abc123")
        send(sidecar, Traffic(1, {"cart-1": steady(5)}).run(Traffic.shop, 500))
        until_it_says(sidecar, page, "cart-1 is")
        expect(page.locator("#absent")).to_contain_text("Another is shown below")
        page.locator(".trace input").nth(1).check()
        expect(page.locator("#absent")).to_have_count(0)


def test_wherever_the_keyboard_is_a_refresh_keeps_it_there_and_is_not_paused(browser):
    place = """() => {
      const node = document.activeElement;
      return [node.closest("section")?.id, node.tagName, node.dataset.key];
    }"""
    with Sidecar("--hold=0") as sidecar, visit(browser, f"http://{sidecar.admin}/") as page:
        send(sidecar, Traffic(1, {"cart-1": steady(5)}).run(Traffic.shop, 500))
        until_it_says(sidecar, page, "cart-1 is")
        page.get_by_role("button", name="Worst traces of").first.press("Enter")
        tags = set()
        for key in ["Shift", *["Tab"] * 4, *["Shift+Tab"] * 30]:
            page.keyboard.press(key)
            before = page.evaluate(place)
            refresh(page)
            assert page.evaluate(place) == before
            expect(page.locator("#freshness")).to_contain_text("Live")
            tags.add(before[1])
        assert tags >= {"H2", "CODE", "BUTTON", "INPUT"}
