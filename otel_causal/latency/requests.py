"""Spans as trees, one for each request."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from otel_causal.latency.names import without_ids
from otel_causal.processor.memory import Rows
from otel_causal.rules.graph import Graph
from otel_causal.skew.survey import Survey
from otel_causal.spans.kernels import Column, factorize, hashed, is_in, marked, places_in, roots
from otel_causal.spans.model import CLIENT, SERVER, YEAR_2000

# SGLang has a span for each thread that a request meets, which only holds that thread's work.
_THREAD = re.compile(r"\(host:\w+ \| pid:\d+\)$")


class LeftOut(NamedTuple):
    """Counts of spans."""

    untimed: int = 0  # with no start, or with no end after it
    cut_off: int = 0  # below a missing parent, in a trace whose root is there
    in_cycles: int = 0
    ignored: int = 0  # in a request with a span whose name is to be ignored


class Requests:
    """Columns with a value for each span. A root is its own `cause`."""

    def __init__(self, rows: Rows, survey: Survey) -> None:
        graph = Graph(rows.spans, rows.labels, survey.habits)
        firsts, name = factorize(graph.spans["name"])
        labels = graph.spans["name"][firsts].tolist()
        names = [rows.labels.values[label].decode(errors="replace") for label in labels]
        is_thread = np.array([bool(_THREAD.search(text)) for text in names], bool)[name]
        is_ignored = np.array([text in survey.ignored for text in names], bool)[name]
        cause, is_linked = _causes(graph, rows)
        kept, cause, self.left_out = _sound_trees(graph, cause, is_thread, is_ignored)

        self.spans, self.cause, self.is_linked = graph.spans.take(kept), cause, is_linked[kept]
        self.origins, self.origin = graph.origins, graph.origin[kept]
        self.process, self.resolution = graph.process[kept], graph.resolution[kept]
        self.is_root, self.root = cause == np.arange(len(kept)), roots(cause)
        self.rootless = int((self.is_root & graph.names_a_parent[kept]).sum())
        self.service = graph.of_origins(lambda origin: hash(origin.service))[self.origin]
        numbers: dict[str, int] = {}
        plain = [numbers.setdefault(text, len(numbers)) for text in without_ids(names)]
        self.names, self.name = list(numbers), np.array(plain, int)[name[kept]]
        self.operation = hashed(self.service, self.name)

    def __len__(self) -> int:
        return len(self.spans)

    def service_of(self, span: int) -> str:
        return self.origins[int(self.origin[span])].service

    def name_of(self, span: int) -> str:
        return self.names[int(self.name[span])]


def _causes(graph: Graph, rows: Rows) -> tuple[Column, Column]:
    """A span's parent, or else its first link. A call that has only links is a new request."""
    cause, kind = np.arange(len(graph.spans)), graph.spans["kind"]
    links, linked = graph.find(rows.links["trace"], rows.links["id"])
    owners = places_in(graph.spans["serial"], rows.links["owner"][links])
    follows = (owners >= 0) & (kind[owners] != SERVER) & (kind[owners] != CLIENT)
    cause[owners[follows][::-1]] = linked[follows][::-1]
    is_linked = cause != np.arange(len(cause))
    cause[graph.child[::-1]], is_linked[graph.child] = graph.parent[::-1], False
    return cause, is_linked


def _sound_trees(
    graph: Graph, cause: Column, is_thread: Column, is_ignored: Column
) -> tuple[Column, Column, LeftOut]:
    """The spans to keep, and the place of each one's cause among them."""
    spans, each = graph.spans, np.arange(len(cause))
    top, is_top = roots(cause), cause == each
    in_cycles = ~is_top[top]
    is_orphan = is_top & graph.names_a_parent
    is_entry = ~graph.names_a_parent & ~marked(len(each), graph.child)
    cut_off = (is_orphan & is_in(graph.trace, graph.trace[is_entry]))[top]
    untimed = (spans["start"] < YEAR_2000) | (spans["end"] < spans["start"])
    ignored = marked(len(each), top[is_ignored])[top]
    is_kept = ~(in_cycles | ignored | cut_off | untimed | graph.is_copy | is_thread & ~is_top)

    # The children of a span that is not kept go to its nearest ancestor that is.
    nearest = roots(np.where(is_kept, each, cause))[cause]
    cause = np.where(is_kept[nearest], nearest, each)
    lost = untimed, cut_off & ~untimed, in_cycles & ~untimed, ignored
    left_out = LeftOut(*(int((mask & ~graph.is_copy).sum()) for mask in lost))
    return is_kept.nonzero()[0], (is_kept.cumsum() - 1)[cause[is_kept]], left_out
