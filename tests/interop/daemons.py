"""Runs a real server for the length of a `with` block."""

import os
import subprocess
import tempfile
from contextlib import contextmanager

from tests.support.running import eventually


@contextmanager
def running(command, ready, env=None, seconds=60):
    """Gives the process once it has logged `ready`. A failure in the block shows its log."""
    with tempfile.TemporaryFile("a+") as log:

        def logged():
            return os.pread(log.fileno(), 2**24, 0).decode()

        command, env = list(map(str, command)), os.environ | (env or {})
        with subprocess.Popen(command, stdout=log, stderr=log, env=env) as process:
            try:
                eventually(lambda: ready in logged() or process.poll() is not None, seconds)
                assert process.poll() is None, "it did not start"
                yield process
            except Exception as error:
                error.add_note(f"{command[0]} logged:\n{logged()[-4000:]}")
                raise
            finally:
                process.kill()
