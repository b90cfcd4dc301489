"""Tell which backend is at an address, by asking each API for its services."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from otel_causal.basics import InputError
from otel_causal.settings import BACKENDS
from otel_causal.sources.backends.apis import Api, JaegerV1, JaegerV3, Tempo, Zipkin
from otel_causal.sources.backends.backend import Backend
from otel_causal.sources.backends.clickhouse import ClickHouse
from otel_causal.sources.backends.client import Client, Unexpected
from otel_causal.sources.backends.opensearch import OpenSearch
from otel_causal.sources.backends.store import Store

_APIS: dict[str | None, tuple[type[Api], ...]] = {
    None: (JaegerV3, JaegerV1, Zipkin, Tempo, OpenSearch, ClickHouse),
    "jaeger": (JaegerV3, JaegerV1),
    "jaeger-v3": (JaegerV3,),
    "jaeger-v1": (JaegerV1,),
    "zipkin": (Zipkin,),
    "tempo": (Tempo,),
    "clickhouse": (ClickHouse,),
    "opensearch": (OpenSearch,),
    "elasticsearch": (OpenSearch,),
}


@contextmanager
def expecting_its_shape() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise Unexpected("it answers with JSON of another shape than that API's", 200) from None


async def detect(
    client: Client, backend: Backend, start: int, end: int, with_events: bool = False
) -> tuple[Api, list[str]]:
    """The API to use, and its services."""
    failures, last_resort, kind = list[Unexpected](), None, backend.kind
    for one in _APIS[kind]:
        is_a_store = issubclass(one, Store)
        if (backend.table and not is_a_store) or (last_resort and is_a_store):
            continue
        api = one(client, backend.table, with_events) if issubclass(one, Store) else one(client)
        try:
            with expecting_its_shape():
                if isinstance(api, Store):
                    await api.find_table()
                else:
                    services = await api.services(start, end)
        except Unexpected as failure:
            # Any server has a page at the address that ClickHouse is asked at.
            if not (isinstance(api, ClickHouse) and failure.status == 200 and failures):
                failures.append(failure)
            continue
        if isinstance(api, Store):  # it has its table, so what fails from here on is the cause
            with expecting_its_shape():
                return api, await api.services(start, end)
        if isinstance(api, JaegerV3) and not await api.gives_raw_times():
            last_resort = api, services
        elif isinstance(api, JaegerV1) or not last_resort:
            return api, services
    if last_resort:
        return last_resort
    raise _no_backend(kind, failures)


def _no_backend(kind: str | None, failures: list[Unexpected]) -> InputError:
    """A refusal says more than a wrong answer does, and that says more than "not found"."""
    ranks = {401: 0, 403: 0, 200: 2, 404: 3}
    failure = min(failures, key=lambda one: ranks.get(one.status, 1))
    if failure.status not in (200, 404):
        return failure
    wanted = f"{BACKENDS[kind]}'s" if kind else "a known backend's"
    return InputError(
        f"this is not {wanted} query API: {failure}. Jaeger's is usually on port 16686, Zipkin's"
        " on 9411, Tempo's on 3200, ClickHouse's on 8123 and OpenSearch's on 9200. If it is"
        " served under a path, give that too"
    )
