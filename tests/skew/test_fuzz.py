"""No evidence, however absurd, makes the solver raise or report what JSON cannot hold."""

import json

import numpy as np
import pytest

from otel_causal.basics import MS, SECOND
from otel_causal.report.data import clocks_report
from otel_causal.skew.evidence import ARRIVAL, ROW, Evidence
from otel_causal.skew.solve import solve
from otel_causal.skew.survey import Survey
from otel_causal.spans.model import Origin
from otel_causal.spans.table import LATEST
from otel_causal.units import Reference
from tests.support.spans import START


def random_rows(draw, origins):
    count = draw.choice([1, 2, 5, 12, 60, 400])
    keys = np.array([origin.key for origin in origins])
    offsets = draw.choice([0, 0, 0, 5 * MS, -SECOND, 10**15], len(keys))
    cause = draw.integers(len(keys), size=count)
    effect = (cause + draw.integers(1, len(keys), count)) % len(keys)
    at, there, work, back, early = (
        draw.integers(draw.choice([1, 1000, MS, 100 * SECOND]), size=count) for _ in range(5)
    )
    rows = np.zeros(count, ROW)
    rows["cause"], rows["effect"], rows["seen"] = keys[cause], keys[effect], at / SECOND
    rows["kind"] = draw.choice(draw.integers(ARRIVAL + 1, size=2), count)
    rows["sent"] = START + at + offsets[cause]
    rows["received"] = START + at + there + offsets[effect] - early * (draw.random() < 0.3)
    rows["effect_end"] = rows["received"] + work
    rows["cause_end"] = rows["sent"] + there + work + back
    field = draw.choice(["sent", "received", "effect_end", "cause_end"])
    rows[field][draw.random(count) < draw.choice([0, 0, 0.2])] = draw.choice([0, LATEST])
    return rows


@pytest.mark.filterwarnings("error")
def test_any_evidence_gives_a_report():
    for seed in range(500):
        draw = np.random.default_rng(seed)
        hosts = draw.integers(2, 7)
        origins = [Origin("", f"h{draw.integers(hosts)}", process=n) for n in range(hosts + 2)]
        evidence = Evidence(5, draw.choice([8, 1000]))
        evidence.add(random_rows(draw, origins), origins)
        given = [[], [], [Reference("h0"), Reference("h1")], [Reference("h0", -99 * MS)]][seed % 4]
        before = [None, Survey(), None][seed % 3]
        survey = solve(evidence.sample(), int(draw.choice([0, MS, 10**12])), given, (), before)
        assert json.dumps(clocks_report(survey), allow_nan=False)
