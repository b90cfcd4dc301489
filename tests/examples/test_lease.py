import pytest

from otel_causal.replay import load
from tests.examples.test_examples import output_of


def hold(history, kind, worker):
    return history.event(f"{kind}:name=hold,service=worker-{worker}")


@pytest.mark.parametrize("flags", [[], ["--replay-clock"]], ids=["ordinary", "replay-clock"])
def test_replay_finds_the_overlap_that_the_wall_clocks_hide(tmp_path, flags):
    output = output_of("lease/run.py", "--out", tmp_path, *flags)
    assert output.index("Broken: every possible order") < output.index("Holds in every")
    faulty, fixed = load(tmp_path / "faulty"), load(tmp_path / "fixed")
    assert not faulty.caveats + fixed.caveats

    a_ends, b_starts = hold(faulty, "end", "a"), hold(faulty, "start", "b")
    assert a_ends.time_ns < b_starts.time_ns
    order, steps = faulty.relation(a_ends, b_starts)
    assert order == "after"
    assert any(step.reason == "replay-clock" for step in steps) == bool(flags)

    result = faulty.never_overlap("hold")
    assert set(result.witnesses) == {hold(faulty, "start", "a"), b_starts}
    assert b_starts in result.counterexample
    assert a_ends not in result.counterexample
    assert fixed.relation(hold(fixed, "end", "a"), hold(fixed, "start", "b")).order == "before"
