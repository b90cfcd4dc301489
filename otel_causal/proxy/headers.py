"""Which headers cross the proxy, and which of them may say who is asking."""

from __future__ import annotations

import re
from collections.abc import Mapping

Headers = list[tuple[str, str]]

_OF_ONE_HOP = re.compile(
    r"connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect|host"
)
_OF_THE_BODY = re.compile(r"content-(length|encoding|md5|digest)|etag|last-modified|cache-control")
# Any header that is not known to be harmless may be a login or a tenant.
_NO_ONES = re.compile(
    r"accept(-.*)?|content-.*|if-.*|range|sec-.*|user-agent|referer|origin|cache-control|pragma"
    r"|dnt|priority|upgrade-insecure-requests|x-requested-with|x-request-(id|start)"
    r"|traceparent|tracestate|b3|x-b3-.*|uber-trace-id|x-amzn-trace-id|x-cloud-trace-context"
    r"|x-(panel|dashboard)-.*|x-query-group-id|cf-ray|x-azure-ref|x-amz-cf-id|sentry-trace"
)


def end_to_end(headers: Mapping[str, str]) -> Headers:
    named = {name.strip() for name in headers.get("Connection", "").lower().split(",")}
    return [
        (name, value)
        for name, value in headers.items()
        if name.lower() not in named and not _OF_ONE_HOP.fullmatch(name.lower())
    ]


def replaced(headers: Headers, name: str, value: str) -> Headers:
    return [*(pair for pair in headers if pair[0].lower() != name.lower()), (name, value)]


def for_a_new_body(headers: Headers) -> Headers:
    """A browser must not keep it, since later traffic may change the verdicts."""
    kept = [pair for pair in headers if not _OF_THE_BODY.fullmatch(pair[0].lower())]
    return [*kept, ("Cache-Control", "no-store")]


def identity(headers: Headers) -> tuple[tuple[str, str], ...]:
    values: dict[str, list[str]] = {}
    for name, value in headers:
        if value and not _NO_ONES.fullmatch(name.lower()):
            values.setdefault(name.lower(), []).append(value)
    joined = (
        (name, ("; " if name == "cookie" else ", ").join(own)) for name, own in values.items()
    )
    return tuple(sorted(joined))
