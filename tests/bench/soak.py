"""A thousand faults under steady load, and the duplicates that kills cause.

python -m tests.bench.soak [SEED [FAULTS]]
python -m tests.bench.soak kills [COMMAND]
"""

import sys
import tempfile
from pathlib import Path

from tests.interop.kafka import running_kafka
from tests.support.running import COMMAND
from tests.support.soak import PLAN_MIB, Soak, drawn


def report(outcome):
    print(", ".join(f"{count} {fault}" for fault, count in outcome.faults.most_common()))
    print(f"{outcome.lost:,} of {outcome.acknowledged:,} acknowledged healthy spans were lost.")
    shares = ", ".join(f"{share:.1%}" for share in outcome.repeated)
    print(f"Sent again, by backend: {shares}. Peak {outcome.peak_mib:.0f} of {PLAN_MIB} MiB.")


def soak(folder, seed="1", count="1000"):
    with running_kafka() as broker:
        report(Soak(seed, folder, broker).run(drawn(seed, int(count), int(count) // 100)))


def kills(folder, *command):
    quiet = ["calm", "kill"] * 15
    for faults in (quiet, ["outage", "calm", "kill"] * 15, ["lasting outage", *quiet, "recovery"]):
        spool = folder / str(len(faults))
        report(Soak(1, spool, command=command or COMMAND).run(faults))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        is_kills = sys.argv[1:2] == ["kills"]
        (kills if is_kills else soak)(Path(name), *sys.argv[1 + is_kills :])
