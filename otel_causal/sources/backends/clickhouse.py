"""ClickHouse, over HTTP. It runs a GET's query as read-only, and every value is a parameter."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from otel_causal.basics import SECOND, InputError
from otel_causal.sources.backends.store import Listed, Period, Store, the_one
from otel_causal.sources.formats import stored

_SPANS_A_TRACE = 50  # in one service, as far as a first guess goes
_HASHES = 2**32
_SIGNOZ_BUCKET = 1800  # seconds
# It has no true index of trace ids, so their spans are not looked for among a table's history.
# That leaves in a clock that is ahead, in a wrong time zone, or reset to a date years ago.
_WRONG_ZONE, _YEAR = 25 * 3600 * SECOND, 365 * 86_400 * SECOND


class _Layout(NamedTuple):
    schema: stored.Schema
    service: str
    needed: tuple[str, ...]  # columns, besides those that the schema names
    links: tuple[str, ...]
    events: tuple[str, ...]
    skipping: str = "1"  # a condition that lets it skip most of a table

    @property
    def required(self) -> set[str]:
        return {*self.schema[:6], self.service, *self.needed}


_LAYOUTS = (
    _Layout(
        stored.COLLECTOR,
        "ServiceName",
        ("ResourceAttributes", "SpanAttributes"),
        ("Links", "Links.TraceId", "Links.SpanId", "Links.TraceState", "Links.Attributes"),
        ("Events", "Events.Timestamp", "Events.Name", "Events.Attributes"),
    ),
    _Layout(
        stored.SIGNOZ,
        "resource_string_service$$name",
        ("resources_string", "attributes_string", "attributes_number", "attributes_bool"),
        ("links",),
        ("events",),
        f"ts_bucket_start BETWEEN {{start:Int64}} / {SECOND} - {_SIGNOZ_BUCKET}"
        f" AND {{end:Int64}} / {SECOND}",
    ),
)
_COLUMNS = """
SELECT concat(c.database, '.', c.table) AS title, c.database AS database, c.table AS table,
    any(t.engine) = 'Distributed' AS is_distributed, groupArray(c.name) AS columns
FROM system.columns AS c JOIN system.tables AS t ON c.database = t.database AND c.table = t.name
WHERE c.database != 'system' AND t.engine != 'MaterializedView'
GROUP BY c.database, c.table HAVING hasAny(columns, {keys:Array(String)}) ORDER BY title
"""
_TABLE = "{database:Identifier}.{table:Identifier}"
# Their times as text would be in the column's time zone, without a word of which that is.
_IN_NANOSECONDS = {
    "Timestamp": "toUnixTimestamp64Nano(`Timestamp`)",
    "timestamp": "toUnixTimestamp64Nano(`timestamp`)",
    "Events.Timestamp": "arrayMap(toUnixTimestamp64Nano, `Events.Timestamp`)",
}


class ClickHouse(Store):
    kind = "clickhouse"

    async def find_table(self) -> None:
        keys = _array(layout.schema.trace_id for layout in _LAYOUTS)
        tables = {
            table["title"]: (table, layout)
            for table in await self._ask(_COLUMNS, keys=keys)
            for layout in _LAYOUTS
            if layout.required <= {*table["columns"]}
            and self._wanted_table in (None, table["title"], table["table"])
        }
        # Each shard's own table stands beside the one that reads them all.
        whole = [title for title, (table, _) in tables.items() if table["is_distributed"]]
        known = "the columns of the Collector's otel_traces or of SigNoz's signoz_index_v3"
        table, self._layout = tables[
            the_one(whole or [*tables], "table", self._wanted_table, known)
        ]
        self._names = {"database": table["database"], "table": table["table"]}
        layout, schema = self._layout, self._layout.schema
        wanted = *layout.required, *schema.fields.values(), *layout.links
        wanted += layout.events * self._with_events
        self._columns = [name for name in table["columns"] if name in wanted]

    async def _ask(self, query: str, **parameters: object) -> list[Any]:
        given = {f"param_{name}": str(value) for name, value in parameters.items()}
        reply = await self._get("/", {"query": f"{' '.join(query.split())} FORMAT JSON", **given})
        if "exception" in reply:  # it had already begun to answer
            raise InputError(self._client.without_secrets(f"{reply['exception']:.500}"))
        return list(reply["data"])

    async def _select(
        self, query: str, period: Period, rows: str = "inside", **parameters: object
    ) -> list[Any]:
        """In the query, `spans` stands for the table's rows inside or outside that period."""
        bounds = (f"fromUnixTimestamp64Nano({{{name}:Int64}})" for name in ("start", "end"))
        within = f"`{self._layout.schema.start}` BETWEEN {' AND '.join(bounds)}"
        where = f"{within} AND {self._layout.skipping}" if rows == "inside" else f"NOT ({within})"
        spans = f"SELECT {', '.join(map('`{}`'.format, self._columns))} FROM {_TABLE}"
        query, (start, end) = f"WITH spans AS ({spans} WHERE {where}) {query}", period
        return await self._ask(query, **self._names, start=start, end=end, **parameters)

    async def _span_counts(self, period: Period) -> dict[str, int]:
        query = f"SELECT `{self._layout.service}` AS service, count() AS n FROM spans GROUP BY 1"
        return {row["service"]: int(row["n"]) for row in await self._select(query, period)}

    async def _first_ids(
        self, counts: Mapping[str, int], period: Period, most: int
    ) -> list[Listed]:
        """Only ids with a low hash are gathered, so that ClickHouse needs little memory too."""
        service, trace_id = f"`{self._layout.service}`", f"`{self._layout.schema.trace_id}`"
        limits = [min(_HASHES * _SPANS_A_TRACE * most // n + 1, _HASHES) for n in counts.values()]
        query = f"""
            SELECT service, id FROM (
                SELECT DISTINCT indexOf({{names:Array(String)}}, {service}) AS service,
                    toString({trace_id}) AS id, cityHash64(id, service) % {_HASHES} AS hash
                FROM spans
                WHERE {service} IN {{names:Array(String)}}
                    AND hash < {{limits:Array(UInt64)}}[service]
            ) ORDER BY hash LIMIT {{most:UInt64}} BY service
        """
        ids: list[list[str]] = [[] for _ in counts]
        for row in await self._select(
            query, period, names=_array(counts), limits=limits, most=most
        ):
            ids[int(row["service"]) - 1].append(row["id"])
        are_all = (
            limit == _HASHES and len(own) < most for own, limit in zip(ids, limits, strict=True)
        )
        return [*map(Listed, ids, are_all)]

    async def _traces(self, ids: Sequence[str], since: int) -> dict[str, list[Any]]:
        key, found = self._layout.schema.trace_id, defaultdict(list)
        columns = (
            f"{_IN_NANOSECONDS.get(name, f'`{name}`')} AS `{name}`" for name in self._columns
        )
        query = f"SELECT {', '.join(columns)} FROM spans WHERE `{key}` IN {{ids:Array(String)}}"
        history = since - _YEAR, since - _WRONG_ZONE
        for row in await self._select(query, history, "outside", ids=_array(ids)):
            found[row[key].rstrip("\0")].append(row)
        return found


def _array(texts: Iterable[str]) -> str:
    """A parameter's value. Every byte but letters and digits is escaped."""
    escaped = (
        "".join(chr(b) if chr(b).isalnum() and b < 128 else f"\\x{b:02x}" for b in text.encode())
        for text in texts
    )
    return "[" + ",".join(f"'{text}'" for text in escaped) + "]"
