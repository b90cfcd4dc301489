"""Pin a release: run `python -m tests.released.record` on its commit, and commit the result.

It adds to surface.yaml, and writes stored/VERSION unless that exists.
"""

import shutil
import tempfile
import textwrap
from pathlib import Path

import grpc
import yaml

import otel_causal
from otel_causal.clocks.replay import parse_reading
from otel_causal.clocks.stamp import parse_stamp
from tests.released import inputs, surface
from tests.support.running import Sidecar, run
from tests.support.spans import wire

STORED = Path(__file__).with_name("stored")
HEADER = "# What releases have offered. record.py adds to it; never remove or rename an entry."


def stamp_values(text):
    stamp = parse_stamp(text)
    return {name: getattr(stamp, name) for name in ("hlc", "sent_ns", "span_id", "clock")}


def reading_values(text):
    reading = parse_reading(text)
    names = "skew_ns", "epoch_ns", "process", "incarnation"
    entries = {str(process): list(entry) for process, entry in reading.stamp.entries.items()}
    values = {name: getattr(reading, name) for name in names}
    return values | {"mx": reading.stamp.mx, "entries": entries}


def write_surface(scratch):
    sections = {}
    for section, subject, name in sorted(surface.pinned() | surface.collect(scratch)):
        sections.setdefault(section, {}).setdefault(subject, []).append(name)
    lines = [HEADER]
    for section, subjects in sections.items():
        lines += ["", f"{section}:", *(row(*subject) for subject in subjects.items())]
    surface.PINNED.write_text("\n".join(lines) + "\n")


def row(subject, names):
    """PyYAML would break lines inside a name."""
    items = [yaml.safe_dump([name], default_flow_style=True)[1:-2] for name in names]
    text = f"{subject}: [{', '.join(item.replace(' ', '~') for item in items)}]"
    indents = {"initial_indent": "  ", "subsequent_indent": "    "}
    return textwrap.fill(text, 100, break_on_hyphens=False, **indents).replace("~", " ")


def write_clocks(folder):
    sender = inputs.application(clock="a", replay_skew="1m", replay_process="3")
    receiver = inputs.application(sender["headers"], replay_skew="1m", replay_process="70")
    (stamp,) = receiver["handle"]["causal.received"]
    sent, received = (one["handle"]["causal.replay.start"] for one in (sender, receiver))
    clocks = {
        "stamp": {"text": stamp, "values": stamp_values(stamp)},
        "sender": {"text": sent, "values": reading_values(sent)},
        "receiver": {"text": received, "values": reading_values(received)},
    }
    (folder / "clocks.yaml").write_text(yaml.safe_dump(clocks, default_flow_style=None))


def write_spool(folder, scratch):
    requests = {"traces": "original.pb", "metrics": "metrics.pb", "logs": "logs.pb"}
    with (
        surface.refusing(grpc.StatusCode.UNAVAILABLE) as down,
        Sidecar("--export", down.url, "--spool", scratch / "spool") as sidecar,
    ):
        for signal, name in requests.items():
            sidecar.send((folder / name).read_bytes(), signal)
    # The sidecar was killed, so this is the folder as a crash leaves it, journal and all.
    shutil.make_archive(folder / "spool", "zip", scratch / "spool")


def write_stored(folder, scratch):
    folder.mkdir(parents=True)
    calls = [span for trace in ("one", "two") for span in inputs.call(trace, behind_ms=7)]
    (folder / "original.pb").write_bytes(wire(*calls))
    (folder / "metrics.pb").write_bytes(inputs.METRICS)
    (folder / "logs.pb").write_bytes(inputs.LOGS)
    run("repair", folder / "original.pb", "-o", folder / "repaired.jsonl", check=True)
    write_clocks(folder)
    write_spool(folder, scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_surface(Path(name))
        if not (STORED / otel_causal.__version__).exists():
            write_stored(STORED / otel_causal.__version__, Path(name))
