"""A job's diagnosis as JSON, for programs and for the page."""

from __future__ import annotations

from typing import Any

from otel_causal.stragglers.diagnose import Diagnosis, Rank
from otel_causal.stragglers.words import why_not_judged

_MOST_ROWS, _MOST_CELLS = 4096, 400_000


def job_report(found: Diagnosis) -> dict[str, Any]:
    return {
        "job": found.job,
        "matched": found.matched,
        "steps": len(found.waiting.late),
        "step_ns": found.step_time,
        "baseline_step_ns": found.baseline,
        "wait_ratio": found.wait_ratio,
        "ranks": [_rank(found, rank) for _, rank in sorted(found.ranks.items())],
        "stalled_groups": found.stalled_groups,
        "slow_groups": [
            {"group": name, "transfer_ns": transfer, "usual_ns": usual}
            for name, transfer, usual, _ in found.slow_groups
        ],
    }


def _rank(found: Diagnosis, rank: Rank) -> dict[str, Any]:
    return {
        "rank": rank.rank,
        "host": rank.host,
        "verdict": rank.verdict,
        "not_judged": why_not_judged(found, rank),
        "persistent": rank.persistent,
        "late_steps": rank.late_steps,
        "caused_wait_ns": rank.caused_wait,
        "offset_ns": rank.offset,
        "clock_verdict": rank.clock_verdict,
        "clock_proven": rank.clock_is_proven,
    }


def heat_map(found: Diagnosis, sentences: list[str]) -> dict[str, Any]:
    """The latest steps of the ranks that caused the most waiting."""
    rows = min(len(found.ranks), _MOST_ROWS)
    steps = list(found.waiting.late)[-(_MOST_CELLS // rows) :]
    worst = sorted(found.ranks.values(), key=lambda r: (r.verdict == "ok", -r.caused_wait))
    return {
        "job": found.job,
        "steps": steps,
        "rows": [
            _rank(found, rank)
            | {"late_ns": [found.waiting.late[step].get(rank.rank) for step in steps]}
            for rank in sorted(worst[:_MOST_ROWS], key=lambda rank: rank.rank)
        ],
        "step_ns": [found.timings.length.get(step) for step in steps],
        "baseline_step_ns": found.baseline,
        "more_steps": len(found.waiting.late) - len(steps),
        "more_ranks": len(found.ranks) - rows,
        "findings": sentences,
    }
