"""PyTorch profiler traces: the collectives in them, and the files again on aligned clocks."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from otel_causal.attributes import SEND
from otel_causal.basics import InputError
from otel_causal.fields import Record, at, each, optional, unexpected
from otel_causal.sources.files import Progress, opened
from otel_causal.spans.kernels import Records, joined
from otel_causal.spans.model import Origin
from otel_causal.spans.table import COLLECTIVE, NO_STEP, Labels
from otel_causal.stragglers.job import WORK
from otel_causal.stragglers.pytorch_events import Part, count, events_in, nanoseconds_of
from otel_causal.stragglers.pytorch_matching import JOB, Group, Matched, matched, unequal_counts
from otel_causal.stragglers.words import numbered

_PROFILE_KEY = re.compile(r'"(traceEvents|distributedInfo|deviceProperties)"\s*:')
_BASE = "baseTimeNanoseconds"
_MOST_RANKS = 2**24
# By a part of their kernels' names. They communicate without NCCL.
_LIBRARIES = {
    "deep_ep::": "DeepEP",
    "nvshmem": "NVSHMEM",
    "mscclpp": "MSCCL++",
    "userbuffers_": "Transformer Engine's userbuffers",
    "cross_device_reduce": "vLLM's own all-reduce",
    "_shot_all_reduce": "symmetric memory",
    "multimem_all_": "symmetric memory",
}


@dataclass
class Profiles:
    parts: list[Matched]
    origins: dict[int, Origin]  # by rank
    blind_spot: str | None
    notes: list[str]
    work: Records
    names: list[str]  # to which the work refers

    def rows(self, labels: Labels) -> Records:
        """Of COLLECTIVE."""
        rows = np.zeros(len(self.parts), COLLECTIVE)
        if not self.parts:
            return rows

        def labelled(values: Iterable[object]) -> list[int]:
            return [labels.number(value, 0, 0) for value in values]

        rows["rank"], parts = zip(*self.parts, strict=True)
        columns = dict(zip(Part._fields, zip(*parts, strict=True), strict=True))
        for field in ("start", "end", "sequence", "completes", "dense"):
            rows[field] = columns[field]
        for field, absent in (("step", NO_STEP), ("peer", -1), ("blocked", -1)):
            rows[field] = [absent if value is None else value for value in columns[field]]
        rows["size"], rows["root"], rows["job"] = columns["group_size"], -1, labelled([JOB])
        rows["group"], rows["operation"] = (
            labelled(columns["group"]),
            labelled(columns["operation"]),
        )
        rows["origin"] = labelled(self.origins[rank] for rank in rows["rank"].tolist())
        return rows


class _File(NamedTuple):
    path: Path
    rank: int
    world_size: int
    host: str
    group_count: int
    parts: list[Part]
    work: Records


def is_profile(path: Path) -> bool:
    """Judged by the first 64 KiB. A pipe is never one, since a look would consume it."""
    if not path.is_file():
        return False
    with opened(path) as stream:
        return bool(_PROFILE_KEY.search(_text(stream.read(2**16))))


def read_profiles(files: list[Path], progress: Progress | None = None) -> Profiles:
    """The files must be of one job."""
    names: dict[str, int] = {}
    read = [_read(path, names, progress) for path in files]
    _check_one_job(read)
    read, notes = _without_copies(read)
    _check_one_run(read)
    world_size = max((max(file.world_size, file.rank + 1) for file in read), default=0)
    origins = {file.rank: _origin(file) for file in read}
    groups = _groups(read)
    parts = [one for (name, _), group in groups.items() for one in matched(name, group, world_size)]
    notes += _gaps(read, world_size)
    notes += filter(None, (unequal_counts(name, group) for (name, _), group in groups.items()))
    work = joined([np.zeros(0, WORK), *(file.work for file in read)])
    blind_spot = _unknown_communication(names) or _some_without_kernels(read)
    return Profiles(parts, origins, blind_spot, notes, work, list(names))


def _some_without_kernels(files: list[_File]) -> str | None:
    seen = {file.rank for file in files if any(part.completes for part in file.parts)}
    unseen = {file.rank for file in files} - seen
    return f"no collective is seen to complete on {numbered(unseen)}" if seen and unseen else None


def _unknown_communication(kernels: Iterable[str]) -> str | None:
    found = (library for name in kernels for key, library in _LIBRARIES.items() if key in name)
    library = next(found, None)
    return library and f"the ranks communicate through {library}, whose waiting looks like work"


def aligned_profile(path: Path, offsets_ns: Mapping[int, int]) -> str:
    """The file's JSON, less its rank's offset. A rank without an offset keeps its times.

    Times come out counted from 1970, as viewers ignore the base, which may differ by rank.
    """
    with opened(path) as stream:
        profile = _parse(stream.read())
        shift = (count(profile, _BASE) or 0) - offsets_ns.get(_rank(profile), 0)
        events = each("event", profile.pop("traceEvents"), lambda event: _moved(event, shift))
    if _BASE in profile:
        profile[_BASE] = 0
    lines = ",\n".join(events)
    return f'{json.dumps(profile, default=float)[:-1]}, "traceEvents": [\n{lines}\n]}}\n'


def _moved(event: Record, shift_ns: int) -> str:
    if event.get("ts") in (None, ""):
        return json.dumps(event, default=float)
    time = Decimal(nanoseconds_of(event, "ts") + shift_ns) / 1000
    del event["ts"]  # written apart, since `json` would round it
    rest = json.dumps(event, default=float)[1:-1]
    return f'{{"ts": {time:f}{", " if rest else ""}{rest}}}'


def _text(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def _parse(data: bytes) -> Record:
    try:
        # Not strict: the profiler writes control characters in names as they are.
        profile = json.loads(_text(data), parse_float=Decimal, strict=False)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{place}: not valid JSON: {error.msg.removesuffix(' at')}") from None
    except (RecursionError, ValueError, ArithmeticError):
        raise InputError("JSON nested too deeply, or a huge number") from None
    if not isinstance(profile, dict):
        raise unexpected("a PyTorch profile", "an object", profile)
    if not isinstance(profile.get("traceEvents"), list):
        raise unexpected("traceEvents", "a list", profile.get("traceEvents"))
    return profile


def _rank(profile: Record) -> int:
    rank = count(optional(profile, "distributedInfo", dict), "rank")
    if rank is None:
        raise InputError(
            "distributedInfo.rank is missing; start the profiler after init_process_group"
        )
    return rank


def _read(path: Path, names: dict[str, int], progress: Progress | None) -> _File:
    with opened(path, progress) as stream:
        profile = _parse(stream.read())
        rank, info = _rank(profile), profile["distributedInfo"]
        with at("distributedInfo"):
            world_size, group_count = count(info, "world_size") or 0, count(info, "pg_count") or 1
            if max(rank, world_size) > _MOST_RANKS or 0 < world_size <= rank:
                raise InputError(f"rank {rank} of {world_size} is not possible")
        peers = partial(_peer, rank, world_size, group_count)
        found = events_in(profile["traceEvents"], count(profile, _BASE) or 0, peers)
        host = optional(profile, "host_name", str)
    rows = [
        (rank, start, end, names.setdefault(name, len(names)), found.has_kernels)
        for name, start, end in found.work
    ]
    return _File(path, rank, world_size, host, group_count, found.parts, np.array(rows, WORK))


def _peer(rank: int, world_size: int, group_count: int, place: int | None) -> int | None:
    if world_size == 2:
        return 1 - rank
    return place if group_count == 1 else None


def _check_one_job(files: list[_File]) -> None:
    sized = {file.world_size: file.path for file in files if file.world_size}
    if len(sized) > 1:
        found = " and ".join(f"{path} has {size} ranks" for size, path in sized.items())
        raise InputError(f"the profiles are of different jobs: {found}; give one job at a time")


def _check_one_run(files: list[_File]) -> None:
    steps: dict[tuple[int, int], Path] = {}
    for file in files:
        for step in {part.step for part in file.parts if part.step is not None}:
            if (other := steps.setdefault((file.rank, step), file.path)) != file.path:
                raise InputError(
                    f"the profiles are of different runs: {other} and {file.path} both have step"
                    f" {step} of rank {file.rank}; give one run at a time"
                )


def _without_copies(files: list[_File]) -> tuple[list[_File], list[str]]:
    """Such as a file beside its own gzip, which would count each collective twice."""
    first: dict[tuple[int, tuple[Part, ...]], _File] = {}
    notes = []
    for file in files:
        kept = first.setdefault((file.rank, tuple(file.parts)), file)
        if kept is not file and file.parts:
            notes.append(f"{file.path} repeats {kept.path}, and was left out.")
    return list(first.values()), notes


def _groups(files: list[_File]) -> dict[tuple[str, object], Group]:
    """Each direction between two ranks counts its messages by itself."""
    groups: dict[tuple[str, object], Group] = defaultdict(lambda: defaultdict(list))
    for file in files:
        for part in file.parts:
            ends = (file.rank, part.peer)[:: 1 if part.operation == SEND else -1]
            groups[part.group or part.backend, part.is_message and ends][file.rank].append(part)
    for group in groups.values():
        for parts in group.values():
            parts.sort(key=lambda part: (part.issued, part.start))
    return groups


def _gaps(files: list[_File], world_size: int) -> Iterator[str]:
    present = {file.rank for file in files}
    if missing := set(range(world_size)) - present:
        yield f"There is no profile of {numbered(missing)}, in a job of {world_size} ranks."
    if idle := present - {file.rank for file in files if file.parts}:
        yield f"There are no collectives in the profiles of {numbered(idle)}."
    if enqueued := {f.rank for f in files if any(not part.completes for part in f.parts)}:
        yield (
            f"The profiles of {numbered(enqueued)} have no NCCL kernels, so they show when each "
            "collective was enqueued and not when it ended. Profile with ProfilerActivity.CUDA."
        )
    if blind := {f.rank for f in files if any(p.is_message and p.peer is None for p in f.parts)}:
        yield (
            f"The profiles of {numbered(blind)} do not say with whom they send and receive, so"
            " those waits are not followed, and stages are not known. In a job with one process"
            " group, record_shapes=True adds that."
        )
    if any(
        f.group_count > 1 and any(p.group is None and not p.is_message for p in f.parts)
        for f in files
    ):
        yield (
            "The job has several process groups, and some events do not name theirs. "
            "Those are taken as one group of all ranks, so some may be mispaired."
        )


def _origin(file: _File) -> Origin:
    name = f"rank {file.rank}"
    return Origin(service=name, clock=file.host or name, process=file.rank)
