"""`causal_span`: a stamped span around each call of a function."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, overload

from opentelemetry import context, trace
from opentelemetry.sdk.trace import Span
from opentelemetry.trace import SpanKind, Status, StatusCode
from opentelemetry.util.types import Attributes

from otel_causal.sdk import faults
from otel_causal.sdk.spans import stamp_end, stamp_start

F = TypeVar("F", bound=Callable[..., Any])
_Function = Callable[..., Any]
_Start = Callable[[], trace.Span]


@overload
def causal_span(name: F, /) -> F: ...
@overload
def causal_span(
    name: str | None = None, *, kind: SpanKind = ..., attributes: Attributes = None
) -> Callable[[F], F]: ...
def causal_span(
    name: Any = None, *, kind: SpanKind = SpanKind.INTERNAL, attributes: Attributes = None
) -> Any:
    """Run each call in a stamped span of the global provider, with or without `instrument()`.

    Use it bare or with arguments, on a function, method, coroutine or either kind of
    generator. The span's name defaults to the function's qualified name. An exception is
    recorded and raised again.
    """
    if name is None or isinstance(name, str):
        return lambda function: _decorate(function, name, kind, attributes)
    return _decorate(name, None, kind, attributes)


def _decorate(function: Any, name: str | None, kind: SpanKind, attributes: Attributes) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_decorate(function.__func__, name, kind, attributes))
    name = name or getattr(function, "__qualname__", type(function).__qualname__)
    tracer = trace.get_tracer(getattr(function, "__module__", None) or "otel_causal")
    start = functools.partial(tracer.start_span, str(name), kind=kind, attributes=attributes)
    return functools.wraps(function)(_wrapper_for(function)(function, start))


def _wrapper_for(function: _Function) -> Callable[[_Function, _Start], _Function]:
    bodies = function, type(function).__call__  # the second for a callable object
    if any(map(inspect.isasyncgenfunction, bodies)):
        return _wrap_async_generator
    if any(map(inspect.isgeneratorfunction, bodies)):
        return _wrap_generator
    if any(map(inspect.iscoroutinefunction, bodies)):
        return _wrap_coroutine
    return _wrap_function


class Call:
    """One call's span. It is current only while `running`, so a generator never leaks it."""

    def __init__(self, start: _Start) -> None:
        self._span: trace.Span = trace.INVALID_SPAN
        self._context = context.get_current()
        try:
            self._span = start()
            if self._span is not trace.INVALID_SPAN:  # no provider: keep the caller's span
                self._context = trace.set_span_in_context(self._span)
        except Exception:
            faults.report("start a span")
        if isinstance(self._span, Span):
            stamp_start(self._span)

    @contextmanager
    def running(self) -> Iterator[None]:
        token = context.attach(self._context)
        try:
            yield
        finally:
            # A generator may pause inside a span of its own, and must resume in it.
            self._context = context.get_current()
            context.detach(token)

    def __enter__(self) -> Call:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            try:
                # As in the SDK, cancelling a task or closing a generator is no failure.
                if isinstance(error, Exception):
                    self._record(error)
            finally:
                stamp_end(self._span)
                self._span.end()
        except Exception:
            faults.report("end a span")

    def _record(self, error: Exception) -> None:
        self._span.set_status(Status(StatusCode.ERROR, f"{type(error).__name__}: {error}"))
        self._span.record_exception(error)


def _wrap_function(function: _Function, start: _Start) -> _Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with Call(start) as call, call.running():
            return function(*args, **kwargs)

    return wrapper


def _wrap_coroutine(function: _Function, start: _Start) -> _Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with Call(start) as call, call.running():
            return await function(*args, **kwargs)

    return wrapper


def _wrap_generator(function: _Function, start: _Start) -> _Function:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with Call(start) as call:
            generator = function(*args, **kwargs)
            resume, value = generator.send, None
            while True:
                try:
                    with call.running():
                        item = resume(value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = generator.send, (yield item)
                except BaseException as thrown:
                    resume, value = generator.throw, thrown

    return wrapper


def _wrap_async_generator(function: _Function, start: _Start) -> _Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with Call(start) as call:
            generator = function(*args, **kwargs)
            step = _first_step(generator)
            while True:
                try:
                    with call.running():
                        item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = generator.asend((yield item))
                except BaseException as thrown:
                    step = generator.athrow(thrown)

    return wrapper


def _first_step(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hide the generator from the event loop, which would close it while its wrapper does."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
