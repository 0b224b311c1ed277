"""Writes a file that a user asked for, without harming the one that was there if it fails."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from parity.errors import UserError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, with the same suffix, which takes the place of `path` when the block ends."""
    path = path.expanduser().resolve()
    draft = path.with_name(f".draft-{os.getpid()}{path.suffix.lower()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise UserError(f"can't write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
