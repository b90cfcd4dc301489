"""`otel-causal proxy` on a free port."""

import subprocess
import tempfile
from contextlib import contextmanager

from tests.support.running import COMMAND, eventually, free_address


@contextmanager
def proxying(url, *flags):
    """Yields its URL."""
    address = free_address()
    command = [*COMMAND, "proxy", "--from", url, "--listen", address, *flags]
    with tempfile.NamedTemporaryFile("a+") as log, subprocess.Popen(command, stderr=log) as process:

        def output():
            with open(log.name) as file:
                return file.read()

        try:
            eventually(lambda: "in place of" in output() or process.poll() is not None)
            assert process.poll() is None, output()
            yield f"http://{address}"
        finally:
            process.terminate()
        assert (process.wait(30), "Traceback" in output()) == (0, False), output()
