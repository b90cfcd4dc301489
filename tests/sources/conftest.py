import io
import json

import pytest

from otel_causal.sources.formats.detect import requests_in
from otel_causal.spans.json_format import to_json


def plain(value):
    """OTLP JSON with its attributes as dictionaries of Python values."""
    match value:
        case [{"key": _}, *_]:
            return {pair["key"]: plain(pair["value"]) for pair in value}
        case list():
            return [plain(item) for item in value]
        case {"intValue": number}:
            return int(number)
        case {"stringValue": one} | {"boolValue": one} | {"doubleValue": one}:
            return one
        case {"arrayValue": {"values": items}} | {"kvlistValue": {"values": items}}:
            return plain(items)
        case dict():
            return {key: plain(item) for key, item in value.items()}
    return value


@pytest.fixture
def converted():
    """Reads a document into OTLP spans, each with its resource's attributes and its scope."""

    def read(document):
        stream = io.BufferedReader(io.BytesIO(json.dumps(document).encode()))
        return [
            span | {"resource": group["resource"].get("attributes"), "scope": scope["scope"]}
            for _, request in requests_in(stream)
            for group in plain(json.loads(to_json("traces", request))).get("resourceSpans", [])
            for scope in group["scopeSpans"]
            for span in scope["spans"]
        ]

    return read
