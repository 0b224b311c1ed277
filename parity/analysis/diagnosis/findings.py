"""What an examination comes to, in plain words. The thresholds are ours: the paper gives none."""

import math
from dataclasses import dataclass
from typing import Literal

from parity.analysis.criteria import FITTED_LOSS, SOLVED
from parity.analysis.diagnosis.examination import Examination
from parity.analysis.phrases import percent, sentences
from parity.core import chance
from parity.core.result import Result
from parity.core.run import Run

Cause = Literal["diverged", "collapsed", "vanishing", "memorised", "unsettled", "opposed", "none"]
# A surface is fitted when less than this share of its variance is left.
_FITTED = 0.01
# The last validation shows a fall if it is this far below the test, and Fisher's exact test agrees at this level.
_LEAST_FALL, _FALL_LEVEL = 0.01, 1e-3
# The share of patterns that one layer must miss, and the agreement above which gradients don't cancel.
_VANISHING, _AGREEING = 0.5, 0.5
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
    return Finding(sentences(_outcome(found, result), _task(found.run)), *_explanation(found, result))


def _outcome(found: Examination, result: Result) -> str:
    if not found.classifies:
        verdict = "fit" if found.unexplained < _FITTED else "roughly fit" if found.unexplained < 0.5 else "don't fit"
        left = "is no better than a constant's"
        if found.unexplained < 1:
            left = f"leaves {100 * found.unexplained:.3g}% of its variance unexplained"
        error = f"on the training points, a root mean squared error of {found.rmse:.3g}"
        return f"These weights {verdict} the surface: {error} {left}."
    if not result.done:
        score = f"{percent(found.accuracy, 1)} of {len(found.inputs):,} images"
        return f"The run isn't finished. These weights get {score} right."
    last = percent(result.curve[-1].val_accuracy or 0) if result.curve else None
    if not (result.beats_chance and (test := result.test)):
        return f"The run didn't beat chance{f': its last validation accuracy was {last}' if last else ''}."
    outcome = f"The run beat chance, with {percent(test.correct / test.count)} on {test.count:,} test images."
    if fall := _fall(found.run, result):
        outcome += f" It then {fall}, and ended at {last} on validation."
    return outcome


def _task(run: Run) -> str:
    """So that a success on an easier task isn't quoted as one on the paper's."""
    changes = [f"patch_size={run.patch_size}"] if run.settings.get("patch_size", 3) != 3 else []
    changes += ["withheld patches"] if run.settings.get("withheld_patches") else []
    changes += ["handcrafted starting weights"] if run.settings.get("init") == "handcrafted" else []
    changes += ["pre-attention"] if run.settings.get("pre_attention") else []
    return f"With {' and '.join(changes)}, it doesn't bear on Hypothesis 1." if changes else ""


def _fall(run: Run, result: Result) -> Literal["collapsed", "fell back"] | None:
    """A weak learner can miss the screen at its last validation by luck alone, having lost nothing."""
    test, final = result.test, result.final if result.beats_chance else None
    if test is None or final is None or final.val_accuracy is None:
        return None
    if test.images == final.images or test.correct / test.count - final.val_accuracy < _LEAST_FALL:
        return None
    # It is slow to import, and few runs get this far.
    from scipy.stats import fisher_exact

    right = round(final.val_accuracy * run.eval_images)
    scores = [[right, run.eval_images - right], [test.correct, test.count - test.correct]]
    if fisher_exact(scores, "less").pvalue > _FALL_LEVEL:
        return None
    return "fell back" if chance.passes_screen(final.val_accuracy, run.eval_images) else "collapsed"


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
    if _fall(run, result) == "collapsed":
        return (
            "collapsed",
            "Training lost what it had learnt.",
            "Validation accuracy rose, and fell back to chance.",
            f"Lower the rate, as with --set lr={run.lr / 10:g}, or stop earlier.",
        )
    if _has_learnt(found, result):
        remedy = "Stop earlier, or lower the rate, to keep it." if _fall(run, result) else "None is needed."
        return "none", "The network has learnt.", _opposition(found), remedy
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
    is_fixed = isinstance(run.settings.get("train_set"), int)
    if last and is_fixed and last.train_loss <= FITTED_LOSS and last.train_loss < last.val_loss / 2:
        return (
            "memorised",
            f"The network {'overfits' if result.beats_chance else 'has memorised'} its training set.",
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
        f"The gradient reaches every layer for most patterns. {_opposition(found)} Gradients cancel "
        f"wherever training slows down, so this doesn't prove that more units would help.{_descent(result)}",
        f"{_PAPER} propose wider layers, more layers or residual links (section 3.3.2)"
        f"{_options(run, 'width', 'kernels', 'fc_units', 'hidden', 'residual')}. {_UNTESTED}",
    )


def _has_learnt(found: Examination, result: Result) -> bool:
    if not found.classifies:
        return found.unexplained < _FITTED
    # The test has far more images than the page, and it is what the report goes by.
    return (result.test_accuracy or 0 if result.beats_chance else found.accuracy) >= SOLVED


def _blockage(found: Examination) -> str:
    closed = {name: float((rank == 0).double().mean()) for name, rank in found.diagnosis.ranks.items()}
    layer = next((name for name, share in closed.items() if share >= _VANISHING), None)
    return f" The Jacobian of layer {found.label(layer)} is zero for {closed[layer]:.0%} of them." if layer else ""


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
    # Where the mean is noise, ratios grow with the root of the number of images, and so make bullies.
    noise = (
        f"On these images the mean gradient can't be told from sampling noise (signal "
        f"{found.summary['gradient_signal']:.2g}), so these figures change with the images and their number."
    )
    return sentences(
        f"{found.summary['opposed_patterns']:.0%} of the patterns pull against the mean gradient, which keeps "
        f"{found.agreement:.1%} of their average length. Bullies make up {bullies} of the {len(worst)} worst learnt.",
        noise if found.is_noise else "",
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
