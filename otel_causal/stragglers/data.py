"""A job's diagnosis as JSON, for programs and for the page."""

from __future__ import annotations

from typing import Any

import numpy as np

from otel_causal.stragglers.diagnosis import Diagnosis, Longer, Rank
from otel_causal.stragglers.strays import Stray
from otel_causal.stragglers.words import cannot_tell, where_it_waits, why_not_judged

_MOST_ROWS, _MOST_CELLS = 4096, 400_000


def job_report(found: Diagnosis) -> dict[str, Any]:
    cause, lost = (None, None) if cannot_tell(found) else (found.cause, found.lost)
    return {
        "job": found.job,
        "matched": found.matched,
        "cause": cause,
        "lost_ratio": lost,
        "saving_ratios": found.savings,
        "steps": len(found.steps),
        "unit": found.unit,
        "step_ns": found.step_time,
        "baseline_step_ns": found.baseline,
        "wait_ratio": found.wait_ratio,
        "ranks": [_rank(found, rank) for _, rank in sorted(found.ranks.items())],
        "heavy_stages": [
            {
                "stage": s.number,
                "ranks": s.ranks,
                "saving_ratio": s.saving,
                "longer": _kinds(s.longer),
            }
            for s in found.heavy_stages
        ],
        "unfinished": [
            {
                "group": wait.group,
                "operation": wait.operation,
                "sequence": wait.sequence,
                "waiting": sorted(wait.waiting),
                "missing": sorted(wait.missing),
            }
            for wait in (found.hang.waits if found.hang else [])
        ],
        "out_of_step": _stray(found.hang.stray) if found.hang and found.hang.stray else None,
        "stalled_groups": found.stalled_groups,
        "slow_groups": [
            {"group": name, "transfer_ns": transfer, "usual_ns": usual}
            for name, transfer, usual in found.slow_groups
        ],
    }


def _stray(stray: Stray) -> dict[str, Any]:
    return {
        "group": stray.group,
        "sequence": stray.sequence,
        "ranks": sorted(stray.ranks),
        "operation": stray.entered[0],
        "expected": stray.expected[0],
    }


def _kinds(kinds: list[Longer]) -> list[dict[str, Any]]:
    return [{"name": name, "time_ns": time, "usual_ns": usual} for name, time, usual in kinds]


def _rank(found: Diagnosis, rank: Rank) -> dict[str, Any]:
    return {
        "rank": rank.rank,
        "host": rank.host,
        "stage": rank.stage,
        "verdict": rank.verdict,
        "not_judged": why_not_judged(found, rank),
        "persistent": bool(rank.lateness and rank.lateness.persistent),
        "late_steps": len(rank.lateness.steps) if rank.lateness else 0,
        "saving_ratio": rank.saving,
        "longer": _kinds(rank.longer),
        "slow_part": rank.slow_part,
        "waits_in": where_it_waits(found, rank),
        "caused_wait_ns": rank.caused_wait,
        "offset_ns": rank.clock.offset,
        "clock_verdict": rank.clock.verdict,
        "clock_proven": rank.clock.is_blamed and rank.clock.basis == "proven",
    }


def heat_map(found: Diagnosis, sentences: list[str]) -> dict[str, Any]:
    """The latest steps of the ranks that caused the most waiting."""
    rows = min(len(found.ranks), _MOST_ROWS)
    steps = found.steps[-(_MOST_CELLS // rows) :]
    worst = sorted(found.ranks.values(), key=lambda r: (r.verdict == "ok", -r.caused_wait))
    return {
        "job": found.job,
        "steps": steps,
        "unit": found.unit,
        "rows": [
            _rank(found, rank) | {"late_ns": _latest(rank, len(steps))}
            for rank in sorted(worst[:_MOST_ROWS], key=lambda rank: rank.rank)
        ],
        "step_ns": [found.step_lengths.get(step) for step in steps],
        "baseline_step_ns": found.baseline,
        "more_steps": len(found.steps) - len(steps),
        "more_ranks": len(found.ranks) - rows,
        "findings": sentences,
    }


def _latest(rank: Rank, steps: int) -> list[int | None]:
    late = rank.late[-steps:] if len(rank.late) else np.full(steps, np.nan)
    return [round(ns) if ns >= 0 else None for ns in late.tolist()]
