"""A minute each of eight real processes, behind nginx and links that a proxy delays."""

from pathlib import Path

HEALTHY = "mirror-healthy", "proxy-retry-healthy", "starved-sampled-healthy"
STREAMING = "stream-llm-ahead-100ms"  # llm-1 is that far ahead, and a worker 500 ms


def recording(name):
    return Path(__file__).parent / "recordings" / f"{name}.jsonl.gz"
