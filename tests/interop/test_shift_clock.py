import os
import sys
import time

import pytest

from tests.interop.programs import output_of
from tests.interop.shift_clock import shifted

HOUR = 3600 * 10**9


@pytest.mark.parametrize("drift_ppm", [0, 500_000])
def test_only_the_wall_clock_moves(drift_ppm):
    env = os.environ | shifted(-3_600_000, drift_ppm)
    env["SHIFT_CLOCK_SINCE_NS"] = str(since := time.time_ns() - 10 * HOUR)
    script = "import time; print(time.time_ns(), time.monotonic_ns())"
    before = time.time_ns(), time.monotonic_ns()
    wall, monotonic = map(int, output_of(sys.executable, "-c", script, env=env).split())
    after = time.time_ns(), time.monotonic_ns()
    least, most = (t - HOUR + (t - since) * drift_ppm // 10**6 for t in (before[0], after[0]))
    assert least <= wall <= most
    assert before[1] <= monotonic <= after[1]
