"""Five views of OTLP's wire format, each cheaper or more tolerant than the stock classes.

whole   every field, with strings as bytes: the Collector forwards invalid UTF-8, so we must
thin    a span's ids, or a group's resource, and nothing else
merged  all of a request's spans as one message, to check them with no object for each
bare    only the nesting of resources, scopes and records, which takes no memory for each
opaque  records as bytes and the rest as unknown fields, to regroup without re-encoding
"""

from __future__ import annotations

from functools import cache
from typing import Any, Literal

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor, FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from otel_causal.basics import InputError

Signal = Literal["traces", "metrics", "logs"]

STOCK: dict[Signal, Any] = {
    "traces": ExportTraceServiceRequest.DESCRIPTOR,
    "metrics": ExportMetricsServiceRequest.DESCRIPTOR,
    "logs": ExportLogsServiceRequest.DESCRIPTOR,
}
SIGNALS = tuple(STOCK)
GRPC_SERVICES: dict[Signal, str] = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
}

CORRUPT = "not an OTLP protobuf request: its wire format is corrupt, or nested too deeply"

_SPAN = "opentelemetry.proto.trace.v1.Span"
_STATUS = "opentelemetry.proto.trace.v1.Status"
_ANY_VALUE = "opentelemetry.proto.common.v1.AnyValue"
_KEY_VALUE = "opentelemetry.proto.common.v1.KeyValue"
_SCOPE = "opentelemetry.proto.common.v1.InstrumentationScope"
_RESOURCE = "opentelemetry.proto.resource.v1.Resource"
_pool = descriptor_pool.DescriptorPool()
_copied: list[str] = []


def _copy_with_bytes(file: FileDescriptor) -> None:
    if file.name in _copied:
        return
    for dependency in file.dependencies:
        _copy_with_bytes(dependency)
    copy = FileDescriptorProto.FromString(file.serialized_pb)
    messages = list(copy.message_type)
    for message in messages:
        messages.extend(message.nested_type)
        for field in message.field:
            if field.type == Field.TYPE_STRING:
                field.type = Field.TYPE_BYTES
    _pool.Add(copy)
    _copied.append(file.name)


def _message(name: str, /, **fields: tuple[int, str]) -> DescriptorProto:
    """Each field is a number and a type: a scalar, or a message's full name; `[]` repeats it."""
    message = DescriptorProto(name=name)
    for field_name, (number, kind) in fields.items():
        label = Field.LABEL_REPEATED if kind.endswith("[]") else Field.LABEL_OPTIONAL
        field = message.field.add(name=field_name, number=number, label=label)
        kind = kind.removesuffix("[]")
        if "." in kind:
            field.type, field.type_name = Field.TYPE_MESSAGE, f".{kind}"
        else:
            field.type = Field.Type.Value(f"TYPE_{kind.upper()}")
    return message


def _views() -> list[DescriptorProto]:
    return [
        _message("Ids", trace_id=(1, "bytes"), span_id=(2, "bytes"), parent_id=(4, "bytes")),
        _message("MergedRequest", group=(1, "views.MergedGroup")),
        _message("MergedGroup", resource=(1, _RESOURCE), scope=(2, "views.MergedScope")),
        _message("MergedScope", scope=(1, _SCOPE), span=(2, "views.MergedSpan")),
        _message(
            "MergedSpan",
            trace_ids=(1, "bytes[]"),
            span_ids=(2, "bytes[]"),
            parent_ids=(4, "bytes[]"),
            # Declared so that the last one replaces the others, which unknown fields would not.
            # Trace state is left out, or it would be written among the ids.
            name=(5, "bytes"),
            kind=(6, "int32"),
            start=(7, "fixed64"),
            end=(8, "fixed64"),
            flags=(16, "fixed32"),
            attribute=(9, _KEY_VALUE),
            event=(11, f"{_SPAN}.Event"),
            link=(13, f"{_SPAN}.Link"),
            status=(15, _STATUS),
        ),
        _message("ResourceHeader", resource=(1, _RESOURCE)),
        _message("BareScope", record=(2, "bytes")),
        _message("BareGroup", scope=(2, "views.BareScope")),
        _message("BareRequest", group=(1, "views.BareGroup")),
        _message("OpaqueScope", records=(2, "bytes[]")),
        _message("OpaqueGroup", scopes=(2, "views.OpaqueScope[]")),
        _message("OpaqueRequest", groups=(1, "views.OpaqueGroup[]")),
        _message(
            "OwnParts",
            trace_id=(1, "bytes"),
            span_id=(2, "bytes"),
            parent_id=(4, "bytes"),
            start=(7, "fixed64"),
            end=(8, "fixed64"),
            attributes=(9, "bytes[]"),
        ),
        _message("TempoAnswer", trace=(1, STOCK["traces"].full_name)),
        _message("Partial", rejected=(1, "int64"), reason=(2, "bytes")),
        _message("Response", partial=(1, "views.Partial")),
    ]


@cache
def whole_class(descriptor: Descriptor) -> Any:
    return _class(descriptor.full_name)


def _class(name: str) -> Any:
    descriptor: Descriptor = _pool.FindMessageTypeByName(name)
    return message_factory.GetMessageClass(descriptor)


for _request in STOCK.values():
    _copy_with_bytes(_request.file)
_pool.Add(
    FileDescriptorProto(
        name="views.proto", package="views", dependency=_copied, message_type=_views()
    )
)

WHOLE: dict[Signal, Any] = {signal: _class(stock.full_name) for signal, stock in STOCK.items()}
WholeSpan = _class(_SPAN)
WHOLE_RECORDS: dict[Signal, Any] = {
    "metrics": _class("opentelemetry.proto.metrics.v1.Metric"),
    "logs": _class("opentelemetry.proto.logs.v1.LogRecord"),
}
TempoAnswer = _class("views.TempoAnswer")  # its TraceByIDResponse, less the fields that pass by
AnyValue = _class(_ANY_VALUE)
OwnParts = _class("views.OwnParts")  # of a span: those that other spans do not repeat
KeyValue = _class(_KEY_VALUE)
Ids = _class("views.Ids")
MergedRequest = _class("views.MergedRequest")
ResourceHeader = _class("views.ResourceHeader")
# All three signals nest resource, scope and records under the same field numbers,
# and answer in the same shape.
BareRequest = _class("views.BareRequest")
OpaqueRequest = _class("views.OpaqueRequest")
Response = _class("views.Response")


def parse(view: Any, data: bytes) -> Any:
    try:
        return view.FromString(data)
    except DecodeError:
        raise InputError(CORRUPT) from None
