import json
import math

import pytest

from otel_causal.basics import MS, US, InputError
from otel_causal.replay.feasibility import Load, highest_rate, stamp_sizes
from tests.support.running import run

LOAD = Load(64, 2000, 8 * US, MS, 100 * US)


def feasibility(*flags):
    return run("feasibility", "--processes", "64", "--skew", "1ms", *flags)


def test_the_reference_load_fits_in_four_words():
    done = feasibility("--rate", "2000", "--format", "json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["fits"], report["epoch_ns"]) == (0, True, 100 * US)
    assert 3 <= report["mean_words"] == stamp_sizes(LOAD).mean_words < 4


def test_a_load_over_budget_is_a_finding():
    done = feasibility("--rate", "10000")
    assert (done.returncode, done.stdout[:13]) == (1, "Does not fit:")


def test_a_refusal_names_its_cause():
    done = feasibility("--rate", "2000", "--epoch", "0")
    assert (done.returncode, done.stderr) == (
        2,
        "otel-causal: --epoch must be at least 1us and at most --skew, which is at most 1h\n",
    )


@pytest.mark.parametrize(
    "change",
    [{"processes": 1}, {"processes": 1025}, {"rate": 10**7}, {"rate": math.nan}, {"rate": 0}],
)
def test_loads_past_the_limits_are_refused(change):
    with pytest.raises(InputError, match="the simulation takes"):
        stamp_sizes(LOAD._replace(**change))


def test_stamps_too_large_for_tracestate_are_counted():
    crowded = LOAD._replace(processes=256, rate=12_000)
    assert stamp_sizes(crowded, samples=100).too_large_share > 0.5
    assert stamp_sizes(LOAD, samples=100).too_large_share == 0


def test_the_highest_rate_is_at_the_edge_of_the_budget():
    rate = highest_rate(LOAD, 4, samples=500)
    within, over = (stamp_sizes(LOAD._replace(rate=r), samples=500) for r in (rate, 1.2 * rate))
    assert within.mean_words <= 4 < over.mean_words
    assert highest_rate(LOAD, 2, samples=100) == 0
