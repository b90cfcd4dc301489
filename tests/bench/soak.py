"""A thousand faults under steady load, and the duplicates that kills cause.

python -m tests.bench.soak [defaults|agent|tight [SEED [FAULTS]]]
python -m tests.bench.soak kills
"""

import sys
import tempfile
from pathlib import Path

from tests.interop.kafka import running_kafka
from tests.support.soak import TIGHT, Soak, drawn


def report(outcome):
    print(", ".join(f"{count} {fault}" for fault, count in outcome.faults.most_common()))
    print("Acknowledged:", ", ".join(f"{n:,} of {s}" for s, n in outcome.acknowledged.items()))
    print(f"{outcome.lost:,} were lost, and {outcome.mixed:,} came under another tenant.")
    shares = ", ".join(f"{share:.1%}" for share in outcome.repeated)
    print(f"Sent again, by backend: {shares}. The gateway's peak: {outcome.peak_mib:.0f} MiB.")


def soak(folder, shape="defaults", seed="1", count="1000"):
    if shape != "tight":
        report(Soak(seed, folder, has_agent=shape == "agent").run(drawn(seed, int(count))))
        return
    with running_kafka() as broker:
        faults = drawn(seed, int(count), int(count) // 100)
        report(Soak(seed, folder, TIGHT, broker=broker).run(faults))


def kills(folder):
    quiet = ["calm", "kill"] * 15
    for faults in (quiet, ["outage", "calm", "kill"] * 15, ["lasting outage", *quiet, "recovery"]):
        report(Soak(1, folder / str(len(faults)), TIGHT).run(faults))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        is_kills = sys.argv[1:] == ["kills"]
        (kills if is_kills else soak)(Path(name), *sys.argv[1 + is_kills :])
