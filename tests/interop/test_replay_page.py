"""The replay view, from the real `replay --html` and `check --html`, in a real browser."""

import random

import pytest
from playwright.sync_api import expect

from otel_causal.replay import load
from otel_causal.replay.words import describe
from tests.interop.browser import chromium, faint_texts, nonsense, overflows, visit
from tests.support.running import eventually, run
from tests.support.spans import Sketch, stamp, wire
from tests.support.traffic import Traffic, steady, stepping

# Nothing orders the two holders, though their clocks put one after the other.
RACE = [
    Sketch("job", 0, 50),
    Sketch("hold-b", 10, 20, "b", parent="job"),
    Sketch("hold-c", 30, 40, "c", parent="job", attributes={"causal.stamp": stamp("job", 25)}),
]


def replayed(folder, sketches, *flags):
    capture, page = folder / "in.pb", folder / "page.html"
    capture.write_bytes(wire(*sketches))
    done = run("replay", capture, "--html", page, *flags)
    assert done.returncode in (0, 1), done.stderr
    return page.as_uri()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return replayed(tmp_path_factory.mktemp("plain"), RACE)


@pytest.fixture(scope="module")
def failed(tmp_path_factory):
    return replayed(tmp_path_factory.mktemp("failed"), RACE, "--never-overlap", "hold-*")


def offered(page):
    return page.locator(".offers button span:not(.note)").all_text_contents()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def expect_taken(page, count):
    expect(page.locator(".event.done")).to_have_count(count)


def test_steps_by_click_goes_back_and_resets(browser, plain):
    with visit(browser, plain) as page:
        expect(page.locator("#replay h2")).to_have_text("Replay")
        expect(page.locator(".message")).to_have_count(2)
        first = offered(page)
        assert first == ["job starts in on-a on a"]
        page.locator(".event.next").click()
        assert "hold-b starts in on-b on b" in offered(page)
        expect(page.locator(".event.next")).to_have_count(len(offered(page)))
        page.get_by_role("button", name="hold-b starts").click()
        expect(page.locator("#progress")).to_contain_text("Last: hold-b starts")
        expect(page.locator(".message:not(.pending)")).to_have_count(1)
        press(page, "Back")
        expect_taken(page, 1)
        press(page, "Finish")
        expect(page.locator(".event:not(.done)")).to_have_count(0)
        press(page, "Reset")
        assert offered(page) == first


def test_works_from_the_keyboard(browser, plain):
    with visit(browser, plain) as page:
        for key, taken in [("b", 0), ("n", 1), ("9", 1), ("Control+1", 1)]:
            page.keyboard.press(key)
            expect_taken(page, taken)
        second = offered(page)[1]
        page.keyboard.press("2")
        expect(page.locator("#progress")).to_contain_text(second)
        for key, taken in [("b", 1), ("r", 0)]:
            page.keyboard.press(key)
            expect_taken(page, taken)
        page.keyboard.press("e")
        assert offered(page) == []


def test_a_failed_check_opens_at_its_failure(browser, failed):
    with visit(browser, failed) as page:
        marked = page.locator("#marked")
        expect(marked).to_contain_text("Open at once")
        expect(page.locator(".stretch.marked text")).to_contain_text(["hold-b", "hold-c"])
        steps = page.locator(".event.done").count()
        press(page, "Reset")
        for _ in range(steps):
            expect(marked).to_contain_text("has not started")
            press(page, "Step")
        expect(marked).to_contain_text("Open at once")
        press(page, "Finish")
        expect(marked).to_contain_text("has ended")
        press(page, "Show the failure")
        expect_taken(page, steps)


def test_the_two_views_share_one_position(browser, plain):
    with visit(browser, plain) as page:
        page.get_by_label("Per process").check()
        cards = page.locator(".processes article")
        expect(cards).to_have_count(3)
        expect(cards.nth(1)).to_contain_text("Waits until job starts")
        cards.first.get_by_role("button").click()
        cards.nth(1).get_by_role("button").click()
        expect(cards.nth(1)).to_contain_text("Open: hold-b")
        page.get_by_label("Whole system").check()
        expect_taken(page, 2)


def test_under_the_clocks_its_frontier_is_the_librarys(browser, tmp_path):
    capture = Traffic(1, {"cart-1": steady(5)}).run(Traffic.shop, 100).write(tmp_path / "in.pb")
    run("check", capture, "--html", tmp_path / "page.html")
    with visit(browser, (tmp_path / "page.html").as_uri()) as page:
        expect(page.locator("#replay h2")).to_have_text("Replay of the first trace")
        page.keyboard.press("n")  # outside the section, keys belong to the page
        expect_taken(page, 0)
        data = page.evaluate("JSON.parse(document.getElementById('data').textContent).replay")
        assert len(data["after"]) > len(data["events"]), "no gate is tested"
        walk, chance = load(capture, trace=data["events"][0]["trace_id"]).walk(), random.Random(1)
        page.get_by_role("button", name="Step").focus()
        while walk.frontier:
            frontier = sorted(walk.frontier, key=lambda e: data["suggested"].index(e.index))
            assert offered(page) == [f"{e.name} {e.kind}s in {e.process}" for e in frontier]
            place = chance.randrange(min(len(frontier), 9))
            walk.take(frontier[place])
            page.keyboard.press(str(place + 1))
        assert offered(page) == []


@pytest.mark.parametrize(("scheme", "width"), [("light", 1200), ("dark", 360)])
def test_is_readable(browser, failed, scheme, width):
    with visit(browser, failed, scheme, width) as page:
        for view in ("Whole system", "Per process"):
            page.get_by_label(view).check()
            assert not faint_texts(page)
            assert not overflows(page)
            assert not nonsense(page)


def test_the_largest_history_keeps_its_place_in_view(browser, tmp_path):
    spans = [Sketch(f"s{n}", 5 * n, 5 * n + 3, "abc"[n % 3], trace=f"t{n}") for n in range(300)]
    with visit(browser, replayed(tmp_path, spans)) as page:
        for key in ("e", "b"):
            page.keyboard.press(key)
        expect_taken(page, 599)
        expect(page.locator(".event.next")).to_be_in_viewport()
        assert not overflows(page)


def test_names_stay_text(browser, tmp_path):
    name = "</script><img src=x onerror='window.ran = 1'>&amp;" + "wide" * 30
    spans = [Sketch(name, 1, 5, name), Sketch("__proto__", 2, 3, "__proto__", parent=name)]
    with visit(browser, replayed(tmp_path, spans, "--never-overlap", "*"), width=400) as page:
        for view in ("Whole system", "Per process"):
            page.get_by_label(view).check()
            expect(page.locator("#marked")).to_contain_text(name)
            assert page.locator("img").count() == 0
            assert not overflows(page)
        assert page.evaluate("window.ran") is None


@pytest.mark.parametrize(
    ("flags", "badge", "status", "failure"),
    [
        ([], "Answer", 0, None),
        (["--ask", "start:job", "end:hold-c"], "Answer", 0, None),
        (["--ask", "end:hold-b", "start:hold-c"], "Answer", 0, None),
        (
            ["--before", "hold-b", "hold-c"],
            "Not ruled out",
            1,
            "hold-c in on-c on c has started before hold-b",
        ),
        (["--before", "hold-c", "job"], "Broken", 1, "job in on-a on a has started before hold-c"),
        (["--never-overlap", "hold-*"], "Not ruled out", 1, "Open at once"),
        (["--before", "hold-b", "later"], "Holds", 0, None),
    ],
)
def test_it_says_what_the_terminal_does(browser, tmp_path, flags, badge, status, failure):
    url = replayed(tmp_path, [*RACE, Sketch("later", 25, 26, "b", parent="job")], *flags)
    done = run("replay", tmp_path / "in.pb", *flags)
    reasons = [
        line.strip() for line in done.stdout.splitlines() if "because" in line or "No chain" in line
    ]
    assert bool(reasons) == bool(failure or "--ask" in flags)
    with visit(browser, url) as page:
        assert (page.locator(".masthead .badge").inner_text(), done.returncode) == (badge, status)
        assert done.stdout.startswith(page.locator("h1").inner_text()[:-1])
        assert page.locator("#relation li").all_inner_texts() == reasons
        expect(page.locator("#marked .problem")).to_contain_text([failure] if failure else [])
        assert not faint_texts(page)


def test_any_two_events_get_the_librarys_answer_at_an_address_that_can_be_shared(browser, tmp_path):
    traffic = Traffic(1, {"cart-1": steady(5)}, stamped=True).run(Traffic.shop, 100)
    capture, trace = traffic.write(tmp_path / "in.pb"), traffic.work[0].trace_id.hex()
    run("replay", capture, "--trace", trace, "--html", tmp_path / "page.html")
    history, chance, orders = load(capture, trace=trace), random.Random(1), set()
    with visit(browser, (tmp_path / "page.html").as_uri()) as page:
        for first, second in (chance.sample(history.events, 2) for _ in range(40)):
            page.get_by_label("First event").select_option(str(first.index))
            page.get_by_label("Second event").select_option(str(second.index))
            orders.add(order := history.relation(first, second).order)
            told = (
                f"{describe(first)} {'and' if order == 'concurrent' else order} {describe(second)}"
            )
            expect(page.locator("#relation b")).to_contain_text(told)
            assert page.locator("#relation li").all_inner_texts() == history.why(first, second)
        for _ in range(5):
            page.locator(".offers button").last.click()
        address, seen = page.url, page.locator("main").inner_text()
    assert orders == {"before", "after", "concurrent"}
    with visit(browser, address) as page:
        assert page.locator("main").inner_text() == seen


@pytest.mark.parametrize("at_seconds", [10, 100])
def test_it_shows_times_that_allow_for_a_wrong_clock_as_it_then_was(browser, tmp_path, at_seconds):
    traffic = Traffic(1, {"cart-1": stepping(0, 60, -500)}).run(Traffic.shop, 300)
    work = next(w for w in traffic.work if w.host == "cart-1" and w.start > at_seconds * 10**9)
    flags = "--trace", work.trace_id.hex(), "--html", tmp_path / "page.html"
    run("replay", traffic.write(tmp_path / "in.pb"), *flags)
    with visit(browser, (tmp_path / "page.html").as_uri() + "#events=all") as page:
        expect(page.locator(".offers .note")).to_have_text("at 0 us")
        expect(page.locator(".stretch tspan").first).to_contain_text(" ms")
        press(page, "Finish")
        times = page.locator("#replay td:nth-child(4)").all_inner_texts()
    assert max(float(text.split()[0]) for text in times if text.endswith(" ms")) < 60


@pytest.mark.parametrize("focus", ["body", ".moves button", ".lanes .scroller"])
def test_the_keys_that_scroll_only_scroll(browser, tmp_path, focus):
    spans = [Sketch(f"s{n}", 5 * n, 5 * n + 3, f"h{n}", trace=f"t{n}") for n in range(40)]
    with visit(browser, replayed(tmp_path, spans)) as page:
        page.keyboard.press("n")
        page.locator(focus).first.focus()
        for key in ("ArrowRight", "ArrowRight", "ArrowLeft", "Home", "ArrowDown", "End"):
            page.keyboard.press(key)
            expect_taken(page, 1)
        eventually(lambda: page.evaluate("scrollY") > 0)


def test_showing_the_failure_brings_its_reasons_back(browser, failed):
    with visit(browser, failed) as page:
        reasons = page.locator("#relation").inner_text()
        page.get_by_label("First event").select_option(index=1)
        expect(page.locator("#asking h2")).to_have_text("Are two events ordered?")
        press(page, "Show the failure")
        expect(page.locator("#asking h2")).to_have_text("Why this order is possible")
        assert page.locator("#relation").inner_text() == reasons


def test_typing_in_a_list_picks_the_event_that_is_typed(browser, plain):
    with visit(browser, plain) as page:
        page.get_by_label("Second event").select_option(index=1)
        page.get_by_label("First event").press_sequentially("hold-c e")
        expect(page.locator("#relation b")).to_contain_text('"hold-c" ends')
