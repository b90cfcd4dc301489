"""Runs a script with its wall clock set ahead: skewed.py MILLISECONDS SCRIPT [ARGUMENT]..."""

import runpy
import sys
import time

if __name__ == "__main__":
    ahead_ns, true_time_ns = round(float(sys.argv[1]) * 1e6), time.time_ns
    # OpenTelemetry binds this function as it is imported, so it has to be replaced first.
    time.time_ns = lambda: true_time_ns() + ahead_ns
    del sys.argv[:2]
    runpy.run_path(sys.argv[0], run_name="__main__")
