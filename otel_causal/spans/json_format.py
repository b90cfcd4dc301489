"""OTLP's JSON, to protobuf bytes and back.

protobuf's own json_format will not do: it reads OTLP's hex ids as base64 without complaint.
"""

from __future__ import annotations

import base64
import json
import math
import operator
import struct
from collections.abc import Callable
from decimal import Decimal
from functools import cache, partial
from json.encoder import encode_basestring_ascii as quoted
from typing import Any

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError

from otel_causal.basics import InputError
from otel_causal.spans.schema import STOCK, WHOLE, Signal, whole_class
from otel_causal.spans.wire import DELIMITED, FIXED32, FIXED64, VARINT, tag
from otel_causal.spans.wire_writing import sized, utf8, varint

Convert = Callable[[Any], Any]
Read = Callable[[Any], bytes]  # from a JSON value to its field, with its tag

_ID_FIELDS = ("trace_id", "span_id", "parent_span_id")
_INT32 = struct.Struct("<i")
# How each kind of integer is written, and a layout that refuses what is out of its range.
_INTEGERS = {
    Field.TYPE_INT32: (VARINT, _INT32),
    Field.TYPE_INT64: (VARINT, struct.Struct("<q")),
    Field.TYPE_UINT32: (VARINT, struct.Struct("<I")),
    Field.TYPE_UINT64: (VARINT, struct.Struct("<Q")),
    Field.TYPE_FIXED32: (FIXED32, struct.Struct("<I")),
    Field.TYPE_FIXED64: (FIXED64, struct.Struct("<Q")),
    Field.TYPE_SFIXED64: (FIXED64, struct.Struct("<q")),
}
_64_BITS = (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64)
# Tempo's API, and OTLP before 0.19.
_OLD_NAMES = {
    "resource_spans": ["batches"],
    "scope_spans": ["instrumentationLibrarySpans"],
    "scope": ["instrumentationLibrary"],
}


def from_json(signal: Signal, document: object) -> bytes:
    """The stock parser checks what is read, and puts its fields in their usual order."""
    try:
        data = fields_of(STOCK[signal], document)
        return bytes(WHOLE[signal].FromString(data).SerializeToString())
    except (RecursionError, DecodeError):
        raise InputError("not OTLP JSON: its values are nested too deeply") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"not OTLP JSON: {error}") from None


def fields_of(descriptor: Any, document: object) -> bytes:
    """Any message of OTLP's. Raises ValueError."""
    return _read_message(_readers(descriptor), document)


def to_json(signal: Signal, data: bytes) -> str:
    """Written as text from the leaves up, since a tree of dicts takes ten times the memory."""
    return f"{{{members_of(STOCK[signal], data)}}}"


def members_of(descriptor: Any, data: bytes) -> str:
    """The JSON of any message of OTLP's, without its braces."""
    return _write_message(descriptor, whole_class(descriptor).FromString(data))[1:-1]


def _is_repeated(field: Any) -> bool:
    # protobuf 7 dropped `label`; versions before 6 lack `is_repeated`.
    if hasattr(field, "is_repeated"):
        return bool(field.is_repeated)
    return bool(field.label == Field.LABEL_REPEATED)


_tables: dict[Any, dict[str, Read]] = {}


def _readers(descriptor: Any) -> dict[str, Read]:
    """For each accepted key, what writes its field. Registered first, since values recurse."""
    if descriptor not in _tables:
        table = _tables[descriptor] = {}
        for field in descriptor.fields:
            read = _reader(field)
            if _is_repeated(field):
                read = partial(_read_list, read)
            for key in (field.name, field.json_name, *_OLD_NAMES.get(field.name, [])):
                table[key] = read
    return _tables[descriptor]


def _reader(field: Any) -> Read:
    if field.type == Field.TYPE_MESSAGE:
        head, readers = varint(tag(field.number, DELIMITED)), _readers(field.message_type)
        return lambda value: head + sized(_read_message(readers, value))
    wire_type, encoded = _scalar(field)
    head = varint(tag(field.number, wire_type))
    return lambda value: head + encoded(value)


def _scalar(field: Any) -> tuple[int, Callable[[Any], bytes]]:
    match field.type:
        case Field.TYPE_STRING:
            return DELIMITED, lambda value: sized(_read_string(value))
        case Field.TYPE_BYTES:
            read = read_id if field.name in _ID_FIELDS else _read_base64
            return DELIMITED, lambda value: sized(read(value))
        case Field.TYPE_ENUM:
            numbers = {value.name: value.number for value in field.enum_type.values}
            return VARINT, lambda value: _checked(_INT32, _read_enum(numbers, value))
        case Field.TYPE_DOUBLE:
            return FIXED64, lambda value: struct.pack("<d", float(value))
        case Field.TYPE_BOOL:
            return VARINT, lambda value: varint(bool(operator.index(value)))
        case Field.TYPE_SINT32:
            return VARINT, lambda value: _zigzag(_read_integer(value))
    wire_type, layout = _INTEGERS[field.type]
    if wire_type == VARINT:
        return VARINT, lambda value: _checked(layout, _read_integer(value))
    return wire_type, lambda value: layout.pack(_read_integer(value))


def _checked(layout: struct.Struct, number: int) -> bytes:
    layout.pack(number)
    return varint(number)


def _zigzag(number: int) -> bytes:
    _INT32.pack(number)
    return varint(number << 1 ^ number >> 31)


def _read_message(readers: dict[str, Read], document: object) -> bytes:
    if not isinstance(document, dict):
        raise ValueError(f"expected an object, not {document!r:.40}")
    fields = []
    for key, value in document.items():
        if value is not None and key in readers:
            try:
                fields.append(readers[key](value))
            except (TypeError, ValueError, ArithmeticError, struct.error) as error:
                raise ValueError(f"{key}: {error}"[-300:]) from None
    return b"".join(fields)


def _read_list(read: Read, items: object) -> bytes:
    if not isinstance(items, list):
        raise ValueError(f"expected a list, not {items!r:.40}")
    return b"".join([read(item) for item in items])


def _read_string(value: object) -> bytes:
    if not isinstance(value, str):
        raise ValueError(f"expected a string, not {value!r:.40}")
    return utf8(value)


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
            return lambda value: quoted(value.decode(errors="replace"))
        case Field.TYPE_BYTES if field.name in _ID_FIELDS:
            return lambda value: f'"{value.hex()}"'
        case Field.TYPE_BYTES:
            return lambda value: f'"{base64.b64encode(value).decode()}"'
        case Field.TYPE_DOUBLE:
            return lambda value: repr(value) if math.isfinite(value) else f'"{json.dumps(value)}"'
        case Field.TYPE_BOOL:
            return json.dumps
    return '"{}"'.format if field.cpp_type in _64_BITS else str
