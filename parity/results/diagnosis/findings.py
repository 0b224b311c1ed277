"""What an examination comes to, in plain words. The thresholds are ours: the paper gives none."""

import math
from dataclasses import dataclass
from typing import Literal

from parity.results.diagnosis.examination import Examination
from parity.runs import chance
from parity.runs.result import Result
from parity.runs.run import Run

Cause = Literal["diverged", "collapsed", "vanishing", "memorised", "unsettled", "opposed", "none"]
# A surface is fitted when less than this share of its variance is left, and the task is solved at this accuracy.
_FITTED, _SOLVED = 0.01, 0.99
# The share of patterns that one layer must miss, and the agreement above which gradients don't cancel.
_VANISHING, _AGREEING = 0.5, 0.5
# Noise alone gives a gradient signal of about 1, and one of over 10 at most about once in 600 probes.
_CLEAR_SIGNAL = 10
# The share by which a loss must drop to count as still falling.
_FALLING = 0.05
_PAPER, _UNTESTED = "Teso-Fz-Betoño et al.", "They don't test these remedies."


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
        verdict = "fit" if found.unexplained < _FITTED else "roughly fit" if found.unexplained < 0.5 else "don't fit"
        left = "is no better than a constant's"
        if found.unexplained < 1:
            left = f"leaves {100 * found.unexplained:.3g}% of its variance unexplained"
        return f"These weights {verdict} the surface: a root mean squared error of {found.rmse:.3g} {left}."
    if not result.done:
        return f"The run isn't finished. These weights get {found.accuracy:.1%} of {len(found.inputs):,} images right."
    if not (result.beats_chance and result.test):
        last = f": its last validation accuracy was {result.curve[-1].val_accuracy:.2%}" if result.curve else ""
        return f"The run didn't beat chance{last}."
    outcome = f"The run beat chance, with {result.test_accuracy:.2%} on {result.test.count:,} test images."
    if _collapsed(found.run, result):
        outcome += f" It then collapsed, and ended at {result.curve[-1].val_accuracy:.2%} on validation."
    return outcome


def _collapsed(run: Run, result: Result) -> bool:
    final = result.final.val_accuracy if result.beats_chance and result.final else None
    return final is not None and not chance.passes_screen(final, run.eval_images)


def _explanation(found: Examination, result: Result) -> tuple[Cause, str, str, str]:
    run = found.run
    if result.state == "diverged" or not math.isfinite(found.agreement):
        after = "" if result.diverged_at is None else f" after {result.diverged_at:,} patterns"
        return (
            "diverged",
            "Training diverged.",
            f"The loss or its gradient stopped being finite{after}, at a learning rate of {run.lr:g}. "
            "This is neither a vanishing gradient nor an opposed one.",
            f"Lower the rate, as with --set lr={run.lr / 10:g}. {_PAPER} propose batch normalisation "
            "to allow higher rates (section 3.3.1).",
        )
    if _collapsed(run, result):
        return (
            "collapsed",
            "Training lost what it had learnt.",
            "Validation accuracy rose, and fell back to chance.",
            f"Lower the rate, as with --set lr={run.lr / 10:g}, or stop earlier.",
        )
    if found.accuracy >= _SOLVED if found.classifies else found.unexplained < _FITTED:
        return "none", "The network has learnt.", _opposition(found), "None is needed."
    # Of equally starved layers, the one nearest the input.
    layer, share = max(reversed(found.vanished.items()), key=lambda item: item[1])
    if share >= _VANISHING:
        return (
            "vanishing",
            "The gradient vanishes.",
            f"For {share:.0%} of the patterns there is an error, but next to none of it reaches {found.label(layer)}."
            f"{_blockage(found)} {found.summary['dead_units']:.0%} of the ReLU units are active for no pattern.",
            f"{_PAPER} propose residual links or batch normalisation (section 3.3.1)"
            f"{_options(run, 'residual', 'batch_norm')}. {_UNTESTED} A lower rate may keep units from dying.",
        )
    last = result.curve[-1] if result.curve else None
    if last and isinstance(run.settings.get("train_set"), int) and last.train_loss < last.val_loss / 2:
        return (
            "memorised",
            "The network has memorised its training set.",
            f"Its loss is {last.train_loss:.3g} on its {run.train_set:,} training images, and {last.val_loss:.3g} "
            "on others. This is neither a vanishing gradient nor an opposed one.",
            f"{_PAPER} name more data and dropout (sections 1 and 6): try --set train_set=unlimited.",
        )
    if found.agreement >= _AGREEING:
        return (
            "unsettled",
            "Training hasn't come to rest.",
            f"The patterns' gradients arrive and mostly agree: their mean keeps {found.agreement:.0%} of their "
            "average length, so a step along it would still help.",
            "If the loss was still falling, train for longer or at a higher rate. If it was jumping about, "
            "lower the rate or take larger batches.",
        )
    return (
        "opposed",
        "The patterns' gradients oppose each other.",
        f"The gradient reaches every layer for most patterns. {_opposition(found)}{_noise(found)} Gradients cancel "
        f"wherever training slows down, so this doesn't prove that more units would help.{_descent(result)}",
        f"{_PAPER} propose wider layers, more layers or residual links (section 3.3.2)"
        f"{_options(run, 'width', 'kernels', 'fc_units', 'hidden', 'residual')}. {_UNTESTED}",
    )


def _blockage(found: Examination) -> str:
    closed = {name: float((rank == 0).double().mean()) for name, rank in found.diagnosis.ranks.items()}
    layer = next((name for name, share in closed.items() if share >= _VANISHING), None)
    return f" The Jacobian of layer {found.label(layer)} is zero for {closed[layer]:.0%} of them." if layer else ""


def _noise(found: Examination) -> str:
    """A surface's patterns are its whole training set, whose mean gradient has no sampling noise."""
    signal = found.summary["gradient_signal"]
    if not found.classifies or signal >= _CLEAR_SIGNAL:
        return ""
    return f" On these images the mean gradient can't be told from sampling noise (signal {signal:.2g})."


def _descent(result: Result) -> str:
    losses = [point.train_loss for point in result.curve[-2:]]
    if len(losses) < 2 or losses[1] >= (1 - _FALLING) * losses[0]:
        return ""
    fall = 1 - losses[1] / losses[0]
    return f" The training loss still fell by {fall:.0%} between the last two evaluations, so a larger budget may help."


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
