"""Snapshots of unfinished runs, and the weights of runs that beat chance."""

import logging
import shutil
import uuid
import zipfile
from typing import Any

import torch

from parity.core.files import Files, checkpoint_name, checkpoint_steps, state_name, weights_name
from parity.core.run import Run
from parity.errors import StoreError, describe
from parity.training.stepper import Weights

log = logging.getLogger(__name__)


class Doubtful(Exception):
    """A file can't be relied on, for the reason given."""


class Checkpoints:
    """A file per run and not per pack, so that a sweep can resume in other packs, on other hardware.

    Each is a zip archive as torch writes them, in which every entry carries a checksum.
    """

    def __init__(self, files: Files) -> None:
        self.files = files

    def latest(self) -> dict[str, int]:
        return {run_id: max(steps) for run_id, steps in checkpoint_steps(self.files).items()}

    def save(self, run: Run, step: int, snapshot: dict[str, Any], replaces: int | None) -> None:
        self._write(checkpoint_name(run.id, step), snapshot | {"run_id": run.id})
        if replaces and replaces != step:
            self.files.delete(checkpoint_name(run.id, replaces))

    def load(self, run: Run, step: int) -> dict[str, Any]:
        snapshot = self.read(checkpoint_name(run.id, step))
        if (snapshot.get("run_id", run.id), snapshot.get("step")) != (run.id, step):
            raise Doubtful("it belongs to another run or step")
        return snapshot

    def set_aside(self, run: Run, step: int, reason: str) -> None:
        """Moves a checkpoint to where no run looks for it. It is kept, since it may hold days of training."""
        name = checkpoint_name(run.id, step)
        aside = f"damaged/{run.id}.{step}.{uuid.uuid4().hex[:8]}.pt"
        with self.files.reading(name) as source, self.files.writing(aside) as target:
            shutil.copyfileobj(source, target)
        self.files.delete(name)
        log.warning(
            "Run %s starts again, since %s can't be relied on: %s. It is kept as %s.", run.id, name, reason, aside
        )

    def read(self, name: str) -> dict[str, Any]:
        """Returns a snapshot or kept weights. Torch alone would check no checksum."""
        with self.files.reading(name) as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    if entry := archive.testzip():
                        raise Doubtful(f"the checksum of {entry} is wrong")
                file.seek(0)
                return dict(torch.load(file, map_location="cpu", weights_only=True))
            except (StoreError, MemoryError, Doubtful):
                raise
            except Exception as error:
                raise Doubtful(describe(error)[:200]) from error

    def keep_weights(self, run: Run, weights: Weights) -> None:
        """Writes a `state_dict`, and beside it whatever else a user's module held, if that can be saved."""
        if weights.state and not weights.state["problems"]:
            self._write(state_name(run.id), weights.state)
        self._write(weights_name(run.id), weights.state_dict)

    def kept_weights(self, run_id: str) -> Weights | None:
        """Returns None if the store has none, or if they are damaged."""
        names = self.files.names("weights")
        try:
            state = self.read(state_name(run_id)) if state_name(run_id) in names else None
            return Weights(self.read(weights_name(run_id)), state) if weights_name(run_id) in names else None
        except Doubtful as reason:
            log.warning("The weights of run %s are damaged: %s", run_id, reason)
            return None

    def _write(self, name: str, value: object) -> None:
        torch.serialization.set_crc32_options(True)
        with self.files.writing(name) as file:
            try:
                torch.save(value, file)
            except RuntimeError as error:
                # On a full disk, torch fails again as it closes its archive, which hides the cause.
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise
