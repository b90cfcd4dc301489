"""What a probe and a `serve` say to each other, as JSON over HTTP.

An exchange has NTP's four times. Only the probe learns them all, so it reports each exchange in
its next question.
"""

from __future__ import annotations

import json
from typing import NamedTuple

from otel_causal.basics import InputError

VERSION = 1
ROUTE = "/v1/probe"
LARGEST_MESSAGE = 4096
_LONGEST_NAME = 253  # as of a host
_LATEST_TIME = 2**62


class OtherVersion(InputError):
    """The message may be sound, but it cannot be read."""


class Exchange(NamedTuple):
    answerer: str  # its clock
    sent: int
    received: int
    answered: int
    returned: int


class Question(NamedTuple):
    clock: str
    instance: str  # random, so that two probes with one name can be told apart
    last: Exchange | None
    max_error: int | None  # the kernel's bound on its own error, in ns
    is_leaving: bool = False


class Answer(NamedTuple):
    clock: str
    received: int
    answered: int


def encoded(message: Question | Answer) -> bytes:
    return json.dumps({"version": VERSION, **message._asdict()}).encode()


def question_in(body: bytes) -> Question:
    match _fields(body):
        case {
            "clock": str(clock),
            "instance": str(instance),
            "last": last,
            "max_error": int() | None as max_error,
            "is_leaving": bool(is_leaving),
        } if is_a_name(clock) and is_a_name(instance) and _are_times(max_error or 0):
            return Question(clock, instance, _exchange_in(last), max_error, is_leaving)
    raise InputError("it is not a probe's question")


def _exchange_in(fields: object) -> Exchange | None:
    match fields:
        case None:
            return None
        case [str(answerer), int(sent), int(received), int(answered), int(returned)]:
            if is_a_name(answerer) and _are_times(sent, received, answered, returned):
                return Exchange(answerer, sent, received, answered, returned)
    raise InputError("its exchange of times is malformed")


def answer_in(body: bytes) -> Answer:
    match _fields(body):
        case {"clock": str(clock), "received": int(received), "answered": int(answered)}:
            return Answer(clock, received, answered)
    raise InputError("it is not an answer of `serve`")


def _fields(body: bytes) -> object:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return None
    if isinstance(fields, dict) and fields.get("version", VERSION) != VERSION:
        raise OtherVersion(f"only version {VERSION} of the probe's protocol is known here")
    return fields


def is_a_name(text: str) -> bool:
    return 0 < len(text) <= _LONGEST_NAME and text.isprintable()


def _are_times(*times: int) -> bool:
    return all(0 <= time < _LATEST_TIME for time in times)
