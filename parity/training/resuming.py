"""Proves that a run with a user's code goes on from a checkpoint as if it had never stopped."""

import io

import torch

from parity.core.disk_cache import remembered
from parity.core.run import Run
from parity.core.version import code_version
from parity.errors import describe
from parity.training.engine import Engine
from parity.training.pack import Pack
from parity.training.state import Unsavable

# Steps before the checkpoint, and again after it.
_STEPS = 2
# A GPU adds in no fixed order, so there a weight may be off by this share of how far it moved.
_GPU_TOLERANCE = 0.02


def prove_resumable(run: Run, engine: Engine) -> None:
    """Raises `Unsavable`, with the reason, unless a few steps with a checkpoint between equal those without."""
    # Only a success is remembered.
    remembered(("resumes", run.id, engine.device.type, torch.__version__, code_version()), lambda: _prove(run, engine))


def _prove(run: Run, engine: Engine) -> None:
    # A scheduler may refuse more steps than the run has.
    count, pack, file = min(_STEPS, max(1, run.steps // 2)), Pack([run], engine), io.BytesIO()
    _advance(pack, count)
    if run.steps == 1:
        return
    torch.save(pack.snapshot(0), file)
    start, expected = _weights(pack), [_advance(pack, count), *_weights(pack)]
    del pack
    try:
        pack = Pack([run], engine)
        pack.restore(0, torch.load(io.BytesIO(file.getvalue()), weights_only=True))
        found = [_advance(pack, count), *_weights(pack)]
    except (Unsavable, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise Unsavable(f"going on from a checkpoint raises {describe(error)}") from error
    tolerance = _GPU_TOLERANCE if engine.device.type == "cuda" else 0
    for before, plain, resumed in zip([torch.zeros(()), *start], expected, found, strict=False):
        moved = (plain - before).norm() if tolerance and plain.is_floating_point() else 0
        if plain.shape != resumed.shape or not torch.allclose(
            plain, resumed, 0, tolerance * float(moved), equal_nan=True
        ):
            raise Unsavable(
                "it takes other steps after a checkpoint, so some of its state is out of a checkpoint's reach"
            )


def _advance(pack: Pack, count: int) -> torch.Tensor:
    """Takes some steps and evaluates one batch. Returns the losses."""
    losses = pack.steps(count).flatten().tolist()
    [score] = pack.stepper.validate(min(pack.run.batch_size, pack.members[0].source.sizes["validation"]))
    return torch.tensor([*losses, score.loss], dtype=torch.float64)


def _weights(pack: Pack) -> list[torch.Tensor]:
    return [
        value.to_dense() for value in pack.stepper.weights(0).state_dict.values() if isinstance(value, torch.Tensor)
    ]
