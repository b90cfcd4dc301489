"""Runs torch_rank.py on several ranks."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.interop import programs

sys.path.append(str(programs.ROOT / "examples" / "training"))

import job as example


def on_ranks(count, function, folder, *arguments, **variables):
    """What the function returned on each."""
    script = Path(__file__).with_name("torch_rank.py")
    command = [programs.pytorch(), "-P", script, function, folder, *map(str, arguments)]
    with ExitStack() as stack:
        ranks = []
        for rank in range(count):
            env = os.environ | example.environment(rank, count) | variables
            ranks.append(stack.enter_context(subprocess.Popen(command, env=env)))
            stack.callback(ranks[-1].kill)
        assert [rank.wait(300) for rank in ranks] == [0] * count
    return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(count)]
