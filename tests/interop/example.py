"""Runs the example pipeline with the inference stage's real clock moved, and judges the capture."""

import json
import sys
from dataclasses import replace
from typing import NamedTuple

from tests.interop import programs
from tests.interop.shift_clock import shifted
from tests.support import running

FOLDER = programs.ROOT / "examples" / "inference_pipeline"
sys.path.append(str(FOLDER))  # the example is a folder of scripts, not a package

from pipeline import TRANSPORTS, prepared  # noqa: E402
from processes import run_stages, serving  # noqa: E402
from workload import right_answers  # noqa: E402

__all__ = ["TRANSPORTS", "prepared", "right_answers"]

HOP = "inference", "postprocess"  # the one that inverts when inference is ahead


class Run(NamedTuple):
    outputs: list[str]
    drifting_since_ns: int


def run(pipeline, capture, ahead_ms, drift_ppm=0, **changes):
    """`changes` are to the pipeline's fields."""
    capture.parent.mkdir(parents=True, exist_ok=True)
    with serving(capture) as otlp_address:
        clock = shifted(ahead_ms, drift_ppm)
        outputs = run_stages(otlp_address, replace(pipeline, clock=clock, **changes))
    return Run(outputs, int(clock["SHIFT_CLOCK_SINCE_NS"]))


def check(capture, *flags):
    done = running.run("check", capture, "--format", "json", *flags)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def repair(capture):
    """The path of the repaired capture."""
    repaired = capture.with_suffix(".repaired.jsonl")
    repaired.unlink(missing_ok=True)
    done = running.run("repair", capture, "-o", repaired)
    assert done.returncode in (0, 1), done.stderr
    return repaired


def hops(report):
    return {(hop["cause_clock"], hop["clock"]): hop for hop in report["hops"]}
