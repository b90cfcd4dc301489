"""The topology file: where each rank or host is plugged in, as CSV or YAML."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from otel_causal.basics import InputError
from otel_causal.sources.files import opened

COLUMNS = ("rank", "host", "nic", "switch", "port", "rail")
_ALIASES = {"globalrank": "rank", "hostname": "host", "node": "host", "switchport": "port"}
_DELIMITERS = ",;\t|"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Not three zeros: "1.000" is a thousand in much of the world.
_WHOLE_WITH_DECIMALS = re.compile(r"([0-9]+)[.,]00?")
# A failed look-up would otherwise be a switch that many ranks share.
_FAILED_FORMULA = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])")
_WANTED = "rank or host, and another of " + ", ".join(COLUMNS)

Row = dict[str, str]
Numbered = tuple[int, Row]


def read_topology(path: Path) -> list[Row]:
    """A row for each line, keyed by `COLUMNS`, less empty cells. Each has a rank or a host."""
    is_yaml = bool({".yaml", ".yml", ".json"} & {suffix.lower() for suffix in path.suffixes})
    with opened(path) as stream:
        text = _text(stream.read())
        rows = [_checked(*row) for row in (_yaml_rows if is_yaml else _csv_rows)(text)]
        if not rows:
            raise InputError("the topology has no rows")
    return rows


def _text(data: bytes) -> str:
    if data.startswith(_WORKBOOKS):
        raise InputError("this is a workbook: save it as CSV")
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line}: not UTF-8 or UTF-16 text: save it as UTF-8") from None


def _checked(line: int, row: Row) -> Row:
    for column, cell in row.items():
        if _FAILED_FORMULA.fullmatch(cell):
            raise InputError(f"line {line}: the {column} is {cell}, a formula that failed")
    if "rank" not in row and "host" not in row:
        raise InputError(f"line {line}: neither a rank nor a host")
    if "rank" not in row:
        return row
    if not re.fullmatch(r"[0-9]{1,9}", row["rank"]):
        raise InputError(f"line {line}: the rank {row['rank']!r} is not one whole number, as 1023")
    return row | {"rank": str(int(row["rank"]))}


def _columns(titles: Iterable[str]) -> list[str | None]:
    """The column that each title names. An alias yields to the column's own name."""
    words = [re.sub(r"[\W_]", "", title).lower() for title in titles]
    aliases = {alias: column for alias, column in _ALIASES.items() if column not in words}
    return [word if word in COLUMNS else aliases.get(word) for word in words]


def _refuse_repeats(line: int, columns: list[str | None]) -> None:
    for column in COLUMNS:
        if columns.count(column) > 1:
            raise InputError(f"line {line}: {column} comes twice: give each link a row of its own")


def _row(columns: Iterable[str | None], cells: Iterable[str]) -> Row:
    pairs = zip(columns, map(str.strip, cells), strict=False)
    return {column: _without_decimals(cell) for column, cell in pairs if column and cell}


def _without_decimals(cell: str) -> str:
    whole = _WHOLE_WITH_DECIMALS.fullmatch(cell)
    return whole[1] if whole else cell


def _csv_rows(text: str) -> Iterator[Numbered]:
    lines = io.StringIO(text, newline=None).readlines()
    header, delimiter, columns = _header(lines)
    _refuse_repeats(header, columns)
    for line, cells in _records(lines, header, delimiter):
        if not any(cells) or _is_comment(cells[0]) or _columns(cells) == columns:
            continue
        if any(cells[len(columns) :]):
            raise InputError(f"line {line}: more cells than the header on line {header} has")
        yield line, _row(columns, cells)


def _is_comment(cell: str) -> bool:
    return cell.startswith("#") and not _FAILED_FORMULA.fullmatch(cell)


def _header(lines: list[str]) -> tuple[int, str, list[str | None]]:
    """The header's line, delimiter and columns. What is above it is a title."""
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            columns = _columns(_titles(line, delimiter))
            known = set(filter(None, columns))
            if len(known) > 1 and known & {"rank", "host"}:
                return number, delimiter, columns
    first = next(((n, line.strip()) for n, line in enumerate(lines, 1) if line.strip()), None)
    if first is None:
        raise InputError("the file is empty")
    raise InputError(
        f"line {first[0]}: {first[1][:60]!r} is no header, nor is any line below it: "
        f"a header names {_WANTED} (YAML needs a name that ends in .yaml)"
    )


def _titles(line: str, delimiter: str) -> list[str]:
    fitting = line[: csv.field_size_limit()]
    return next(csv.reader([fitting], delimiter=delimiter, skipinitialspace=True), [])


def _records(lines: list[str], header: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # Strict, or a quote that is left open would swallow the rows below it.
    reader = csv.reader(lines[header:], delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = header + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: not valid CSV, so check its quotes: {error}") from None


def _yaml_rows(text: str) -> Iterator[Numbered]:
    # Nodes, not values: they know their line, and the port 1:10 does not become 70.
    try:
        for document in yaml.compose_all(text, yaml.SafeLoader):
            yield from _entries(document)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"line {line}: not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"line {line}: not valid YAML: {error.reason}") from None
    except RecursionError:
        raise InputError("YAML nested too deeply") from None


def _entries(node: yaml.Node) -> Iterator[Numbered]:
    """A list of rows, or rows by their rank or host; either may sit under one key."""
    if _is_wrapper(node):
        node = node.value[0][1]
    if isinstance(node, yaml.SequenceNode):
        yield from ((_line(entry), _fields(entry)) for entry in node.value)
    elif isinstance(node, yaml.MappingNode):
        for key, entry in node.value:
            name = _scalar(key)
            yield _line(key), _row(["rank" if name.isdigit() else "host"], [name]) | _fields(entry)
    elif _scalar(node):
        raise InputError(f"line {_line(node)}: expected a list of rows, each with {_WANTED}")


def _is_wrapper(node: yaml.Node) -> bool:
    if not isinstance(node, yaml.MappingNode) or len(node.value) != 1:
        return False
    inner = node.value[0][1]
    if isinstance(inner, yaml.MappingNode):
        return all(isinstance(entry, yaml.MappingNode) for _, entry in inner.value)
    return isinstance(inner, yaml.SequenceNode)


def _fields(node: yaml.Node) -> Row:
    if isinstance(node, yaml.MappingNode):
        yaml.SafeLoader("").flatten_mapping(node)
        values = {_scalar(key): value for key, value in node.value}
        columns = _columns(values)
        _refuse_repeats(_line(node), columns)
        known = {c: value for c, value in zip(columns, values.values(), strict=True) if c}
        if known:
            return _row(known, map(_scalar, known.values()))
    raise InputError(f"line {_line(node)}: expected a row, as {{host: node-1, switch: leaf-1}}")


def _scalar(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError(f"line {_line(node)}: expected one value: give each a row of its own")
    return "" if node.tag.endswith(":null") else str(node.value)


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1
