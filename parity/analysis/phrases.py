"""Numbers as the pages word them."""

import math

_UNITS = (("years", 365.25 * 86400), ("days", 86400), ("hours", 3600), ("min", 60))


def percent(share: float, digits: int = 2) -> str:
    """Returns a share as a percentage that is rounded down, so that a near miss never reads as 99% or 100%."""
    scale = 10 ** (digits + 2)
    return f"{math.floor(share * scale + 1e-6) / scale:.{digits}%}"


def points(share: float) -> str:
    """Returns a difference of shares in percentage points. A small one keeps two digits, so that its sign shows."""
    text = f"{100 * share:+.2f}" if abs(share) >= 1e-3 or not share else f"{100 * share:+.2g}"
    return text.replace("-", "−")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentences(*parts: str) -> str:
    """Joins the parts that aren't empty."""
    return " ".join(filter(None, parts))


def duration(seconds: float) -> str:
    """Returns a length of time in a unit that suits it, such as "3.5 hours"."""
    for unit, size in _UNITS:
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.{1 if seconds < 10 * size else 0}f} {unit}"
    return f"{seconds:.0f} s"
