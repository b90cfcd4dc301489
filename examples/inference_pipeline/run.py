"""Runs a five-process inference pipeline twice: on true clocks, and with one 5 ms ahead."""

import argparse
import json
import operator
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from pipeline import TRANSPORTS, Pipeline, prepared
from processes import ENVIRONMENT, OTEL_CAUSAL, Failure, run_stages, serving
from show import show_hops, show_trace
from workload import REQUESTS, STAGES, right_answers

AHEAD_MS = 5
TRUE, SKEWED = "true clocks", f"inference {AHEAD_MS} ms ahead"


def check(capture: Path, *flags: object) -> dict[str, Any]:
    command = [OTEL_CAUSAL, "check", capture, "--format", "json", *flags]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode not in (0, 1) or not done.stdout:
        raise Failure(f"otel-causal check failed: {done.stderr.strip()}")
    return json.loads(done.stdout)


def run(title: str, capture: Path, pipeline: Pipeline) -> dict[str, Any]:
    print(f"  {title + ':':<24}", end="", flush=True)
    with serving(capture) as otlp_address:
        outputs = run_stages(otlp_address, pipeline)
    report = check(capture)
    right = sum(map(operator.eq, outputs, right_answers(REQUESTS)))
    print(f"{right} of {REQUESTS} outputs right, {len(report['violations'])} violations")
    if right != REQUESTS or report["spans"] != pipeline.spans:
        raise Failure(f"outputs or spans were lost: {capture} holds {report['spans']} spans")
    return report


def main(folder: Path, pipeline: Pipeline) -> None:
    captures, page = folder / "captures", folder / "report.html"
    captures.mkdir(parents=True, exist_ok=True)
    skewed = captures / "skewed.jsonl"
    print(f"{REQUESTS} requests through {' -> '.join(STAGES)}, over {pipeline.title}")
    reports = {
        TRUE: run(TRUE, captures / "true.jsonl", pipeline),
        SKEWED: run(SKEWED, skewed, pipeline.ahead(AHEAD_MS)),
    }
    show_hops(reports)
    if not pipeline.broker:  # on Kafka each stage has a trace of its own, with nothing to reorder
        show_trace(skewed)
    if reports[TRUE]["violations"]:
        raise Failure("true clocks gave a violation")
    if not reports[SKEWED]["violations"]:
        raise Failure("the skewed run gave no violation")
    print(f"\n{check(skewed, '--html', page)['summary']}\nThe report is in {page}.")


def keep_sending(otlp_address: str, pipeline: Pipeline) -> None:
    while True:
        outputs = run_stages(otlp_address, pipeline.ahead(AHEAD_MS))
        print(f"{len(outputs)} requests traced to {otlp_address}, {SKEWED}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="build/demo", help="folder for the captures")
    parser.add_argument(
        "--send-to", metavar="HOST:PORT", help="repeat the skewed run, to this OTLP/gRPC address"
    )
    parser.add_argument("--transport", choices=TRANSPORTS, default="zeromq")
    parser.add_argument(
        "--broker", metavar="HOST:PORT", default="", help="for Kafka; without it, one is started"
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # unwinds, and so stops the children
    try:
        with prepared(arguments.transport, arguments.broker) as chosen:
            if arguments.send_to:
                keep_sending(arguments.send_to, chosen)
            else:
                main(arguments.out, chosen)
    except (Failure, subprocess.TimeoutExpired) as failure:
        sys.exit(f"\nThe example failed: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
