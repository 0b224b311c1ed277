"""Makes text from users' code, names and settings safe to show on a terminal or to write into a file."""

import re

# Control codes other than the tab and the newline, marks that reorder or break a line, and what UTF-8 can't hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# The most characters that are kept of an error, or of any other text that stands in one line or cell.
LONGEST_LINE = 2_000


def printable(text: str, limit: int | None = LONGEST_LINE) -> str:
    r"""Returns `text` with its control codes spelt out, as in \x1b, and its middle cut to fit in `limit` characters.

    The codes aren't dropped, because two names that differ in them would then look the same.
    """
    if not text.isprintable():
        text = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
    if limit is None or len(text) <= limit:
        return text
    gap = f" [... cut from {len(text):,} characters ...] "
    kept = max(limit - len(gap), 0)
    # The end of an error or a traceback often holds its cause.
    return text[: kept - kept // 4] + gap + text[len(text) - kept // 4 :]
