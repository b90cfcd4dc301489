"""google.rpc.Status and RetryInfo, as OTLP's peers write and read them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

# The Collector reads the first, and the Python SDK only the second.
_DETAILS, _RETRY_INFO = "grpc-status-details-bin", "google.rpc.retryinfo-bin"


def retry_trailers(code: int, message: str, seconds: int) -> tuple[tuple[str, bytes], ...]:
    info = RetryInfo(retry_delay={"seconds": seconds})
    status = Status(code=code, message=message)
    status.details.add().Pack(info)
    return (_DETAILS, status.SerializeToString()), (_RETRY_INFO, info.SerializeToString())


def retry_delay(trailers: Mapping[str, Any]) -> float | None:
    """The delay in seconds that a refusal asks for, or None if it has no RetryInfo."""
    try:
        details = Status.FromString(trailers.get(_DETAILS, b"")).details
        found = [detail.value for detail in details if detail.Is(RetryInfo.DESCRIPTOR)]
        found += [trailers[_RETRY_INFO]] if _RETRY_INFO in trailers else []
        return RetryInfo.FromString(found[0]).retry_delay.ToMilliseconds() / 1000 if found else None
    except DecodeError:
        return None


def status_body(code: int, message: str) -> bytes:
    return bytes(Status(code=code, message=message).SerializeToString())


def status_message(body: bytes) -> str:
    """What an HTTP error's body says, be it a Status or a proxy's text."""
    try:
        return str(Status.FromString(body).message)
    except DecodeError:
        return body.decode(errors="replace")
