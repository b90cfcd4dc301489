"""The clock report with 1,000 clocks and a million spans behind it, beside a small one.

python -m tests.bench.pages
"""

import tempfile
from pathlib import Path
from statistics import median

from otel_causal.basics import MS
from tests.interop.browser import chromium
from tests.support.running import run
from tests.support.traffic import Traffic, steady

# Each ends by reading a size, so that the browser has laid the page out.
ACTIONS = {
    "Open": "performance.getEntriesByType('navigation')[0].domComplete",
    "Search": """timed(() => {
        const box = document.querySelector('[type=search]');
        box.value = 'db-';
        box.dispatchEvent(new Event('input'));
    })""",
    "Show all": "timed(() => document.querySelector('[data-key=clocks-all]').click())",
    "Sort all": "timed(() => document.querySelector('#clocks th button').click())",
}
TIMED = """window.timed = (act) => {
    const began = performance.now();
    act();
    document.body.offsetHeight;
    return performance.now() - began;
}"""


def written(folder, clocks, spans):
    traffic, half = Traffic(1, {f"db-{n}": steady(5 + n) for n in range(clocks // 30)}), clocks // 2
    for number in range(spans // 2):
        caller = (number + number // half % 6) % half
        traffic.call(f"api-{caller}", f"db-{number % half}", number * 600_000 * MS // spans)
    page = folder / f"{clocks}.html"
    run("check", traffic.write(folder / "capture"), "--html", page)
    return page


def milliseconds(browser, path):
    with browser.new_context() as tab:
        page = tab.new_page()
        page.add_init_script(TIMED)
        page.goto(path.as_uri())
        return [page.evaluate(action) for action in ACTIONS.values()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        pages = [written(Path(name), *size) for size in ((30, 10_000), (1000, 1_000_000))]
        turns = [[milliseconds(browser, page) for page in pages] for _ in range(5)]
        print("Size:", " against ".join(f"{p.stat().st_size / 1e6:.1f} MB" for p in pages[::-1]))
    for at, action in enumerate(ACTIONS):
        small, large = (median(turn[side][at] for turn in turns) for side in (0, 1))
        print(f"{action}: {large:.0f} ms, {large / small:.1f} times the small page's")
