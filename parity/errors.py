"""Errors that a user can act on. The command line prints them as one line, with no traceback."""

import difflib
import re
from collections.abc import Iterable

from parity.printable import printable

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


class UserError(Exception):
    """Names a cause and, where there is one, the next step."""

    def __str__(self) -> str:
        # A message often quotes what was typed, or what a user's code raised.
        return printable(super().__str__())


class StoreError(UserError):
    """The store can't be read or written. This stops a sweep: no run is to blame."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown word."""
    names = list(known)
    spelling = {name.lower(): name for name in names}
    close = difflib.get_close_matches(word.lower(), spelling, n=1)
    return f"did you mean {spelling[close[0]]}?" if close else f"choose from {', '.join(names)}"


def describe(error: BaseException) -> str:
    """Returns one printable line of bounded length for an exception of any kind."""
    try:
        text = " ".join(_COLOUR_CODE.sub("", str(error)).split())
    except Exception:
        text = "its message can't be shown"
    return printable(text if isinstance(error, UserError) else f"{type(error).__name__}: {text}".removesuffix(": "))
