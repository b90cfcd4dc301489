"""What every folder shares: units of time, and the errors that are meant for the user."""

US, MS, SECOND = 10**3, 10**6, 10**9


class InputError(Exception):
    """Input or configuration that cannot be used. The message is for the user."""


class OverLimit(InputError):
    """Input that is sound, as far as it was read, but past a stated limit."""
