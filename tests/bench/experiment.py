"""Repeats the skew experiment of Sharma et al., and writes its results into docs/experiment.md."""

import json
import os
import re
import time
from pathlib import Path

from tests.bench import experiment_plot, experiment_tables
from tests.interop import example, programs

SKEWS_MS = (0, 1, 2, 3, 4, 5)
DELAYS_MS = (0, 3.5)
REQUESTS = 200
DRIFT_PPM, DRIFT_REQUESTS, DRIFT_WINDOWS = 200, 2400, 6
FOLDER = programs.ROOT / "build" / "experiment"
DOCS = programs.ROOT / "docs"
_RESULTS = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)


def completions(capture):
    """When each request reached the observer, whose clock is true."""
    requests = map(json.loads, capture.read_text().splitlines())
    groups = (group for request in requests for group in request["resourceSpans"])
    spans = (span for group in groups for scope in group["scopeSpans"] for span in scope["spans"])
    return sorted(int(span["startTimeUnixNano"]) for span in spans if span["name"] == "observer")


def on_the_hop(capture, repaired, *period):
    report, after = example.check(capture, *period), example.check(repaired, *period)
    hop = example.hops(report)[example.HOP]
    (inference,) = (clock for clock in report["clocks"] if clock["id"] == "inference")
    return {
        "rate": hop["violations"] / hop["edges"],
        "margin_ms": hop["margin_ns"] / 1e6,
        "elsewhere": len(report["violations"]) - hop["violations"],
        "repaired_rate": len(after["violations"]) / hop["edges"],
        "verdict": inference["verdict"],
        "drift_ppm": inference["drift_ppm"],
    }


def run_checked(pipeline, capture, requests, *clock, **changes):
    run = example.run(pipeline, capture, *clock, requests=requests, **changes)
    assert run.outputs == example.right_answers(requests), f"wrong outputs in {capture}"
    return run


def steady(pipeline, delay_ms, skew_ms):
    capture = FOLDER / "captures" / f"{pipeline.title}-{delay_ms}-{skew_ms}.jsonl"
    run_checked(pipeline, capture, REQUESTS, skew_ms, delay_ms=delay_ms)
    done = completions(capture)
    per_second = (len(done) - 1) / (done[-1] - done[0]) * 1e9
    row = {"transport": pipeline.title, "delay_ms": delay_ms, "skew_ms": skew_ms}
    return row | {"per_second": per_second} | on_the_hop(capture, example.repair(capture))


def drifting(pipeline):
    """The whole run's row, with a row for each of its equal windows."""
    capture = FOLDER / "captures" / f"{pipeline.title}-drift.jsonl"
    run = run_checked(pipeline, capture, DRIFT_REQUESTS, 0, DRIFT_PPM, delay_ms=DELAYS_MS[-1])
    repaired, done = example.repair(capture), completions(capture)
    size = len(done) // DRIFT_WINDOWS
    windows = []
    for first, last in zip(done[::size], done[size - 1 :: size], strict=True):
        period = "--since", first / 1e9, "--until", last / 1e9
        skew_ms = (last - run.drifting_since_ns) / 1e12 * DRIFT_PPM
        row = {"transport": pipeline.title, "skew_ms": skew_ms}
        windows.append(row | on_the_hop(capture, repaired, *period))
    return {"transport": pipeline.title, "windows": windows} | on_the_hop(capture, repaired)


def measure():
    results = {"steady": [], "drifting": []}
    for transport in example.TRANSPORTS:
        with example.prepared(transport) as pipeline:
            # First, since it also warms up Kafka's JVM for the short runs.
            results["drifting"].append(drifting(pipeline))
            for delay_ms in DELAYS_MS:
                print(f"{pipeline.title}, {delay_ms} ms added", flush=True)
                results["steady"] += [steady(pipeline, delay_ms, skew) for skew in SKEWS_MS]
    return results


def others_cpu_seconds():
    """Processor time that this machine has spent on anything but this command."""
    user, nice, system, *_ = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def conditions(seconds, others_seconds):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    share = max(0, others_seconds) / seconds / os.cpu_count()
    return (
        f"Measured in {seconds / 60:.0f} minutes on {os.cpu_count()} cores"
        f"{f' ({model[1]})' if model else ''}, of which other work took {share:.0%}."
    )


def publish(results):
    tables = experiment_tables.markdown(results)
    page = DOCS / "experiment.md"
    page.write_text(_RESULTS.sub(lambda _: tables, page.read_text()))
    (DOCS / "experiment.svg").write_text(experiment_plot.svg(results))
    print(f"\n{tables}\nThe tables and the plot are in {page}.")


if __name__ == "__main__":
    began, others = time.monotonic(), others_cpu_seconds()
    measured = measure()
    measured["conditions"] = conditions(time.monotonic() - began, others_cpu_seconds() - others)
    (FOLDER / "results.json").write_text(json.dumps(measured, indent=1))
    publish(measured)
