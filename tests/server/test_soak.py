from tests.support.soak import Soak, drawn


def test_no_acknowledged_span_is_lost_among_faults_of_every_kind(tmp_path):
    outcome = Soak(1, tmp_path).run(drawn(1, 35))
    assert outcome.acknowledged > 1000
    assert outcome.lost == 0
