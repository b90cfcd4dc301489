"""The size of replay stamps: python -m tests.bench.replay_size [--plot docs/replay-region.svg]"""

import argparse
import math
import sys
from pathlib import Path

from otel_causal.basics import MS, US
from otel_causal.replay.feasibility import Load, highest_rate, stamp_sizes

LOAD = Load(processes=64, rate=2000, delay_ns=8 * US, skew_ns=MS, epoch_ns=100 * US)
BUDGET = 4
SKEWS = {100 * US: "100 µs", 300 * US: "", MS: "1 ms", 3 * MS: "", 10 * MS: "10 ms"}
DELAYS = {8 * US: ("8 µs", "#0072b2"), 200 * US: ("200 µs", "#d55e00")}
LEFT, RIGHT, TOP, BOTTOM = 80, 600, 50, 350
LOWEST, HIGHEST = 100, 100_000


def x(skew_ns):
    share = math.log(skew_ns / min(SKEWS)) / math.log(max(SKEWS) / min(SKEWS))
    return round(LEFT + share * (RIGHT - LEFT))


def y(rate):
    share = math.log(rate / LOWEST) / math.log(HIGHEST / LOWEST)
    return round(BOTTOM - share * (BOTTOM - TOP))


def label(left, top, text, anchor="middle", colour="#222"):
    return f'<text x="{left}" y="{top}" text-anchor="{anchor}" fill="{colour}">{text}</text>'


def edge(skew_ns, delay_ns):
    load = LOAD._replace(skew_ns=skew_ns, epoch_ns=skew_ns // 10, delay_ns=delay_ns)
    return highest_rate(load, BUDGET, samples=2000)


def regions():
    for row, (delay_ns, (name, colour)) in enumerate(DELAYS.items()):
        rates = {skew_ns: edge(skew_ns, delay_ns) for skew_ns in SKEWS}
        print(f"delay {name}:", {f"{skew / MS:g} ms": f"{r:.0f}" for skew, r in rates.items()})
        line = " ".join(f"{x(skew)},{y(min(rate, HIGHEST))}" for skew, rate in rates.items())
        corners = f"{RIGHT},{BOTTOM} {LEFT},{BOTTOM}"
        yield f'<polygon points="{line} {corners}" fill="{colour}" opacity="0.12"/>'
        yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield label(RIGHT - 8, TOP + 22 + 18 * row, f"delay {name}", "end", colour)


def axes():
    for rate in (100, 1000, 10_000, 100_000):
        yield f'<path d="M{LEFT} {y(rate)}H{RIGHT}" stroke="#ddd"/>'
        yield label(LEFT - 8, y(rate) + 4, f"{rate:,}", "end")
    for skew_ns, name in SKEWS.items():
        yield f'<path d="M{x(skew_ns)} {TOP}V{BOTTOM}" stroke="#ddd"/>'
        yield label(x(skew_ns), BOTTOM + 18, name)
    yield label(340, BOTTOM + 40, "Skew bound")
    yield label(340, 26, f"Messages a second from each of 64 processes that fit {BUDGET} words")
    yield label(LEFT + 90, BOTTOM - 45, "Shaded: the mean fits")


def svg():
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 405" font-family="sans-serif" '
    paper = 'font-size="13"><rect width="640" height="405" fill="#fff"/>'
    return "\n".join([head + paper, *axes(), *regions(), "</svg>\n"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, help="also draw the region that fits the budget")
    plot = parser.parse_args().plot
    print("64 processes, 1 ms of skew\n   rate  mean words  p99  entries")
    for rate in (1000, 2000, 3000, 5000, 10_000):
        mean, p99, _, entries, _ = stamp_sizes(LOAD._replace(rate=rate))
        print(f"{rate:>7,}{mean:>12.2f}{p99:>5}{entries:>9.1f}")
    print(
        f"The mean reaches {BUDGET} words at {highest_rate(LOAD, BUDGET):,.0f} messages a second."
    )
    if plot:
        plot.write_text(svg(), encoding="utf-8")
    return int(stamp_sizes(LOAD).mean_words >= BUDGET)


if __name__ == "__main__":
    sys.exit(main())
