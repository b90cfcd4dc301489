from collections import defaultdict

import pytest

from otel_causal.basics import MS, SECOND
from otel_causal.spans.model import Origin
from tests.support.jobs import Collective, Job, Span, request
from tests.support.pipelines import Pipeline
from tests.support.spans import START
from tests.support.stepped import Stepped


def part(rank, step, start, end, **more):
    number = (2**40 + hash((rank, step, end)) % 2**40).to_bytes(8)
    span = Span(
        2 * number, number, b"", b"", 1, START + start, START + end, Origin("t", f"node-{rank}")
    )
    span.collective = Collective("j", "g", "all_reduce", step, rank, 4, True, step=step)._replace(
        **more
    )
    return span


def steps(first, until, at, late_ms=lambda rank, step: 0):
    """Four ranks, with steps of 20 ms."""
    spans = []
    for step in range(first, until):
        entries = [at + (18 + late_ms(rank, step)) * MS + 1000 * rank for rank in range(4)]
        at = max(entries) + 2 * MS
        spans += [part(rank, step, entry, at) for rank, entry in enumerate(entries)]
    return spans, at


def notices(step, at):
    more = {"completes": False, "pending": True}
    return [part(rank, step, at, at + 4 * SECOND, **more) for rank in (0, 1, 3)]


def watched(spans, seconds):
    """By second, who is named. As an SDK does, each rank sends every 5 s, and a notice at once."""
    batches = defaultdict(list)
    for span in spans:
        second = (span.end - START) // SECOND + 1
        is_urgent = span.collective and span.collective.pending
        batches[second if is_urgent else second + (int(span.origin.clock[5:]) - second) % 5].append(
            span
        )
    with Stepped() as sidecar:
        for second in range(seconds):
            sidecar.take(request(batches[second]))
            sidecar.advance(1, survey=True)
            yield (
                {
                    (int(s.labels["rank"]), s.labels["kind"])
                    for s in sidecar.samples("causal_straggler")
                },
                sidecar,
            )


def test_steps_of_20_ms_are_judged_and_a_blip_names_nobody():
    def late_ms(rank, step):
        return 5 * (rank == 1 and 200 <= step < 230) + 5 * (rank == 2 and step >= 1000)

    shown = []
    for named, sidecar in watched(steps(0, 1800, 0, late_ms)[0], 38):
        shown.append(named)
        pace, lost = (
            sidecar.total(f"causal_job_{name}") for name in ("step_seconds", "lost_ratio")
        )
    assert {one for named in shown for one in named} == {(2, "slow")} == shown[35]
    assert (pace, 0.05 < lost < 0.2) == (pytest.approx(0.025, abs=0.001), True)


def test_a_hang_is_named_within_15_s_though_nothing_has_timed_out():
    spans, at = steps(0, 600, 0)
    shown = [
        (named, sidecar.total("causal_job_waiting_seconds"))
        for named, sidecar in watched(spans + notices(600, at), 30)
    ]
    first = next(second for second, (named, _) in enumerate(shown) if named)
    assert first + 1 - at / SECOND < 15
    assert shown[-1] == ({(2, "absent")}, pytest.approx(29 - at / SECOND, abs=1.5))


def test_a_wait_that_ends_is_let_go_and_its_like_is_not_named_again():
    spans, at = steps(0, 500, 0)
    for step in (500, 1500):
        spans += notices(step, at + 18 * MS)
        more, at = steps(
            step, step + 1000, at, lambda rank, n, step=step: 14_000 * (rank == 2 and n == step)
        )
        spans += more
    seconds = [second for second, (named, _) in enumerate(watched(spans, 75)) if named]
    assert seconds
    assert seconds[-1] < 32


def test_ranks_that_start_at_their_own_pace_are_no_hang():
    assert not any(named for named, _ in watched(notices(0, 0), 60))


def test_a_second_run_under_the_same_name_is_judged_afresh():
    first, at = steps(0, 500, 0, lambda rank, step: 5 * (rank == 1))
    second, _ = steps(0, 800, at + 8 * SECOND, lambda rank, step: 5 * (rank == 3))
    shown = [
        (named, sidecar.total("causal_job_matched"))
        for named, sidecar in watched(first + second, 40)
    ]
    assert (shown[18], shown[-1]) == (({(1, "slow")}, 1), ({(3, "slow")}, 1))


def test_a_heavy_stage_has_a_kind_that_pages_nobody():
    job = Pipeline(stages=2, copies=2, steps=80, factor=lambda rank, step, kind: 1 + rank % 2)
    *_, (named, _) = watched(job.spans, 22)
    assert named == {(1, "stage"), (3, "stage")}


def test_serve_shows_a_straggler_within_30_s_and_lets_it_go():
    job = Job(ranks=16, steps=700, skew_ms=50, slow_ms={11: 20}, faulty=range(150, 400))
    batches = defaultdict(list)
    for span, at in zip(job.spans, job.sent_at, strict=True):
        batches[at // (5 * SECOND) + 1].append(span)  # as an SDK sends them
    onset = min(
        at for s, at in zip(job.spans, job.sent_at, strict=True) if s.collective.step == 150
    )
    shown = {}
    with Stepped() as sidecar:
        for second in range(90):
            if second % 5 == 0:
                sidecar.take(request(batches[second // 5]))
            sidecar.advance(1, survey=True)
            shown[second] = [
                sample.labels["rank"] for sample in sidecar.samples("causal_straggler")
            ]
        assert sidecar.total("causal_job_step_baseline_seconds") == pytest.approx(0.103, abs=0.003)
    seconds = [second for second, ranks in shown.items() if ranks]
    assert {rank for ranks in shown.values() for rank in ranks} == {"11"}
    assert 0 < seconds[0] - onset / SECOND < 15
    assert seconds[-1] < 70
