"""What every folder shares: units of time, and errors and text that are meant for the user."""

US, MS, SECOND = 10**3, 10**6, 10**9


class InputError(Exception):
    """Input or configuration that cannot be used. The message is for the user."""


class OverLimit(InputError):
    """Input that is sound, as far as it was read, but past a stated limit."""


def printable(text: str) -> str:
    """Text from spans, with nothing in it that a terminal or a log would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
