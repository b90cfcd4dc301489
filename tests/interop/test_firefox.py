"""The main path through each page, in Firefox."""

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.select import Select

from tests.interop import programs
from tests.support.jobs import Job, request
from tests.support.running import Sidecar, eventually, run
from tests.support.spans import Sketch, wire
from tests.support.traffic import Traffic, steady, stepping


@pytest.fixture(scope="module")
def firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location = str(programs.firefox())
    options.add_argument("-headless")
    with webdriver.Firefox(
        options, webdriver.FirefoxService(str(programs.geckodriver()))
    ) as driver:
        driver.set_window_size(1200, 800)
        yield driver


def one(driver, selector):
    return driver.find_element(By.CSS_SELECTOR, selector)


def texts(driver, selector):
    found = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
    return driver.execute_script(found, selector)


def open_page(driver, path, *arguments):
    done = run(*arguments, "--html", path)
    driver.get(path.as_uri())
    assert done.stdout.startswith(one(driver, "h1").text[:-1])
    assert not driver.execute_script("return document.documentElement.scrollWidth > innerWidth")


def test_from_the_finding_to_a_repaired_trace(firefox, tmp_path):
    capture = (
        Traffic(1, {"cart-1": stepping(0, 60, -8)}).run(Traffic.shop, 400).write(tmp_path / "in")
    )
    open_page(firefox, tmp_path / "page.html", "check", capture)
    assert texts(firefox, ".concern code")[0] == "chronyc tracking"
    assert one(firefox, ".incident").rect["width"] > 300
    one(firefox, "[type=search]").send_keys("cart")
    assert texts(firefox, "#clocks td:first-child")[0] == "cart-1"
    assert set(texts(firefox, "#clocks td:nth-child(2)")) == {"cart"}
    one(firefox, "#hops td button").click()
    firefox.switch_to.active_element.send_keys(Keys.TAB * 3)
    assert (
        firefox.execute_script("return `${getSelection()}`")
        == texts(firefox, "[data-key=trace-id]")[0]
    )
    one(firefox, "[data-key=times-1]").click()
    seen = texts(firefox, "#traces")
    assert "No backward arrows" in seen[0]
    firefox.refresh()
    assert texts(firefox, "#traces") == seen


def test_a_race_is_explained_and_stepped_through(firefox, tmp_path):
    holders = [
        Sketch(f"hold-{host}", at, at + 9, host, "job") for host, at in (("b", 10), ("c", 30))
    ]
    (tmp_path / "in").write_bytes(wire(Sketch("job", 0, 50), *holders))
    open_page(
        firefox, tmp_path / "page.html", "replay", tmp_path / "in", "--never-overlap", "hold-*"
    )
    assert texts(firefox, "#marked")[0].startswith("Open at once")
    assert texts(firefox, "#relation b")[0].startswith("Concurrent")
    one(firefox, "body").send_keys("rn")
    assert texts(firefox, "#progress b") == ["1 of 6 events."]
    Select(one(firefox, "select")).select_by_index(1)
    assert "a parent starts before its child" in texts(firefox, "#relation li")[0]


def test_the_slow_rank_is_read_off_the_map(firefox, tmp_path):
    (tmp_path / "in").write_bytes(request(Job(ranks=16, slow_ms={11: 20}).spans))
    open_page(firefox, tmp_path / "page.html", "stragglers", tmp_path / "in")
    one(firefox, ".heat").send_keys(Keys.LEFT)
    assert texts(firefox, "#cell")[0].startswith("Step 28 ")
    assert "Rank 11 on node-1 was " in texts(firefox, "#cell")[0]


def test_the_live_page_updates_itself(firefox):
    with Sidecar("--hold=0") as sidecar:
        firefox.get(f"http://{sidecar.admin}/")
        assert texts(firefox, ".masthead .badge") == ["Waiting"]
        traffic = Traffic(1, {"cart-1": steady(5)}).run(Traffic.shop, 500)
        sidecar.send(traffic.request(traffic.work))
        eventually(lambda: texts(firefox, "h1")[0].startswith("cart-1 is"), 60)
