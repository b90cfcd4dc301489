"""OTLP's JSON, to protobuf bytes and back.

protobuf's own json_format will not do: it reads OTLP's hex ids as base64 without complaint.
"""

from __future__ import annotations

import base64
import json
import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cache, partial
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import EncodeError

from otel_causal.basics import InputError
from otel_causal.spans.schema import STOCK, WHOLE, Signal

Convert = Callable[[Any], Any]

_ID_FIELDS = ("trace_id", "span_id", "parent_span_id")
_RECORDS = ("spans", "metrics", "log_records")
_64_BITS = (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64)
# Tempo's API, and OTLP before 0.19.
_OLD_NAMES = {
    "resource_spans": ["batches"],
    "scope_spans": ["instrumentationLibrarySpans"],
    "scope": ["instrumentationLibrary"],
}


def from_json(signal: Signal, document: object) -> bytes:
    try:
        message = WHOLE[signal](**_read_message(_readers(STOCK[signal]), document))
        return bytes(message.SerializeToString())
    except (RecursionError, EncodeError):
        raise InputError("not OTLP JSON: its values are nested too deeply") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"not OTLP JSON: {error}") from None


def to_json(signal: Signal, data: bytes) -> str:
    """Written as text from the leaves up, since a tree of dicts takes ten times the memory."""
    return _write_message(STOCK[signal], WHOLE[signal].FromString(data))


def _is_repeated(field: Any) -> bool:
    # protobuf 7 dropped `label`; versions before 6 lack `is_repeated`.
    if hasattr(field, "is_repeated"):
        return bool(field.is_repeated)
    return bool(field.label == Field.LABEL_REPEATED)


_tables: dict[Any, dict[str, tuple[str, Convert]]] = {}


def _readers(descriptor: Any) -> dict[str, tuple[str, Convert]]:
    """Each accepted key's field and converter. Registered before it is filled: values recurse."""
    if descriptor not in _tables:
        table = _tables[descriptor] = {}
        for field in descriptor.fields:
            each = _read_lazily if field.name in _RECORDS else _read_list
            read = partial(each, _reader(field)) if _is_repeated(field) else _reader(field)
            for key in (field.name, field.json_name, *_OLD_NAMES.get(field.name, [])):
                table[key] = field.name, read
    return _tables[descriptor]


def _reader(field: Any) -> Convert:
    match field.type:
        case Field.TYPE_MESSAGE:
            return partial(_read_message, _readers(field.message_type))
        case Field.TYPE_STRING:
            return _read_string
        case Field.TYPE_BYTES:
            return read_id if field.name in _ID_FIELDS else _read_base64
        case Field.TYPE_ENUM:
            return partial(_read_enum, {v.name: v.number for v in field.enum_type.values})
        case Field.TYPE_DOUBLE:
            return float
        case Field.TYPE_BOOL:
            return lambda value: value
    return _read_integer


def _read_message(readers: dict[str, tuple[str, Convert]], document: object) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise ValueError(f"expected an object, not {document!r:.40}")
    fields = {}
    for key, value in document.items():
        if value is not None and key in readers:
            name, read = readers[key]
            try:
                fields[name] = read(value)
            except (TypeError, ValueError, ArithmeticError) as error:
                raise ValueError(f"{key}: {error}"[-300:]) from None
    return fields


def _read_list(read: Convert, items: object) -> list[Any]:
    if not isinstance(items, list):
        raise ValueError(f"expected a list, not {items!r:.40}")
    return [read(item) for item in items]


def _read_lazily(read: Convert, items: object) -> Iterator[Any]:
    """Records go into the message one by one, so that there is never a second tree of dicts."""
    return map(read, _read_list(lambda item: item, items))


def _read_string(value: object) -> bytes:
    if not isinstance(value, str):
        raise ValueError(f"expected a string, not {value!r:.40}")
    # JavaScript cuts long values in the middle of a surrogate pair.
    return value.encode(errors="replace")


def _read_base64(value: str) -> bytes:
    return base64.urlsafe_b64decode(_read_string(value) + b"==")


def read_id(value: str) -> bytes:
    """Hex, or Tempo's base64. Anything else reads as an id of a wrong length, to fail alone."""
    try:
        return base64.b64decode(value, b"-_") if value[-1:] == "=" else bytes.fromhex(value)
    except (TypeError, ValueError):
        return b"?"


def _read_enum(numbers: dict[str, int], value: Any) -> int:
    if isinstance(value, str) and not value.isdecimal():
        return numbers.get(value, 0)
    return _read_integer(value)


def _read_integer(value: Any) -> int:
    if type(value) is int or (type(value) is str and value.isdecimal()):
        return int(value)
    try:
        number = Decimal(str(value))
        if abs(number) < 2**64 and number == int(number):
            return int(number)
    except ArithmeticError:
        pass
    raise ValueError(f"expected a whole number, not {value!r:.40}")


def _write_message(descriptor: Any, message: Any) -> str:
    writers, members = _writers(descriptor), []
    for field, value in message.ListFields():
        key, write, repeated = writers[field.number]
        members.append(f"{key}[{','.join(map(write, value))}]" if repeated else key + write(value))
    return f"{{{','.join(members)}}}"


@cache
def _writers(descriptor: Any) -> dict[int, tuple[str, Convert, bool]]:
    return {f.number: (f'"{f.json_name}":', _writer(f), _is_repeated(f)) for f in descriptor.fields}


def _writer(field: Any) -> Convert:
    match field.type:
        case Field.TYPE_MESSAGE:
            return partial(_write_message, field.message_type)
        case Field.TYPE_STRING:
            return lambda value: json.dumps(value.decode(errors="replace"))
        case Field.TYPE_BYTES if field.name in _ID_FIELDS:
            return lambda value: f'"{value.hex()}"'
        case Field.TYPE_BYTES:
            return lambda value: f'"{base64.b64encode(value).decode()}"'
        case Field.TYPE_DOUBLE:
            return lambda value: repr(value) if math.isfinite(value) else f'"{json.dumps(value)}"'
        case Field.TYPE_BOOL:
            return json.dumps
    return '"{}"'.format if field.cpp_type in _64_BITS else str
