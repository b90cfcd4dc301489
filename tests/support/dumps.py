"""Flight Recorder dumps, laid out as PyTorch's FlightRecorderDetail.hpp writes them for NCCL."""

import json
import pickle
from collections import Counter

from tests.support.spans import START


class Recorder:
    def __init__(self, ranks, now=START, **groups):
        self.groups, self.now = {"world": range(ranks), **groups}, now
        self.entries, self._counts = {rank: [] for rank in range(ranks)}, Counter()
        for name, members in 3 * list(self.groups.items()):
            self.enter(members, name, state="completed")

    def enter(self, ranks, group="world", name="all_reduce", state="scheduled", values=8):
        is_p2p = name.startswith(("send", "recv"))
        for rank in ranks:
            self.now += 1000
            self._counts[rank, group, is_p2p] += 1
            self.entries[rank].append(
                {
                    "pg_id": list(self.groups).index(group),
                    "process_group": (group, "default_pg" if group == "world" else "undefined"),
                    "collective_seq_id": self._counts[rank, group, False],
                    "p2p_seq_id": self._counts[rank, group, True],
                    "profiling_name": f"nccl:{name}",
                    "time_created_ns": self.now,
                    "input_sizes": [[values]],
                    "state": state,
                    "retired": state == "completed",
                    "is_p2p": is_p2p,
                }
            )
        return self

    def batch(self, rank, group, names, state):
        """Its members keep the state "scheduled" for ever."""
        for name in names:
            self.enter([rank], group, name)
            self._counts[rank, group, True] -= 1
        self.enter([rank], group, names[0], state)
        self.entries[rank][-1] |= {"profiling_name": "nccl:coalesced", "is_p2p": False}

    def write(self, folder, as_json=False, prefix="trace_", ranks=None):
        folder.mkdir(exist_ok=True)
        for rank in self.entries if ranks is None else ranks:
            groups = {
                name: {"name": name, "ranks": str(list(members))}
                for name, members in self.groups.items()
                if rank in members
            }
            dump = {"version": "2.10", "pg_config": groups, "entries": self.entries[rank]}
            data = json.dumps(dump).encode() if as_json else pickle.dumps(dump, 2)
            (folder / f"{prefix}{rank}{'.json' * as_json}").write_bytes(data)
        return folder
