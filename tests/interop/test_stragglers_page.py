"""The heat map and the table of ranks, in a real browser."""

import random

import pytest
from playwright.sync_api import expect

from otel_causal.report.headline import Headline
from otel_causal.report.page import render_page
from otel_causal.stragglers import data
from otel_causal.stragglers.diagnose import diagnose
from tests.interop.browser import chromium, faint_texts, nonsense, off_to_one_side, overflows, visit
from tests.support.jobs import Job, job_of, request
from tests.support.nccl import FOLDER
from tests.support.running import eventually, run

MS = 10**6
_PIXELS = """canvas => {
  const { width, height } = canvas, copy = new OffscreenCanvas(width, height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, width, height);
  return Array.from({ length: height }, (_, y) =>
    [...data.slice(4 * (y * width + width - 1), 4 * (y * width + width))]);
}"""


def job(ranks, steps, slow=None, absent=None, ahead=None):
    """Faults begin halfway. Each rank has up to 2 ms of jitter in a step of 100 ms."""
    chance, onset = random.Random(1), steps // 2

    def late(rank, step):
        if step >= onset and rank == absent:
            return None
        return chance.randrange(2 * MS) + 30 * MS * (step >= onset and rank == slow)

    rows = [
        {
            "rank": rank,
            "host": f"node-{rank // 8}",
            "verdict": {slow: "slow", absent: "absent"}.get(rank, "ok"),
            "clock_verdict": "ahead" if rank == ahead else "ok",
            "offset_ns": 50 * MS if rank == ahead else 0,
            "caused_wait_ns": 3000 * MS if rank == slow else chance.randrange(MS),
            "late_ns": [late(rank, step) for step in range(steps)],
        }
        for rank in range(ranks)
    ]
    return {
        "job": "pretrain",
        "unit": "step",
        "steps": list(range(1000, 1000 + steps)),
        "rows": rows,
        "step_ns": [(130 if slow and s >= onset else 100) * MS for s in range(steps)],
        "baseline_step_ns": 100 * MS,
        "findings": ["A finding."],
    }


def written(folder, stragglers):
    content = {"caveats": [], "stragglers": stragglers}
    text = render_page(Headline("problem", "A summary."), content, ["stragglers"])
    (file := folder / "page.html").write_text(text, encoding="utf-8")
    return file.as_uri()


def last_column(page):
    """Red, green, blue and alpha of each row of the map."""
    return page.locator("canvas").evaluate(_PIXELS)


def column_of_table(page, index):
    return page.locator(f"#ranks td:nth-child({index})").all_text_contents()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return written(tmp_path_factory.mktemp("large"), job(1024, 200, 701, 130, 9))


def test_one_slow_rank_and_one_absent_show_among_a_thousand(browser, large):
    with visit(browser, large) as page:
        rows = last_column(page)
        assert [index for index, (*_, alpha) in enumerate(rows) if alpha > 40] == [16, 87]
        (red, green, _, alpha), gap = rows[701 // 8], rows[130 // 8]
        assert red > 2 * green
        assert alpha > 230
        assert gap[0] < gap[1]
        expect(page.locator(".heat .remark")).to_have_text(["rank 130", "rank 701"])
        assert column_of_table(page, 1)[:3] == ["130", "701", "9"]
        assert column_of_table(page, 3)[:3] == ["absent", "slow", "ok"]
        assert column_of_table(page, 7)[2] == "+50.0 ms"

        box = page.locator("canvas").bounding_box()
        assert box["height"] / len(rows) >= 3
        page.mouse.move(box["x"] + box["width"] - 2, box["y"] + box["height"] * 87.5 / len(rows))
        expect(page.locator("#cell")).to_contain_text(
            "1199 took 130.0 ms. Rank 701 on node-87 was 3"
        )


def test_it_reads_in_light_and_dark_and_on_a_phone(browser, large):
    with visit(browser, large, width=360) as page:
        assert not faint_texts(page)
        assert not overflows(page)
        light = last_column(page)[87]
        page.emulate_media(color_scheme="dark")
        eventually(lambda: last_column(page)[87] != light)
        assert not faint_texts(page)


def test_a_healthy_job_looks_calm_and_a_spike_hides_no_slow_rank(browser, tmp_path):
    with visit(browser, written(tmp_path, job(8, 40))) as page:
        assert max(alpha for *_, alpha in last_column(page)) < 25
        expect(page.locator(".heat .remark")).to_have_count(0)
    spiked = job(8, 40, slow=3)
    spiked["rows"][0]["late_ns"][5] = 9000 * MS
    with visit(browser, written(tmp_path, spiked)) as page:
        assert last_column(page)[3][3] > 230


def test_names_stay_text_and_nothing_measured_still_draws(browser, tmp_path):
    name = "</script><img src=x>"
    bare = job(1, 1, absent=0) | {"job": name, "findings": [name]}
    bare |= {"step_ns": [None], "baseline_step_ns": None}
    bare["rows"][0] |= {"host": name, "offset_ns": None, "clock_verdict": "unknown"}
    with visit(browser, written(tmp_path, bare)) as page:
        page.locator(".heat").hover()
        expect(page.locator("#cell")).to_have_text(f"Step 1000. Rank 0 on {name} has no record.")
        assert page.locator("main").inner_text().count(name) == 4
        expect(page.locator("img")).to_have_count(0)
    with visit(browser, written(tmp_path, job(0, 0))) as page:
        expect(page.locator("h2")).to_have_text(["Findings"])


def test_the_map_is_read_from_the_keyboard_at_an_address_that_can_be_shared(browser, tmp_path):
    with visit(browser, written(tmp_path, job(8, 40, slow=3))) as page:
        page.keyboard.press("Tab")
        expect(page.locator("#cell")).to_contain_text("Step 1039 took 130.0 ms. Rank 3 on")
        for key in ("ArrowDown", "ArrowLeft", "Shift+ArrowLeft", "Shift+ArrowLeft"):
            page.keyboard.press(key)
        expect(page.locator("#cell")).to_contain_text("Step 1018 took 100.0 ms. Rank 4 on")
        address = page.url
    with visit(browser, address) as page:
        expect(page.locator("#cell")).to_contain_text("Step 1018 took 100.0 ms. Rank 4 on")


def commanded(folder, spans):
    """The page is written among the inputs, where the next run must pass over it."""
    (folder / "capture").write_bytes(request(spans))
    first, again = (run("stragglers", folder, "--html", folder / "page.html") for _ in range(2))
    assert (again.returncode, again.stdout) == (first.returncode, first.stdout), again.stderr
    return (folder / "page.html").as_uri(), first


@pytest.mark.parametrize(("ranks", "steps"), [(8, 450), (1104, 5)])
def test_a_long_or_a_wide_job_is_shown_whole(browser, tmp_path, ranks, steps):
    with visit(browser, commanded(tmp_path, Job(ranks=ranks, steps=steps).spans)[0]) as page:
        found = page.evaluate("JSON.parse(document.getElementById('data').textContent).stragglers")
        assert (len(found["rows"]), len(found["steps"])) == (ranks, steps)
        expect(page.locator("#heat > .note").first).to_contain_text(f"{ranks:,} ranks")


def test_a_job_that_is_too_large_says_what_is_left_out(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(data, "_MOST_ROWS", 10)
    monkeypatch.setattr(data, "_MOST_CELLS", 100)
    simulated = job_of(Job(ranks=16, steps=30).spans)
    with visit(browser, written(tmp_path, data.heat_map(diagnose(simulated, MS, 3), []))) as page:
        expect(page.locator("#heat")).to_contain_text("the latest 10 of 30 steps")
        expect(page.locator("#ranks")).to_contain_text("Not shown: 6 more ranks")


@pytest.mark.parametrize(
    ("options", "badge", "status", "unjudged"),
    [
        ({}, "Cannot tell", 0, "its work is known in only"),
        ({"steps": 2}, "Cannot tell", 0, "its work is known in only"),
        ({"completes": False}, "Cannot tell", 0, "none of its collectives is seen to complete"),
        ({"ahead_ms": {1: 50}}, "Problem found", 1, "its work is known in only"),
    ],
)
def test_a_rank_that_was_not_judged_is_not_ok(browser, tmp_path, options, badge, status, unjudged):
    spans = Job(ranks=24, **options).spans
    url, done = commanded(
        tmp_path, [s for s in spans if s.collective.rank or s.collective.step < 2]
    )
    with visit(browser, url + "#ranks-by=Rank") as page:
        assert (page.locator(".masthead .badge").inner_text(), done.returncode) == (badge, status)
        assert page.locator("h1").inner_text() == done.stdout.splitlines()[0]
        assert ("wrong clock" in page.locator("h1").inner_text()) == bool(status)
        first, second, *_ = column_of_table(page, 3)
    assert first.startswith(f"Not judged {unjudged}")
    assert (second == "ok") == (not {"steps", "completes"} & options.keys())


def page_of(folder, name):
    assert run("stragglers", FOLDER / name, "--html", folder / "page.html").returncode == 1
    return (folder / "page.html").as_uri()


def test_a_hangs_table_says_where_each_rank_waits_and_nothing_that_was_not_measured(
    browser, tmp_path
):
    with visit(browser, page_of(tmp_path, "hang-pipeline"), width=375) as page:
        expect(page.locator("#ranks th")).to_have_text(["Rank", "Verdict", "Waits in"])
        expect(page.locator("#ranks tbody tr").nth(1)).to_contain_text("number 32 of group 1")
        expect(page.locator("#ranks .badge")).to_have_text(["absent", *["waiting"] * 3])
        expect(page.locator("#ranks .badge.ok")).to_have_count(0)
        assert not off_to_one_side(page)


def test_a_pipelines_table_has_its_stages_and_the_maps_readout_stays_in_view(browser, tmp_path):
    with visit(browser, page_of(tmp_path, "timed-pipeline-slow-gpu") + "#ranks-by=Rank") as page:
        assert column_of_table(page, 2) == ["0", "1", "0", "1"]
        assert not nonsense(page)
    with visit(browser, written(tmp_path, job(128, 50, slow=3))) as page:
        page.set_viewport_size({"width": 1200, "height": 400})
        page.locator(".heat").hover()
        expect(page.locator("#cell")).to_contain_text("Rank")
        expect(page.locator("#cell")).to_be_in_viewport(ratio=1)
