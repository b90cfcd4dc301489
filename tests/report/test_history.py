"""The live charts keep their past, in a bounded room."""

from itertools import pairwise

import numpy as np

from otel_causal.basics import MS, SECOND
from otel_causal.report.history import History
from otel_causal.skew.evidence import ROW, Sample
from otel_causal.skew.survey import Clock, Survey
from otel_causal.skew.track import Track
from otel_causal.spans.model import Origin
from tests.support.spans import START


def watched(offset_ms, seconds, every=4):
    """Each survey has the last two minutes: an edge a second, and a track in short pieces."""
    history = History()
    for now in range(120, seconds, every):
        times = np.arange(now - 120, now + 1)
        rows = np.zeros(len(times), ROW)
        rows["sent"], rows["edges"] = START + times * SECOND, 1
        knots, offsets = rows["sent"][::4], np.array([offset_ms(t) * MS for t in times[::4]])
        slopes = np.diff(offsets) / np.diff(knots)
        track = Track(knots[:-1], knots[1:], offsets[1:], slopes, *np.zeros((2, len(slopes))))
        survey = Survey(clocks={"a": Clock("a", "ahead", track=track)})
        history.add(Sample(rows, [Origin("s", "a")], {}), survey)
    return history


def test_a_slow_drift_does_not_tilt_the_hour_before_it():
    def truth(second):
        return max(second - 3000, 0) * 0.04

    pieces = watched(truth, 4000).tracks["a"]
    assert (pieces[0][0], len(pieces) < 40) == (START // MS, True)
    for second in range(100, 3900, 50):
        now = START // MS + second * 1000
        ((start, first, end, last),) = (one for one in pieces if one[0] <= now < one[2])
        assert abs(np.interp(now, [start, end], [first, last]) / MS - truth(second)) < 0.5


def test_two_days_are_kept_as_one_with_each_edge_counted_once():
    history = watched(lambda second: 5, 2 * 86_400, every=100)
    bars = history.bars()
    assert len(bars) <= 900
    assert all(a[1] == b[0] for a, b in pairwise(bars))
    assert abs(sum(edges for _, _, edges, _ in bars) - 86_400) < 10
