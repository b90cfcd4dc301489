"""The report, from the real `check --html` and `serve`, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from otel_causal.report.headline import Headline
from otel_causal.report.page import render_page
from tests.interop.browser import chromium, faint_texts, nonsense, off_to_one_side, overflows, visit
from tests.support.inference import Service
from tests.support.running import run
from tests.support.spans import Sketch, wire
from tests.support.traffic import Traffic, drifting, steady, stepping

FLEETS = {
    "healthy": ({}, Traffic.shop),
    "offset": ({"cart-1": steady(5)}, Traffic.shop),
    "drift": ({"cart-1": drifting(2, 100)}, Traffic.shop),
    "step": ({"cart-1": stepping(0, 60, 8)}, Traffic.shop),
    "far": ({"cart-1": steady(90_000), "login-0": steady(-5)}, Traffic.shop),
    "hours": ({"cart-1": steady(-5 * 3_600_000)}, Traffic.shop),
    "set back": ({"web-1": stepping(0, 60, -3_600_000)}, Traffic.shop),
    "one-way": ({"detect-0": steady(6)}, Traffic.pipeline),
    "browsers": ({}, Traffic.browser),
}
SKETCHES = {
    "one-clock": [Sketch("call", 0, 5), Sketch("work", 1, 2, parent="call")],
    "ends-before-start": [Sketch("call", 9, 1)],
    "instants": [Sketch("call", 5, 5), Sketch("work", 1, 1, host="b", parent="call")],
    "unnamed": [Sketch("call", 5, 9), Sketch("work", 1, 2, host=None, parent="call")],
}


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
        assert not nonsense(page)


def test_follows_the_colour_scheme(browser, reports):
    background = "getComputedStyle(document.body).backgroundColor"
    with visit(browser, reports["offset"][0]) as page:
        light = page.evaluate(background)
        page.emulate_media(color_scheme="dark")
        assert page.evaluate(background) != light


def test_shows_the_wrong_clock_first(browser, reports):
    with visit(browser, reports["drift"][0]) as page:
        titles = [
            "Wrong when last seen",
            "Clocks",
            "Over time",
            "Hops",
            "Worst traces",
            "Habits, which are no skew",
            "Where a request's time goes",
            "Replay of the first trace",
            "Are two events ordered?",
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
        told = "a shift of 5 h, which is past --max-shift, 1 h"
        expect(page.locator("#unrepaired")).to_contain_text(told)
        expect(page.locator(".concern")).to_contain_text("past --max-shift")


def test_a_long_silence_is_cut_out(browser, reports):
    with visit(browser, reports["far"][0]) as page:
        expect(page.locator(".break")).to_have_count(1)
        assert page.locator(".span rect").first.bounding_box()["width"] > 50


def test_works_from_the_keyboard(browser, reports):
    with visit(browser, reports["offset"][0]) as page:
        page.context.grant_permissions(["clipboard-read"])
        first = page.locator("[data-key=trace-id]").inner_text()
        page.locator(".trace input").first.focus()
        for key in ("ArrowRight", "Tab", "Control+c", "Tab", "ArrowRight"):
            page.keyboard.press(key)
        second = page.locator("[data-key=trace-id]").inner_text()
        assert page.evaluate("navigator.clipboard.readText()") == second != first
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
    text = render_page(Headline("ok", "<b>Fine</b>"), {"caveats": ["One."]}, views=())
    (tmp_path / "page.html").write_text(text, encoding="utf-8")
    with visit(browser, (tmp_path / "page.html").as_uri()) as page:
        expect(page.locator("h1")).to_have_text("<b>Fine</b>")


def test_the_trace_that_was_asked_about_leads_and_links_to_its_backend(browser, tmp_path):
    traffic, path = fleet("offset"), tmp_path / "page.html"
    trace = next(work.trace_id.hex() for work in traffic.work if work.host == "cart-1")
    template = 'https://jaeger.example.com/trace/{trace_id}?q="><b>'
    flags = "--trace", trace, "--trace-url", template, "--html", path
    run("check", traffic.write(tmp_path / "capture"), *flags)
    with visit(browser, path.as_uri()) as page:
        expect(page.locator("#answer")).to_contain_text(f"Trace {trace} looks wrong")
        link = page.get_by_role("link", name="Open this trace")
        expect(link).to_have_attribute("href", template.replace("{trace_id}", trace))
        assert not faint_texts(page)


def data_of(page):
    return page.evaluate("JSON.parse(document.getElementById('data').textContent)")


def column(page, section, number):
    return page.locator(f"#{section} td:nth-child({number})").all_text_contents()


@pytest.mark.parametrize(
    ("name", "badge", "status"),
    [("healthy", "All clear", 0), ("offset", "Problem found", 1), ("one-clock", "Cannot tell", 0)],
)
def test_the_page_says_what_the_terminal_and_the_exit_status_do(
    browser, reports, name, badge, status
):
    done = run("check", reports[name][0].removeprefix("file://").replace(".html", ".pb"))
    with visit(browser, reports[name][0]) as page:
        assert (page.locator(".masthead .badge").inner_text(), done.returncode) == (badge, status)
        told = page.locator(".concern :is(h3, code), .concern dd:nth-of-type(1)").all_inner_texts()
        assert len(told) == 5 * status
        assert all(text in done.stdout for text in told)


def test_pods_that_are_off_together_are_said_to_be(browser, tmp_path):
    def pod(host):
        return f"{host[:-2]}-6bfdb55ffc-qbc8{'vwx'[int(host[-1])]}"

    traffic = Traffic(1, {"web-0": steady(4), "cart-0": steady(4)}).run(Traffic.shop, 300)
    traffic.resources = {work.host: {"host.name": pod(work.host)} for work in traffic.work}
    with visit(browser, report(traffic.write(tmp_path / "in.pb"))[0]) as page:
        (told,) = page.locator(".concern").all_inner_texts()
    pair = rf"({pod('web-0')}, {pod('cart-0')}|{pod('cart-0')}, {pod('web-0')})"
    assert re.search(rf"{pair} are [34]\.\d+ ms ahead.*all of these would be wrong", told, re.S)
    for part in ("may share a node", "k8s.node.name", "kubectl get pods"):
        assert part in told


def test_each_hop_opens_its_own_worst_traces_and_its_margin_agrees(browser, reports):
    with visit(browser, reports["far"][0]) as page:
        page.get_by_role("button", name=re.compile("Show all .* hops")).click()
        rows = list(zip(*(column(page, "hops", n) for n in range(1, 5)), strict=True))
        broken = [row for row in rows if row[3] != "0"]
        assert len(broken) > 8
        assert broken == [row for row in rows if row[2].startswith("\N{MINUS SIGN}")]
        for cause, effect, *_ in broken:
            page.get_by_role("button", name=f"Worst traces of {cause} → {effect}").click()
            expect(page.locator("#traces h2")).to_be_focused()
            labels = page.locator(".trace label").all_inner_texts()
            assert len({*labels}) == 3
            assert all(label.startswith(f"{cause} → {effect},") for label in labels)
            assert re.search(
                f" on {effect} starts .* on {cause}", page.locator(".witness").inner_text()
            )


def test_a_clock_that_is_set_far_back_is_charted_in_the_good_clocks_time(browser, reports):
    with visit(browser, reports["set back"][0]) as page:
        expect(page.locator("#time > .note")).to_contain_text("From 2027-01-15 08:00:00 UTC")
        told = page.locator("#time .rate title").all_text_contents()
        assert all("08:00:00" <= text[:8] <= "08:02:01" for text in told)
        assert all(text[:8] > "08:00:50" for text in told if ": 0 of" not in text)
        assert sum(edges for *_, edges, _ in data_of(page)["bars"]) > 3400
        assert column(page, "time", 2) == ["1 h behind"]
        assert not re.search(r"\d{4}\.\d+ s|\.\d{3,} h", page.locator("main").text_content())


@pytest.mark.parametrize("width", [320, 1200])
@pytest.mark.parametrize("form", ["{long}-{n}", "{long}-{n}.{long}", "{n}-{long}"])
def test_long_names_are_told_apart(browser, tmp_path, form, width):
    hosts = [form.format(long="gke-production-europe-west4-default-pool", n=n) for n in (7, 8, 9)]
    spans = [Sketch("0", 9, 20, hosts[0], resource={"service.name": "s"})]
    spans += [Sketch(h, 1, 2, h, "0", resource={"service.name": "s"}) for h in hosts[1:]]
    with visit(browser, report(sketched(tmp_path / "in.pb", *spans))[0], width=width) as page:
        shown = "nodes => nodes.map((node) => node.firstChild.data)"
        for labels in (page.locator("text.clock"), page.locator("#replay .lanes > svg text")):
            assert len({*labels.evaluate_all(shown)} - {"s"}) == 3
        assert not overflows(page)


def test_a_thousand_clocks_can_be_searched_and_sorted_at_an_address_that_can_be_shared(
    browser, tmp_path
):
    traffic = Traffic(1, {"db-77": steady(40), "db-412": steady(-9)})
    for number in range(12_000):
        turn, db = divmod(number, 501)
        traffic.call(f"api-{(db + turn % 4 * 37) % 499}", f"db-{db}", number * 10**7)
    traffic.resources["db-412"] = {"service.name": "ledger"}
    with visit(browser, report(traffic.write(tmp_path / "in.pb"))[0]) as page:
        page.get_by_role("button", name="Show all 1,000 clocks").click()
        expect(page.locator("#clocks tbody tr")).to_have_count(1000)
        search = page.get_by_role("searchbox")
        search.press_sequentially("LEDGER")
        assert (column(page, "clocks", 1), column(page, "clocks", 2)) == (["db-412"], ["ledger"])
        assert set(column(page, "hops", 2)) == {"db-412"}
        search.fill("db-7")
        page.locator("#clocks").get_by_role("button", name="Clock", exact=True).click()
        assert column(page, "clocks", 1)[:3] == ["db-7", "db-70", "db-71"]
        for _ in range(2):
            page.locator("#clocks").get_by_role("button", name="Offset").click()
        assert column(page, "clocks", 1)[0] == "db-77"
        page.locator("#time").get_by_role("button", name="Zoom").click()
        page.locator("#hops").get_by_role("button", name="Worst traces of").first.click()
        page.get_by_label("Repaired times").check()
        address, seen = page.url, page.locator("main").inner_text()
    with visit(browser, address) as page:
        assert page.locator("main").inner_text() == seen
        expect(page.get_by_label("Repaired times")).to_be_checked()
        expect(page.locator("#traces h2")).to_be_in_viewport()


@pytest.mark.parametrize(
    "value", ["", "x", "-1", "9-1", "0", "99999999999999-1", "1.1.999", "__proto__", "%3Cimg%3E"]
)
def test_any_address_opens(browser, reports, value):
    keys = "at", "find", "hop", "trace", "times", "period", "steps", "first", "second", "clocks-by"
    for chosen in (keys, keys[2:]):
        address = reports["offset"][0] + "#" + "&".join(f"{key}={value}" for key in chosen)
        with visit(browser, address) as page:
            expect(page.locator("h1")).to_contain_text("cart-1 is")
            assert not nonsense(page)


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 360)])
def test_latency_is_drawn_as_reported_and_corrected(browser, tmp_path, scheme, width):
    ahead = dict.fromkeys(["decode-0", "decode-1"], 2000)
    (capture := tmp_path / "capture.pb").write_bytes(Service(ahead_ms=ahead).wire())
    run("latency", capture, "--html", alone := tmp_path / "latency.html")
    for url in (report(capture)[0], alone.as_uri()):
        with visit(browser, url, scheme, width) as page:
            row = page.locator("#latency tr", has_text="router → decode (request")
            expect(row.locator("td").nth(1)).to_have_text("2.00 s!")
            expect(row.locator("td").nth(2)).to_have_text(re.compile(r"0\.[34]\d ms"))
            decoding = page.locator(".part:has-text('decode: run decode')")
            reported, corrected, _ = (one.bounding_box()["width"] for one in decoding.all())
            assert corrected > 10 * reported
            page.get_by_label("A slow trace").check()
            expect(page.locator("#latency .span", has_text="run decode")).to_be_visible()
            assert not faint_texts(page)
            assert not overflows(page)


def test_a_cause_in_another_trace_is_drawn_repaired_too(browser, tmp_path):
    traffic = Traffic(1, {"web-0": steady(40)}).run(Traffic.shop, 500)
    url, _ = report(traffic.write(tmp_path / "in.pb"))
    with visit(browser, url) as page:
        witnesses = page.evaluate("JSON.parse(data.textContent).witnesses")
        linked = [one for one in witnesses if "before its cause" in one["sentence"]]
        for one in linked:
            page.goto(f"{url}#trace={one['trace_id']}&times=repaired")
            expect(page.locator("#backward")).to_have_text("No backward arrows")
        assert linked


def test_every_wrong_lane_is_marked_and_each_trace_opens_as_reported(browser, tmp_path):
    errors = {f"{name}-0": steady(ms) for name, ms in (("cart", 30), ("login", -20))}
    url, _ = report(Traffic(1, errors, 2).run(Traffic.shop, 500).write(tmp_path / "in.pb"))
    with visit(browser, url) as page:
        marked = set()
        for number in range(page.locator(".trace input").count()):
            page.locator(".trace input").nth(number).check()
            expect(page.get_by_label("Reported times")).to_be_checked()
            lanes = page.locator("#traces text.clock title").all_text_contents()
            marked.add(count := len(errors.keys() & lanes))
            expect(page.locator("#traces .remark.problem")).to_have_count(count)
            page.get_by_label("Repaired times").check()
        page.get_by_role("button", name="Worst traces of").last.click()
        expect(page.get_by_label("Reported times")).to_be_checked()
        assert 2 in marked


def test_the_back_button_takes_back_one_choice(browser, reports):
    with visit(browser, reports["offset"][0]) as page:
        page.get_by_role("searchbox").press_sequentially("cart")
        page.get_by_role("button", name="Worst traces of").first.click()
        page.go_back()
        expect(page.locator("#traces h2")).to_have_text("Worst traces")
        expect(page.get_by_role("searchbox")).to_have_value("cart")
        page.go_back()
        expect(page.get_by_role("searchbox")).to_have_value("")


@pytest.mark.parametrize("name", ["drift", "far"])
def test_on_a_phone_no_control_or_name_is_off_to_one_side(browser, reports, name):
    with visit(browser, reports[name][0] + "#list=spans", width=375) as page:
        assert not off_to_one_side(page)
