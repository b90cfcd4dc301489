"""What every folder shares: units of time, and the error that is meant for the user."""

US, MS, SECOND = 10**3, 10**6, 10**9


class InputError(Exception):
    """Input or configuration that cannot be used. The message is for the user."""
