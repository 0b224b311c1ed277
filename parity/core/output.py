"""Writes a file that a user asked for, without harming the one that was there if it fails."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from parity.errors import UserError


def check_writable(path: Path) -> None:
    """For a command to call before its slow work. Folders that don't exist yet are fine: they will be made."""
    path = path.expanduser().resolve()
    if os.path.isdir(path):
        raise UserError(f"can't write {path}, which is a folder: give the name of a file")
    nearest = next(folder for folder in path.parents if os.path.exists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"can't write {path}: {nearest} is no folder that you may write to, so choose another")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, with the same suffix, which takes the place of `path` when the block ends."""
    check_writable(path)
    path = path.expanduser().resolve()
    draft = path.with_name(f".draft-{os.getpid()}{path.suffix.lower()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(path)
    except OSError as error:
        raise UserError(f"can't write {path}: {error.strerror or error}; choose another place") from error
    finally:
        with suppress(OSError):
            draft.unlink()
