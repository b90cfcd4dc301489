"""The experiment's results as Markdown."""

from collections import defaultdict


def grouped(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def markdown(results):
    parts = [results["conditions"]]
    for delay_ms, rows in grouped(results["steady"], "delay_ms").items():
        parts += [f"### {delay_title(delay_ms)}", _steady(rows)]
    parts += ["### A drifting clock", _drifting(results["drifting"])]
    parts += ["### Over all runs", _totals(results)]
    return "\n\n".join(parts) + "\n"


def delay_title(delay_ms):
    return f"With {delay_ms} ms added to each hop" if delay_ms else "With the machine's own latency"


def _table(head, rows):
    lines = ["| " + " | ".join(cells) + " |" for cells in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])


def _cell(row):
    return f"{row['rate']:.1%} ({row['margin_ms']:+.2f})"


def _steady(rows):
    by_skew = grouped(rows, "skew_ms")
    cells = [[f"{skew} ms", *map(_cell, found)] for skew, found in by_skew.items()]
    return _table(["Skew", *grouped(rows, "transport")], cells)


def _drifting(runs):
    head = [title for run in runs for title in ("Skew reached", run["transport"])]
    cells = [
        [cell for row in rows for cell in (f"{row['skew_ms']:.1f} ms", _cell(row))]
        for rows in zip(*(run["windows"] for run in runs), strict=True)
    ]
    return _table(head, cells)


def _totals(results):
    steady = grouped(results["steady"], "transport")
    columns = [_total(steady[run["transport"]], run) for run in results["drifting"]]
    return _table(["", *steady], [[key, *(each[key] for each in columns)] for key in columns[0]])


def _total(steady, drifting):
    runs, drift = [*steady, drifting], drifting["drift_ppm"]
    return {
        "Violations off that hop": str(sum(run["elsewhere"] for run in runs)),
        "Highest rate after repair": f"{max(run['repaired_rate'] for run in runs):.1%}",
        "Requests a second, true clocks": _pace(run for run in steady if not run["skew_ms"]),
        "Requests a second, skewed": _pace(run for run in steady if run["skew_ms"]),
        "Verdict on the drifting clock": f"`{drifting['verdict']}`",
        "Its drift, as estimated": "none" if drift is None else f"{drift:.0f} ppm",
    }


def _pace(runs):
    paces = [run["per_second"] for run in runs]
    return f"{min(paces):.0f} to {max(paces):.0f}"
