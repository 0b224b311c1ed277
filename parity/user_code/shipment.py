"""A run's code as a worker gets it, with what its dry runs found."""

import inspect
import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from parity.core.blobs import Blob
from parity.core.code import Program
from parity.core.run import Run
from parity.core.specs import DataShape
from parity.core.work import Work
from parity.errors import UserError
from parity.user_code import reads

if TYPE_CHECKING:
    from parity.tasks.data import Data
    from parity.user_code.shipping import Parcel


@dataclass(frozen=True)
class DataFacts:
    """What the dry run of a task found out about its data."""

    checksum: str
    shape: DataShape
    # Equal for data that any model would take alike.
    form: str
    # A few sums, by which a worker tells that it has built the same.
    sketch: list[float]


@dataclass(frozen=True)
class Bundle:
    """Some functions, and what they may read."""

    parcel: "Parcel"
    # The environment variables that the code reads, with the values that the driver has. None is one that isn't set.
    environment: dict[str, str | None] = field(default_factory=dict)
    # For each role, the files that its id covers. A role that is missing here may read any.
    files: dict[str, dict[str, str | None]] = field(default_factory=dict)

    def open(self) -> Program:
        from parity.user_code import shipping

        program = shipping.Program(self.parcel, self.environment)
        for role, files in self.files.items():
            build = program.functions[role]
            program.functions[role] = checked = partial(_build_from, files, build)
            with suppress(ValueError):
                checked.__signature__ = inspect.signature(build, follow_wrapped=False)  # type: ignore[attr-defined]
        return program


# The data that this process built last, by its key. A pack holds on to any other that it still needs.
_built: dict[str, tuple["Data", Program]] = {}


@dataclass(frozen=True)
class Shipment:
    # The model and the optimizer, of which each run gets its own copy. Runs share the task, which may be large.
    trainer: Bundle
    task: Bundle | None = None
    facts: DataFacts | None = None
    data_key: str = ""
    work: Work | None = None
    needs_closure: bool = False
    # Why the run must not be tried.
    refusal: str | None = None

    @property
    def shape(self) -> DataShape | None:
        return self.facts.shape if self.facts else None

    @property
    def blobs(self) -> list[Blob]:
        return [blob for bundle in (self.trainer, self.task) if bundle for blob in bundle.parcel.blobs]

    def open(self) -> Program:
        if self.refusal:
            raise UserError(self.refusal)
        return self.trainer.open()

    def data(self, run: Run) -> tuple["Data", Program]:
        from parity.tasks.checks import sketch

        assert self.task is not None and self.facts is not None
        if self.data_key not in _built:
            _built.clear()
            program = self.task.open()
            data = build_data(program, run)
            sums, expected = sketch(data), self.facts.sketch
            if len(sums) != len(expected) or not all(map(partial(math.isclose, rel_tol=1e-6), sums, expected)):
                raise UserError(
                    f"the task {run.task} gives other data here than it did in its dry run, so the run's id doesn't "
                    "stand for it: seed whatever it draws, and give each worker the same files"
                )
            _built[self.data_key] = data, program
        return _built[self.data_key]


def build_data(program: Program, run: Run) -> "Data":
    """Calls a user's task. Its generators don't depend on the run's seed, so that runs share data unless it asks."""
    from parity.core.randomness import RandomState
    from parity.tasks.objectives import completed

    with program.active(), RandomState(0).active():
        return completed(program.functions["task"](run))


def _build_from(files: dict[str, str | None], build: Callable[..., Any], /, *arguments: Any, **named: Any) -> Any:
    """Calls `build`, and refuses what it returns if it read anything but the files that the run's id stands for."""
    seen = reads.Reads()
    with reads.watching(seen.add):
        built = build(*arguments, **named)
    # The others may be read later, in a forward pass.
    for path, checksum in ({path: reads.checksum(path) for path in files} | seen.files).items():
        if checksum is None or checksum in files.values() or path in seen.written or os.path.isdir(path):
            continue
        if path in files:
            raise UserError(f"{path} is not as it was when the sweep started: run again, which trains on it as it is")
        raise UserError(
            f"the code reads {path} here and didn't in its dry run, so the run's id doesn't cover that file: "
            "read it at the top of the script, or vouch for it with version="
        )
    return built
