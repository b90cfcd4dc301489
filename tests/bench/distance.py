"""Spans a second to a backend next door, and to one 100 ms away: python -m tests.bench.distance"""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from statistics import median

from otel_causal.spans.encode import count_records
from tests.bench.load import record
from tests.bench.meter import Sink, push
from tests.support.running import HttpBackend, Sidecar, eventually, free_address

SPANS, LAPS, SENDERS = 200_000, 8, 2


class HttpSink(HttpBackend):
    def __init__(self):
        super().__init__(self._count)
        self._counts = []

    _count, count = Sink._count, Sink.count


async def _carry(reader, writer, delay):
    """Every byte arrives so much later, however many are on their way."""
    line = asyncio.Queue()

    async def deliver():
        while (item := await line.get())[1]:
            await asyncio.sleep(item[0] - time.monotonic())
            writer.write(item[1])
        writer.close()

    delivery = asyncio.create_task(deliver())
    with suppress(OSError):
        while data := await reader.read(2**20):
            line.put_nowait((time.monotonic() + delay, data))
    line.put_nowait((0, b""))
    await delivery


@contextmanager
def distant(address, round_trip):
    async def join(reader, writer):
        far = await asyncio.open_connection(*address.split(":"), limit=2**20)
        ways = (reader, far[1]), (far[0], writer)
        await asyncio.gather(*(_carry(*way, round_trip / 2) for way in ways))

    own, loop = free_address(), asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(join, *own.split(":"), limit=2**20))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield own
    loop.call_soon_threadsafe(server.close)


def rate(kind, round_trip, laps):
    """As fast as it will take them, from the first request until the backend has the last."""
    with kind() as sink, distant(sink.address, round_trip) as address:
        url = sink.url.replace(sink.address, address)
        with (
            Sidecar("--export", url, "--hold=0", "--no-spool") as sidecar,
            ThreadPoolExecutor() as pool,
        ):
            began = time.monotonic()
            for number in range(SENDERS):
                pool.submit(push, sidecar.grpc, laps[number::SENDERS], 10**9)
            spans = SPANS * LAPS
            eventually(lambda: sink.count >= spans, 300)
            return spans / (time.monotonic() - began)


if __name__ == "__main__":
    laps = [data for lap in range(LAPS) for data in record(SPANS, seed=lap)]
    assert sum(map(count_records, laps)) == SPANS * LAPS
    for name, kind in (("gRPC", Sink), ("HTTP", HttpSink)):
        turns = [[rate(kind, delay, laps) for delay in (0, 0.1)] for _ in range(3)]
        near, far = map(median, zip(*turns, strict=True))
        ratios = ", ".join(f"{far / near:.2f}" for near, far in turns)
        print(
            f"{name}: {near:,.0f} a second with no delay, {far:,.0f} with 100 ms; ratios {ratios}"
        )
