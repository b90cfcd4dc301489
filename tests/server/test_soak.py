import pytest

from tests.support.soak import TIGHT, Soak, drawn


@pytest.mark.parametrize(("flags", "has_agent"), [(TIGHT, False), ((), True)])
def test_nothing_acknowledged_is_lost_among_faults_of_every_kind(tmp_path, flags, has_agent):
    outcome = Soak(1, tmp_path, flags, has_agent).run(drawn(1, 32))
    assert min(outcome.acknowledged[signal] for signal in ("traces", "metrics", "logs")) > 100
    assert (outcome.lost, outcome.mixed) == (0, 0)
