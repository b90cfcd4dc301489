"""The report, from the real `check --html` and `serve`, in a real browser."""

import pytest
from playwright.sync_api import expect

from otel_causal.report.page import render_page
from tests.interop.browser import chromium, faint_texts, overflows, visit
from tests.support.running import Sidecar, eventually, run
from tests.support.spans import Sketch, trace_id, wire
from tests.support.traffic import Traffic, drifting, steady, stepping

FLEETS = {
    "healthy": ({}, Traffic.shop),
    "offset": ({"cart-1": steady(5)}, Traffic.shop),
    "drift": ({"cart-1": drifting(2, 100)}, Traffic.shop),
    "step": ({"cart-1": stepping(0, 60, 8)}, Traffic.shop),
    "far": ({"cart-1": steady(90_000), "login-0": steady(-5)}, Traffic.shop),
    "hours": ({"cart-1": steady(-5 * 3_600_000)}, Traffic.shop),
    "one-way": ({"detect-0": steady(6)}, Traffic.pipeline),
    "browsers": ({}, Traffic.browser),
}
SKETCHES = {
    "one-clock": [Sketch("call", 0, 5), Sketch("work", 1, 2, parent="call")],
    "ends-before-start": [Sketch("call", 9, 1)],
    "instants": [Sketch("call", 5, 5), Sketch("work", 1, 1, host="b", parent="call")],
    "unnamed": [Sketch("call", 5, 9), Sketch("work", 1, 2, host=None, parent="call")],
}
REFRESH_MS = 15_000


def fleet(name):
    errors, kind = FLEETS[name]
    return Traffic(1, dict(errors)).run(kind, 500)


def report(capture):
    """The page's URL, and the first line of the text report."""
    page = capture.with_suffix(".html")
    done = run("check", capture, "--html", page)
    assert done.returncode in (0, 1), done.stderr
    return page.as_uri(), done.stdout.splitlines()[0]


def sketched(path, *sketches):
    path.write_bytes(wire(*sketches))
    return path


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    captures = [fleet(name).write(folder / f"{name}.pb") for name in FLEETS]
    captures += [sketched(folder / f"{name}.pb", *spans) for name, spans in SKETCHES.items()]
    return {capture.stem: report(capture) for capture in captures}


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 360)])
@pytest.mark.parametrize("name", [*FLEETS, *SKETCHES])
def test_opens_with_the_verdict_and_is_readable(browser, reports, name, scheme, width):
    url, verdict = reports[name]
    with visit(browser, url, scheme, width) as page:
        expect(page.locator("h1")).to_have_text(verdict)
        assert not faint_texts(page)
        assert not overflows(page)
        drawn = page.locator("main").inner_html()
        assert not [word for word in ("NaN", "Infinity", "undefined", "null") if word in drawn]


def test_follows_the_colour_scheme(browser, reports):
    background = "getComputedStyle(document.body).backgroundColor"
    with visit(browser, reports["offset"][0]) as page:
        light = page.evaluate(background)
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(background) != light


def test_shows_the_wrong_clock_first(browser, reports):
    with visit(browser, reports["drift"][0]) as page:
        titles = [
            "Clocks",
            "Incidents",
            "Habits, which are no skew",
            "Over time",
            "Hops",
            "Worst traces",
            "Replay of the worst trace",
        ]
        expect(page.locator("h2")).to_have_text(titles)
        first = page.locator("#clocks tbody tr").first
        for text in ("cart-1", "ahead", " ms to +", "ppm"):
            expect(first).to_contain_text(text)
        page.get_by_role("button", name="Show all 18 clocks").click()
        expect(page.locator("#clocks tbody tr")).to_have_count(18)


def test_says_why_it_sees_nothing(browser, reports):
    with visit(browser, reports["one-clock"][0]) as page:
        expect(page.locator(".masthead")).to_contain_text("Cannot tell")
        expect(page.locator(".caveats")).to_contain_text("No edge joins two clocks")


@pytest.mark.parametrize("name", ["offset", "drift", "step", "far", "one-way"])
def test_repaired_times_have_no_backward_arrow(browser, reports, name):
    with visit(browser, reports[name][0]) as page:
        backward = page.locator(".arrow.backward")
        for index in range(max(page.locator(".trace input").count(), 1)):
            if index:
                page.locator(".trace input").nth(index).check()
            page.get_by_label("Reported times").check()
            arrows = page.locator(".arrow").count()
            assert backward.count() > 0
            page.get_by_label("Repaired times").check()
            assert (backward.count(), page.locator(".arrow").count()) == (0, arrows)


def test_a_trace_past_the_cap_has_no_repaired_times(browser, reports):
    with visit(browser, reports["hours"][0]) as page:
        expect(page.get_by_label("Repaired times")).to_be_disabled()


def test_a_long_silence_is_cut_out(browser, reports):
    with visit(browser, reports["far"][0]) as page:
        expect(page.locator(".break")).to_have_count(1)
        assert page.locator(".span rect").first.bounding_box()["width"] > 50


def test_works_from_the_keyboard(browser, reports):
    with visit(browser, reports["offset"][0]) as page:
        first = page.locator(".witness").inner_text()
        page.locator(".trace input").first.focus()
        for key in ("ArrowRight", "Tab", "ArrowRight"):
            page.keyboard.press(key)
        expect(page.locator(".witness")).not_to_have_text(first)
        expect(page.get_by_label("Repaired times")).to_be_focused()
        expect(page.locator("#backward")).to_have_text("No backward arrows")


@pytest.mark.parametrize(
    "name",
    [
        "</script><script>window.ran = 1</script>",
        "<!--<script><img src=x onerror='window.ran = 1'>",
        "\"'&amp; {script} ${x} \\u003c café 時計",
        "__proto__",
        "wide" * 60,
    ],
)
def test_names_stay_text(browser, tmp_path, name):
    call = Sketch(name, 5, 9, host=name, resource={"service.name": name})
    url, _ = report(sketched(tmp_path / "in.pb", call, Sketch("work", 1, 2, "b", parent=name)))
    with visit(browser, url, width=400) as page:
        cells = page.locator("details tbody tr").first.locator("td").all_text_contents()
        assert cells[:3] == [name] * 3
        assert page.locator("script").count() == 2
        assert page.locator("img").count() == 0
        assert page.evaluate("window.ran") is None
        assert not overflows(page)


def test_the_shell_needs_no_view(browser, tmp_path):
    data = {"summary": "<b>Fine</b>", "status": "ok", "caveats": ["One."], "live": False}
    (tmp_path / "page.html").write_text(render_page(data, views=()), encoding="utf-8")
    with visit(browser, (tmp_path / "page.html").as_uri()) as page:
        expect(page.locator("h1")).to_have_text("<b>Fine</b>")


def refresh(page):
    drawn = page.locator("h1").element_handle()
    page.clock.fast_forward(REFRESH_MS)
    eventually(lambda: not drawn.evaluate("node => node.isConnected"))


def send(sidecar, traffic):
    sidecar.send(traffic.request(traffic.work))


def test_the_live_page_refreshes_and_keeps_the_readers_place(browser, tmp_path):
    with (
        Sidecar("--hold", "0", "--export", f"file:{tmp_path / 'out.jsonl'}") as sidecar,
        visit(browser, f"http://{sidecar.admin}/", tolerated=["ERR_CONNECTION_REFUSED"]) as page,
    ):
        expect(page.locator(".masthead")).to_contain_text("Cannot tell")
        send(sidecar, fleet("offset"))
        eventually(lambda: sidecar.get("/clocks").json()["summary"].startswith("cart-1 is"))
        refresh(page)
        expect(page.locator("h1")).to_contain_text("cart-1 is")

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


def test_the_trace_that_was_asked_about_leads_and_links_to_its_backend(browser, tmp_path):
    traffic, path = fleet("offset"), tmp_path / "page.html"
    trace = next(work.trace_id.hex() for work in traffic.work if work.host == "cart-1")
    template = 'https://jaeger.example.com/trace/{trace_id}?q="><b>'
    flags = "--trace", trace, "--trace-url", template, "--html", path
    run("check", traffic.write(tmp_path / "capture"), *flags)
    with visit(browser, path.as_uri()) as page:
        expect(page.locator("h1")).to_contain_text(f"Trace {trace} looks wrong")
        link = page.get_by_role("link", name="Open this trace")
        expect(link).to_have_attribute("href", template.replace("{trace_id}", trace))
        assert not faint_texts(page)


def test_the_live_page_links_its_traces(browser):
    with Sidecar("--hold=0", "--trace-url=https://jaeger.example.com/trace/{trace_id}") as sidecar:
        sidecar.send(wire(*SKETCHES["instants"]))
        eventually(lambda: "jaeger.example.com" in sidecar.get("/").text)
        with visit(browser, f"http://{sidecar.admin}/") as page:
            link = f"https://jaeger.example.com/trace/{trace_id('trace').hex()}"
            expect(page.get_by_role("link", name="Open this trace")).to_have_attribute("href", link)
