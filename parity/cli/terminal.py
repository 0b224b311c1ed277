"""Sentences for a person to read, on a terminal or in a log file."""

import logging
import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from parity.printable import LONGEST_LINE, printable

# Room for a whole error and the sentence around it.
_LONGEST_LINE = 2 * LONGEST_LINE


def say(text: str, file: TextIO | None = None, indent: int = 0) -> None:
    """Folds between words on a terminal. A log file keeps each line whole, for grep.

    Control codes are spelt out, and a huge line is cut short.
    """
    file = file or sys.stdout
    text = "\n".join(printable(line, _LONGEST_LINE) for line in text.split("\n"))
    if file.isatty():
        text = "\n".join(_folded(line, indent or 4 * line.startswith(" ")) for line in text.split("\n"))
    print(text, file=file, flush=True)


def _folded(line: str, indent: int) -> str:
    width = shutil.get_terminal_size().columns
    # Paths, addresses and options stay in one piece, so that they can be copied.
    return textwrap.fill(line, width, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False)


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar takes stderr over while it shows.
        with suppress(OSError):
            say(record.getMessage(), sys.stderr)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Shows the package's messages for the length of the block."""
    log, handler = logging.getLogger("parity"), _ToStderr()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
