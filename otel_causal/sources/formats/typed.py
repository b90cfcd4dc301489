"""Check a JSON object against a table of its fields, all at once."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

import msgspec

from otel_causal.basics import InputError
from otel_causal.sources.formats.documents import loads

T = TypeVar("T")


class Fields(msgspec.Struct, frozen=True, gc=False):
    """Unknown keys are passed over. Any field that has a default may be null as well."""


@cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, strict=False)


def typed(document: Any, kind: type[T]) -> T:
    """Numbers may be quoted. Text that has not been parsed is read quickest."""
    if isinstance(document, msgspec.Raw):
        with suppress(ValueError):
            return cast(T, _decoder(cast(Any, kind)).decode(document))
        document = loads(document)
    try:
        return msgspec.convert(document, kind, strict=False)
    except UnicodeEncodeError:
        raise InputError("expected a number, got text that is not valid Unicode") from None
    except msgspec.ValidationError as error:
        wanted, _, place = str(error).replace("`", "").replace(" | null", "").partition(" - at $")
        cause = f"{wanted[0].lower()}{wanted[1:]:.200}"
        raise InputError(f"{place.lstrip('.')}: {cause}" if place else cause) from None
