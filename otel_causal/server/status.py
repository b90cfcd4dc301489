"""Answers, google.rpc.Status and RetryInfo, as OTLP's peers write and read them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from otel_causal.spans.schema import Response

CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.UNAUTHORIZED: grpc.StatusCode.UNAUTHENTICATED,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.UNIMPLEMENTED,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}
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


def response_body(rejected: int, reason: str) -> bytes:
    partial = {"rejected": rejected, "reason": reason.encode()}
    return Response(partial=partial).SerializeToString() if rejected else b""


def response_of_json(body: bytes) -> bytes:
    """As protobuf. Each signal has its own key for the count of what was rejected."""
    try:
        partial = json.loads(body)["partialSuccess"]
        rejected = sum(int(value) for key, value in partial.items() if key.startswith("rejected"))
        return response_body(rejected, str(partial.get("errorMessage", "")))
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ):
        return b""  # the status said that it was taken


def status_body(code: int, message: str) -> bytes:
    return bytes(Status(code=code, message=message).SerializeToString())


def status_message(body: bytes) -> str:
    """What an HTTP error's body says, be it a Status or a proxy's text."""
    try:
        return str(Status.FromString(body).message)
    except DecodeError:
        return body.decode(errors="replace")
