"""How large replay stamps grow under a load, found by running the real clock on a simulation.

Processes send at random times to random peers. Their clocks are spread evenly over the skew
bound. Sends and receives are the only events, and the stamps that are sent are measured.
"""

from __future__ import annotations

import math
import random
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from otel_causal.basics import SECOND, InputError
from otel_causal.clocks.replay import (
    LONGEST_MEMBER,
    MOST_EPS,
    SHORTEST_EPOCH_NS,
    Reading,
    ReplayStamp,
    pack,
)

MOST_PROCESSES = 1024
MOST_RATE = 10**7
LONGEST_NS = 3600 * SECOND
# Messages times processes, since a message may cost a step for each entry in its stamp.
MOST_WORK = 20_000_000
MOST_MESSAGES = 200_000
_SAMPLES = 4000
_WIDEST_INCARNATION = 2**48 - 1


class Load(NamedTuple):
    processes: int
    rate: float  # messages a second from each process
    delay_ns: int
    skew_ns: int
    epoch_ns: int


class Sizes(NamedTuple):
    """Words are 64 bits, and each stamp is rounded up to whole ones."""

    mean_words: float
    p99_words: int
    max_words: int
    mean_entries: float
    too_large_share: float  # of stamps whose text does not fit in tracestate


def stamp_sizes(load: Load, seed: int = 0, samples: int = _SAMPLES) -> Sizes:
    """The same arguments give the same answer. Raises InputError past the limits."""
    _check(load)
    settling = _settling_messages(load)
    stamps = list(islice(_sent_stamps(load, random.Random(seed)), settling, settling + samples))
    lengths = sorted(len(pack(stamp)) for stamp in stamps)
    words = [(length + 7) // 8 for length in lengths]
    room = _room_in_tracestate(load)
    return Sizes(
        mean_words=sum(words) / samples,
        p99_words=words[math.ceil(0.99 * samples) - 1],
        max_words=words[-1],
        mean_entries=sum(len(stamp.entries) for stamp in stamps) / samples,
        too_large_share=sum(length > room for length in lengths) / samples,
    )


def highest_rate(load: Load, budget_words: float, samples: int = _SAMPLES) -> float:
    """The rate, to 2%, up to which the mean stamp is within budget; `load.rate` is not used.

    It is 0 if not even an idle system fits, and infinite if every rate within the limits does.
    """

    def fits(rate: float) -> bool:
        return stamp_sizes(load._replace(rate=rate), samples=samples).mean_words <= budget_words

    most = _most_rate(load)
    low = min(SECOND / load.skew_ns / 64, most)
    if not fits(low):
        return 0
    while fits(high := min(4 * low, most)):
        if high == most:
            return math.inf
        low = high
    while high > 1.02 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def _check(load: Load) -> None:
    if not 2 <= load.processes <= MOST_PROCESSES:
        raise InputError(f"the simulation takes 2 to {MOST_PROCESSES:,} processes")
    if not SHORTEST_EPOCH_NS <= load.epoch_ns <= load.skew_ns <= LONGEST_NS:
        raise InputError("--epoch must be at least 1us and at most --skew, which is at most 1h")
    if load.skew_ns % load.epoch_ns or load.skew_ns > MOST_EPS * load.epoch_ns:
        raise InputError(f"the skew must be a whole number of epochs, at most {MOST_EPS:,}")
    if not 0 <= load.delay_ns <= LONGEST_NS:
        raise InputError("the delay must be at most 1h")
    if not 0.001 <= load.rate <= _most_rate(load):
        raise InputError(
            "with these processes, skew and delay the simulation takes rates from 0.001 to "
            f"{math.floor(_most_rate(load) * 1000) / 1000:,} messages a second"
        )


def _settling_ns(load: Load) -> int:
    """Entries live for one skew bound, so sizes are steady soon after the first arrivals."""
    return 2 * (load.skew_ns + load.epoch_ns + load.delay_ns)


def _settling_messages(load: Load) -> int:
    return math.ceil(load.processes * load.rate * _settling_ns(load) / SECOND)


def _most_rate(load: Load) -> float:
    messages = min(MOST_MESSAGES, MOST_WORK // load.processes)
    return min(MOST_RATE, messages * SECOND / load.processes / _settling_ns(load))


def _sent_stamps(load: Load, chance: random.Random) -> Iterator[ReplayStamp]:
    count = load.processes
    offsets = [load.skew_ns * process // (count - 1) for process in range(count)]
    stamps = [ReplayStamp(0, {}, load.skew_ns // load.epoch_ns)] * count
    in_flight: deque[tuple[int, int, ReplayStamp]] = deque()

    def event(process: int, true_ns: int, message: ReplayStamp | None = None) -> ReplayStamp:
        epoch = (true_ns + offsets[process]) // load.epoch_ns
        stamps[process] = stamps[process].advance(process, epoch, message)
        return stamps[process]

    now = 0
    while True:
        now += round(chance.expovariate(count * load.rate / SECOND))
        while in_flight and in_flight[0][0] <= now:
            arrival, receiver, message = in_flight.popleft()
            event(receiver, arrival, message)
        sender = chance.randrange(count)
        receiver = (sender + chance.randrange(1, count)) % count
        in_flight.append((now + load.delay_ns, receiver, event(sender, now)))
        yield stamps[sender]


def _room_in_tracestate(load: Load) -> int:
    """The packed bytes that fit, at six bits a character, after a reading's other fields."""
    empty = ReplayStamp(0, {}, 1)
    text = str(Reading(load.skew_ns, load.epoch_ns, load.processes - 1, _WIDEST_INCARNATION, empty))
    return (LONGEST_MEMBER - text.rindex(".") - 1) * 6 // 8
