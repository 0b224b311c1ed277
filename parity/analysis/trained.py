"""A finished run's module, from the weights that the store kept or by training it again. Nothing is written."""

import logging

import torch
from torch import nn

from parity.analysis import retraining
from parity.analysis.phrases import duration
from parity.core.files import Files
from parity.core.result import Result
from parity.core.run import Run
from parity.errors import UserError
from parity.training.checkpoints import Checkpoints
from parity.training.engine import Engine
from parity.training.stepper import Weights
from parity.training.trainer import train_for_weights

log = logging.getLogger(__name__)
_CPU = Engine(torch.device("cpu"))


def trained_module(run: Run, result: Result, files: Files, retrain: bool) -> nn.Module:
    short = run.id[:8]
    if not result.final and not (result.done and result.test):
        cause = "diverged before it had weights worth keeping" if result.done else f"is {result.state}"
        raise UserError(f"run {short} {cause}, so it has no trained module: `parity show {short}` says more")
    weights = Checkpoints(files).kept_weights(run.id) or _train_again(run, result, retrain)
    module = retraining.restored(run, weights, _CPU).module
    module.zero_grad()
    return module


def _train_again(run: Run, result: Result, retrain: bool) -> Weights:
    engine = Engine.on("cuda") if torch.cuda.is_available() else _CPU
    if not retrain:
        seconds = retraining.seconds_to_retrain(run, result, engine) if run.optimizer_spec else result.seconds
        raise UserError(
            f"the store didn't keep the weights of run {run.id[:8]}. Training it again takes about "
            f"{duration(max(seconds, 1))} here: ask for that with retrain=True"
        )
    with retraining.threads_for(run):
        again, weights = train_for_weights(run, engine)
    if weights is None:
        raise UserError(f"run {run.id[:8]} was trained again, and this time {again.error or 'it diverged'}")
    if retraining.departure(result, again) > retraining.SAME_CURVE:
        log.warning("Run %s was trained again, and rounding on this machine took it along another curve.", run.id[:8])
    return weights
