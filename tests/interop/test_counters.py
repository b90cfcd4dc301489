"""Counters from the real Prometheus, whose history promtool fills in."""

import json
import socket
from contextlib import contextmanager
from urllib.parse import quote

import pytest

from otel_causal.basics import InputError
from otel_causal.stragglers import counters
from otel_causal.stragglers.counters import DEFAULT_COUNTERS, read_counters
from tests.interop import programs
from tests.interop.daemons import running
from tests.support.jobs import Job
from tests.support.running import free_address, run
from tests.support.spans import START

SINCE, PERIOD, SCRAPE = 1_700_000_000, 240, 15
ODD = 'a"} or {b=~".*\\ é\n'
PASSWORD = "s3cret/@"
PASSWORD_HASH = "$2b$04$abcdefghijklmnopqrstuuiESxvpyriUpg0wdEBMl.hua/mGhz0sq"


def rising(before, during):
    """By so much a second."""
    return lambda t: 10**6 + t * (during if t > 0 else before)


# Name, labels, and the value at so many seconds into the period; None is no sample.
HISTORY = [
    ("node_ethtool_received_prio3_pause", {"instance": "n.1:9100"}, rising(0, 10)),
    ("node_ethtool_transmitted_prio3_pause", {"instance": "n.1:9100"}, rising(0, 1)),
    ("node_ethtool_received_prio3_pause", {"instance": "n.10:9100"}, rising(0, 500)),
    ("node_ethtool_received_prio3_pause", {"instance": "n-1:9100"}, rising(0, 500)),
    (DEFAULT_COUNTERS["ECN marks"], {"instance": "n.1:9100"}, rising(50, 60)),
    ("node_netstat_Tcp_RetransSegs", {"instance": "n.1:9100"}, lambda t: 900 if t < 90 else 0),
    ("DCGM_FI_DEV_XID_ERRORS", {"instance": "n.1:9400"}, lambda t: 79 if t < 90 else 31),
    ("DCGM_FI_DEV_XID_ERRORS", {"instance": "old:9400"}, lambda t: 79),
    ("DCGM_FI_DEV_XID_ERRORS", {"instance": "new:9400"}, lambda t: 79 if t > 90 else None),
    ("drops", {"switch": ODD, "queue": "3"}, rising(0, 1)),
    ("drops", {"switch": ODD, "queue": "4"}, rising(0, 2)),
    ("drops", {"switch": "leaf-1", "queue": "3"}, rising(7, 7)),
]


def open_metrics(history, since):
    for name, labels, value in history:
        pairs = ",".join(f"{k}={json.dumps(v, ensure_ascii=False)}" for k, v in labels.items())
        for t in range(-900, 900, SCRAPE):
            if value(t) is not None:
                yield f"{name}{{{pairs}}} {value(t)} {since + t}\n"
    yield "# EOF\n"


@contextmanager
def prometheus_with(history, since, folder, *flags):
    samples, data, config = folder / "samples.txt", folder / "data", folder / "prometheus.yaml"
    samples.write_text("".join(open_metrics(history, since)), encoding="utf-8")
    config.write_text("{}")
    programs.output_of(
        programs.promtool(), "tsdb", "create-blocks-from", "openmetrics", samples, data
    )
    address = free_address()
    places = f"--config.file={config}", f"--storage.tsdb.path={data}"
    command = [programs.prometheus(), *places, f"--web.listen-address={address}", *flags]
    with running(command, "Server is ready"):
        yield f"http://{address}"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with prometheus_with(HISTORY, SINCE, tmp_path_factory.mktemp("counters")) as url:
        yield url


def changes(url, wanted, labels, seconds=PERIOD):
    found = read_counters(url, wanted, labels, SINCE * 10**9, (SINCE + seconds) * 10**9)
    return {one.title: (one.during, one.before, one.moved) for one in found}


def refusal(url, wanted=DEFAULT_COUNTERS, labels=None):
    with pytest.raises(InputError) as error:
        changes(url, wanted, labels or {})
    return str(error.value)


def test_the_defaults_on_one_host(url):
    assert changes(url, DEFAULT_COUNTERS, {"instance": "n.1"}) == {
        "PFC pauses": (3300, 0, True),
        "ECN marks": (18000, 15000, False),
        "Retransmits": (0, 0, False),  # it only restarted
        "FEC errors": (None, None, False),
        "Xid": (1, 0, True),
    }


@pytest.mark.parametrize(("host", "expected"), [("old", (0, 0, False)), ("new", (1, None, True))])
def test_an_xid_counts_when_it_appears_and_not_while_it_stays(url, host, expected):
    assert changes(url, DEFAULT_COUNTERS, {"instance": host})["Xid"] == expected


def test_a_period_shorter_than_a_scrape_still_shows_a_change(url):
    found = changes(url, DEFAULT_COUNTERS, {"instance": "n.1"}, seconds=2)
    assert [title for title, (*_, moved) in found.items() if moved] == ["PFC pauses", "Xid"]


def test_a_value_stays_text_and_joins_the_selectors_own_matchers(url):
    wanted = {"all": "drops", "one": 'drops{queue=~"3|}",}'}
    assert changes(url, wanted, {"switch": ODD}) == {"all": (900, 0, True), "one": (300, 0, True)}
    assert changes(url, wanted, {"instance": ODD})["all"] == (None, None, False)


def test_a_bad_query_is_named(url):
    assert "not a metric's name" in refusal(url, {"x": "rate(drops[1m])"})
    assert "not a metric's name" in refusal(url, {"x": 'drops{a="b"} or up{a="b"}'})
    assert "not a label's name" in refusal(url, labels={"a-b": "c"})
    assert "parse error" in refusal(url, {"x": "drops{queue}"})


def test_a_failure_gives_its_cause_and_no_secret(url):
    address = url.removeprefix("http://")
    causes = {
        f"http://me:s3cret@{free_address()}": "cannot connect: Connection refused",
        f"http://{address}/other?token=s3cret": "HTTP 404 from /other/",
        f"https://me:s3cret@{address}": "TLS failed",
        "http://127.0.0.1:s3cret": "expected a backend's address",
        f"me:s3cret@{address}": "--prometheus: expected an address",
    }
    for bad, cause in causes.items():
        assert (text := refusal(bad)).startswith(cause)
        assert "s3cret" not in text


def test_a_server_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(counters, "TIMEOUT", 2 * 10**8)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "no whole answer in 0.2 s" in refusal(f"http://127.0.0.1:{silent.getsockname()[1]}")


def test_a_password_and_a_path_in_the_url_are_used(tmp_path):
    (web := tmp_path / "web.yaml").write_text(f"basic_auth_users: {{me: '{PASSWORD_HASH}'}}")
    flags = f"--web.config.file={web}", "--web.route-prefix=/prom"
    with prometheus_with(HISTORY, SINCE, tmp_path, *flags) as url:
        assert refusal(f"{url}/prom").startswith("HTTP 401")
        signed_in = url.replace("//", f"//me:{quote(PASSWORD, safe='')}@")
        found = changes(f"{signed_in}/prom/", {"x": "drops"}, {"switch": "leaf-1"})
    assert found == {"x": (2100, 2100, False)}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A Prometheus in which one host's pauses and one switch's drops begin with the job."""
    history = [
        ("node_ethtool_received_prio3_pause", {"instance": "node-2:9100"}, rising(0, 10)),
        ("node_ethtool_received_prio3_pause", {"instance": "node-3:9100"}, rising(0, 99)),
        ("drops", {"source": "leaf-3"}, rising(0, 10)),
        ("marks", {"source": "leaf-3"}, rising(5, 5)),
        ("marks", {"source": "leaf-2"}, rising(0, 99)),
    ]
    with prometheus_with(history, START // 10**9, tmp_path_factory.mktemp("cluster")) as url:
        yield url


def report_on(job, folder, url, *flags):
    capture, topology = job.write(folder / "job.pb"), job.write_topology(folder / "topology.csv")
    flags = "--topology", topology, "--prometheus", url, "--format", "json", *flags
    done = run("stragglers", capture, *flags)
    assert done.returncode == 1, done.stderr
    return json.loads(done.stdout)


def slow_host():
    return Job(skew_ms=50, slow_ms=dict.fromkeys(range(16, 24), 30))


def test_the_command_shows_what_moved_on_a_slow_switch(cluster, tmp_path):
    job = Job(ranks=256, skew_ms=50, slow_switch=3, faulty=range(15, 30))
    flags = "--counter=Drops=drops", "--counter=Marks=marks", "--counter-label=switch=source"
    (place,) = report_on(job, tmp_path, cluster, *flags)["shared"]
    assert place["labels"] == {"switch": "leaf-3"}
    moved = {one["title"]: one["moved"] for one in place["counters"]}
    assert moved == {"Drops": True, "Marks": False}


def test_the_command_reads_the_defaults_on_a_slow_host(cluster, tmp_path):
    report = report_on(slow_host(), tmp_path, cluster, "--counter-label=host=instance")
    (place,) = report["shared"]
    assert place["labels"] == {"host": "node-2"}
    moved = [(one["title"], one["during"]) for one in place["counters"] if one["moved"]]
    assert moved == [("PFC pauses", 1200)]


def test_an_unreachable_prometheus_costs_only_the_counters(tmp_path):
    report = report_on(slow_host(), tmp_path, f"http://me:s3cret@{free_address()}")
    assert report["shared"][0]["labels"] == {"host": "node-2"}
    assert any("Connection refused" in caveat for caveat in report["caveats"])
    assert "s3cret" not in json.dumps(report)
