"""What training needs of a store, and the names that a run's files have in it."""

import re
from collections import defaultdict
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol


class Files(Protocol):
    """Names are relative to the store. Each method raises `StoreError` when the store is at fault."""

    def names(self, folder: str) -> list[str]: ...

    def reading(self, name: str) -> AbstractContextManager[BinaryIO]: ...

    def writing(self, name: str) -> AbstractContextManager[BinaryIO]:
        """The file appears whole when the block ends, or not at all."""

    def delete(self, name: str) -> None:
        """Does nothing if there is no such file."""


def weights_name(run_id: str) -> str:
    return f"weights/{run_id}.pt"


def state_name(run_id: str) -> str:
    return f"weights/{run_id}.state.pt"


def checkpoint_name(run_id: str, step: int) -> str:
    return f"checkpoints/{run_id}.{step}.pt"


def checkpoint_steps(files: Files) -> dict[str, list[int]]:
    steps = defaultdict(list)
    for name in files.names("checkpoints"):
        # Strict, because the driver deletes these, and a store may share its folder with a user's own files.
        if found := re.fullmatch(r"checkpoints/([0-9a-f]{20})\.(\d+)\.pt", name):
            steps[found[1]].append(int(found[2]))
    return steps
