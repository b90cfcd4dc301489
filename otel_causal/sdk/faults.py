"""Where the add-on's failures go, since none may reach the application."""

import logging

log = logging.getLogger("otel_causal")
_reported: set[str] = set()


def report(action: str) -> None:
    """Log the exception being handled: a warning the first time, as it may recur on every span."""
    level = logging.DEBUG if action in _reported else logging.WARNING
    _reported.add(action)
    log.log(level, "otel-causal could not %s", action, exc_info=True)


def warn_once(message: str) -> None:
    if message not in _reported:
        _reported.add(message)
        log.warning("%s", message)
