"""Real probes, on clocks that a test can move."""

import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

# It reads its error, in ms, from the file that is its first argument.
_MOVABLE = """
import sys, time
from pathlib import Path
from otel_causal.cli import main
from otel_causal.probe import probing
error, true_ns, exchange = Path(sys.argv.pop(1)), time.time_ns, probing._Replica._exchange
def moved(self):
    ahead = round(float(error.read_text() or 0) * 1e6)
    time.time_ns = lambda: true_ns() + ahead
    exchange(self)
probing._Replica._exchange = moved
main()
"""


class Probe:
    def __init__(self, process, folder):
        self.process, self._folder = process, folder

    def set_ahead(self, ms):
        (self._folder / "error").write_text(str(ms))

    @property
    def output(self):
        return (self._folder / "log").read_text()


@contextmanager
def probing(url, clock, *flags, ahead_ms=0):
    with tempfile.TemporaryDirectory() as name, Path(name, "log").open("w") as log:
        Path(name, "error").write_text(str(ahead_ms))
        command = [sys.executable, "-c", _MOVABLE, f"{name}/error", "probe", "--to", url]
        with subprocess.Popen(
            [*command, "--clock", clock, *map(str, flags)], stderr=log
        ) as process:
            try:
                yield (probe := Probe(process, Path(name)))
            finally:
                process.kill()
        assert "Traceback" not in probe.output, probe.output
