"""Gives a real process a wrong wall clock."""

import time

from tests.interop import programs


def shifted(ahead_ms, drift_ppm=0):
    """Variables that set a process's clock ahead. It drifts from the time of this call."""
    return {
        "LD_PRELOAD": str(programs.clock_shifter()),
        "SHIFT_CLOCK_NS": str(round(ahead_ms * 1e6)),
        "SHIFT_CLOCK_PPM": str(drift_ppm),
        "SHIFT_CLOCK_SINCE_NS": str(time.time_ns()),
    }
