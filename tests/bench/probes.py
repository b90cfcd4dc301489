"""What a probe takes, and what 5,000 take of one `serve`: python -m tests.bench.probes"""

import asyncio
import random
import resource
import subprocess
import time
from contextlib import ExitStack

from otel_causal.basics import MS
from otel_causal.probe.protocol import ROUTE, Exchange, Question, answer_in, encoded
from tests.bench.meter import cpu_seconds, memory_mib
from tests.support.probes import probing
from tests.support.running import COMMAND, Sidecar, eventually

PROBES, WRONG, PAUSE, SECONDS = 5000, 20, 5, 180


def blamed(gateway):
    clocks = gateway.get("/clocks").json()["clocks"]
    return {c["id"]: c["offset_ns"] for c in clocks if c["verdict"] in ("ahead", "behind")}


def four_real_ones():
    with ExitStack() as stack:
        gateway = stack.enter_context(Sidecar())
        url, began = f"http://{gateway.http}", time.monotonic()
        plain = stack.enter_context(subprocess.Popen([*COMMAND, "probe", "--to", url, "--clock=a"]))
        stack.callback(plain.kill)
        for name, ms in {"b": 0, "c": 0, "d": 7}.items():
            stack.enter_context(probing(url, name, ahead_ms=ms))
        found = eventually(lambda: time.sleep(0.5) or blamed(gateway), 120)
        print(f"Named after {time.monotonic() - began:.0f} s, in ns ahead: {found}")
        before = cpu_seconds(plain.pid)
        time.sleep(60)
        cores = (cpu_seconds(plain.pid) - before) / 60
        print(f"A probe takes {cores:.4f} cores and {memory_mib(plain.pid):.0f} MiB.")


async def simulated(address, number):
    """It speaks HTTP itself, since a library's cost would spoil the times of so many."""
    await asyncio.sleep(random.uniform(0, PAUSE))
    reader, writer = await asyncio.open_connection(*address.split(":"))
    last, ahead, end = None, 50 * MS * (number < WRONG), time.monotonic() + SECONDS
    while time.monotonic() < end:
        body = encoded(Question(f"node-{number}", "instance", last, 100 * MS))
        head = f"POST {ROUTE} HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
        sent = time.time_ns() + ahead
        writer.write(head.encode() + body)
        answer = answer_in((await reader.readuntil(b"}")).partition(b"\r\n\r\n")[2])
        last = Exchange(answer.clock, sent, *answer[1:], time.time_ns() + ahead)
        await asyncio.sleep(PAUSE * random.uniform(0.8, 1.2))
    writer.close()


async def all_of_them(address):
    await asyncio.gather(*(simulated(address, number) for number in range(PROBES)))


def five_thousand():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with Sidecar() as gateway:
        pid, began = gateway.process.pid, time.monotonic()
        asyncio.run(all_of_them(gateway.http))
        cores, found = cpu_seconds(pid) / (time.monotonic() - began), blamed(gateway)
        named = sum(f"node-{number}" in found for number in range(WRONG))
        print(f"{PROBES:,} probes take {cores:.2f} cores and {memory_mib(pid):.0f} MiB of `serve`.")
        print(
            f"{named} of {WRONG} that are 50 ms ahead are named, and {len(found) - named} others."
        )
        print(gateway.get("/clocks").json()["summary"])


if __name__ == "__main__":
    four_real_ones()
    five_thousand()
