"""An OTLP span's fields as tags, for the backends that take no OTLP."""


def resource_tags(group):
    return _texts(group.resource.attributes)


def span_tags(span):
    return _texts(span.attributes) | ({"error": "true"} if span.status.code == 2 else {})


def kind_of(span):
    return span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_")


def _texts(attributes):
    return {pair.key: pair.value.string_value for pair in attributes}
