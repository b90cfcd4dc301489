"""Whether a span says that its call's client may not have waited for the server."""

from __future__ import annotations

from collections.abc import Callable

from otel_causal.spans.model import CLIENT
from otel_causal.spans.schema import Details
from otel_causal.spans.values import text

ERROR = 2
_ON_A_CLIENT: dict[str, Callable[[str], bool]] = {
    "http.response.status_code": lambda code: code == "202" or code >= "400",
    "http.status_code": lambda code: code in ("0", "202") or code >= "400",
    "rpc.grpc.status_code": lambda code: code != "0",
    "rpc.response.status_code": lambda code: code not in ("0", "OK"),
    "error.type": bool,
    "error": lambda flag: flag != "false",
    "canceled": lambda flag: flag != "false",  # Envoy
    "messaging.system": bool,
}


def is_unanswered(kind: int, raw: bytes) -> bool:
    if kind != CLIENT:
        marked = b"follows_from" in raw
        return (
            marked
            and text(Details.FromString(raw).attributes, "opentracing.ref_type") == "follows_from"
        )
    details = Details.FromString(raw)
    attributes = details.attributes
    return details.status.code == ERROR or any(
        says_so(text(attributes, key)) for key, says_so in _ON_A_CLIENT.items() if key in attributes
    )
