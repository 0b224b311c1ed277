"""What an examination comes to, in plain words. The thresholds are ours: the paper gives none."""

import math
from dataclasses import dataclass
from typing import Literal

from parity.results.diagnosis.examination import Examination
from parity.runs import chance
from parity.runs.result import Result
from parity.runs.run import Run

Cause = Literal["diverged", "vanishing", "memorised", "unsettled", "opposed", "none"]
# A surface is fitted when less than this share of its variance is left, and the task is solved at this accuracy.
_FITTED, _SOLVED = 0.01, 0.99
# The share of patterns that one layer must miss, and the agreement above which gradients don't cancel.
_VANISHING, _AGREEING = 0.5, 0.5
_UNTESTED = "The paper doesn't test these remedies."


@dataclass(frozen=True)
class Finding:
    outcome: str
    cause: Cause
    headline: str
    evidence: str
    remedy: str


def finding(found: Examination, result: Result) -> Finding:
    return Finding(_outcome(found, result), *_explanation(found, result))


def _outcome(found: Examination, result: Result) -> str:
    if not found.classifies:
        verdict = "fit" if found.unexplained < _FITTED else "don't fit"
        left = f"{found.unexplained:.2%} of its variance" if found.unexplained < 1 else "no better than a constant"
        return f"These weights {verdict} the surface: the root mean squared error is {found.rmse:.3g}, which is {left}."
    if not result.done:
        return f"The run isn't finished. These weights get {found.accuracy:.1%} of {len(found.inputs):,} images right."
    if not (result.beats_chance and result.test):
        last = f": its last validation accuracy was {result.curve[-1].val_accuracy:.2%}" if result.curve else ""
        return f"The run didn't beat chance{last}."
    outcome = f"The run beat chance, with {result.test_accuracy:.2%} on {result.test.count:,} test images."
    final = result.final and result.final.val_accuracy
    if final is not None and not chance.passes_screen(final, found.run.eval_images):
        outcome += f" It then collapsed, and ended at {final:.2%} on validation."
    return outcome


def _explanation(found: Examination, result: Result) -> tuple[Cause, str, str, str]:
    run = found.run
    if result.state == "diverged" or not math.isfinite(found.agreement):
        after = "" if result.diverged_at is None else f" after {result.diverged_at:,} patterns"
        return (
            "diverged",
            "Training diverged.",
            f"The loss or its gradient stopped being finite{after}, at a learning rate of {run.lr:g}. "
            "That is neither of the paper's two causes.",
            f"Lower the rate, as with --set lr={run.lr / 10:g}. Of the paper's remedies, batch normalisation "
            "is the one meant to allow higher rates (section 3.3.1).",
        )
    if found.accuracy >= _SOLVED if found.classifies else found.unexplained < _FITTED:
        return "none", "The network has learnt.", _opposition(found), "None is needed."
    layer, share = max(found.vanished.items(), key=lambda item: item[1])
    if share >= _VANISHING:
        return (
            "vanishing",
            "The gradient vanishes.",
            f"For {share:.0%} of the patterns there is an error, but next to none of it reaches {layer}. "
            f"{found.summary['dead_units']:.0%} of the ReLU units are active for no pattern.",
            "The paper proposes residual links or batch normalisation (section 3.3.1)"
            f"{_options(run, 'residual', 'batch_norm')}. {_UNTESTED} A lower rate may keep units from dying.",
        )
    last = result.curve[-1] if result.curve else None
    if last and isinstance(run.settings.get("train_set"), int) and last.train_loss < last.val_loss / 2:
        return (
            "memorised",
            "The network has memorised its training set.",
            f"Its loss is {last.train_loss:.3g} on its {run.train_set:,} training images, and {last.val_loss:.3g} "
            "on others. That is neither of the paper's two causes.",
            "The paper names more data and dropout (sections 1 and 6): try --set train_set=unlimited.",
        )
    if found.agreement >= _AGREEING:
        return (
            "unsettled",
            "Training hasn't come to rest.",
            f"The patterns' gradients arrive and mostly agree: their mean keeps {found.agreement:.0%} of their "
            "average length, so a step along it would still help. That is neither of the paper's two causes.",
            "If the loss was still falling, train for longer or at a higher rate. If it was jumping about, "
            "lower the rate or take larger batches.",
        )
    return (
        "opposed",
        "The patterns' gradients oppose each other.",
        f"The gradient reaches every layer for most patterns. {_opposition(found)} Gradients cancel wherever "
        "training slows down, so this describes the stall, and doesn't prove that a larger network would end it.",
        "The paper proposes wider layers, more layers or residual links (section 3.3.2)"
        f"{_options(run, 'width', 'kernels', 'fc_units', 'hidden', 'residual')}. {_UNTESTED}",
    )


def _opposition(found: Examination) -> str:
    diagnosis = found.diagnosis
    worst = diagnosis.worst().tolist()
    bullies = len(set(worst) & set(diagnosis.bullies().tolist()))
    return (
        f"{found.summary['opposed_patterns']:.0%} of the patterns pull against the mean gradient, which keeps "
        f"{found.agreement:.1%} of their average length. Bullies make up {bullies} of the {len(worst)} worst learnt."
    )


def _options(run: Run, *names: str) -> str:
    """The settings of this run's model that would apply a remedy."""
    options = []
    for name in names:
        if (value := run.settings.get(name)) is False:
            batches = " --set batch_size=79" if name == "batch_norm" and run.batch_size == 1 else ""
            options.append(f"--set {name}=true{batches}")
        elif type(value) is int:
            options.append(f"--set {name}={2 * value}")
    return f": try {' or '.join(options)}" if options else ""
