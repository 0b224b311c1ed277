"""Puts a run's outcome, its cause, the evidence and a remedy into words. `analysis.causes` decides the cause."""

import math
from dataclasses import dataclass

from parity.analysis import causes
from parity.analysis.causes import MOST, SOLVED_LOSS, Cause, Evidence
from parity.analysis.diagnosis.examination import Examination
from parity.analysis.phrases import percent, sentences
from parity.core.chance import too_small
from parity.core.result import Result
from parity.core.settings import show
from parity.store.ledger import Record
from parity.tasks.losses import SquaredError

# The share by which a loss must drop to count as still falling.
_FALLING = 0.05
_PAPER, _UNTESTED = "Teso-Fz-Betoño et al.", "They don't test these remedies."
_NEITHER = "This is neither a vanishing gradient nor an opposed one."


@dataclass(frozen=True)
class Explanation:
    outcome: str
    cause: Cause
    headline: str
    evidence: str
    remedy: str


def explain(found: Examination, record: Record) -> Explanation:
    evidence = _evidence(found, record.result)
    cause, caveat = causes.cause_of(record, evidence), found.pictures.caveat
    outcome = sentences(_outcome(found, record, evidence), caveat(found.run) if caveat else "")
    return Explanation(outcome, cause, *_wording(cause, found, record, evidence))


def _evidence(found: Examination, result: Result) -> Evidence:
    sample, score = found.sample, found.score
    accuracy: float | None = found.accuracy
    loss: float | None = score.loss
    # A network may have learnt a training set by heart, so validation must speak for it.
    if not (sample.is_unseen or found.pictures.training_set):
        point = next((point for point in reversed(result.curve) if point.images <= found.recovered.images), None)
        accuracy, loss = (point.val_accuracy, point.val_loss) if point else (None, None)
    return Evidence(
        summary=found.summary | {"probe_size": score.size},
        is_exact=sample.is_whole,
        has_finite_gradients=math.isfinite(found.agreement),
        vanished=max(found.vanished.values(), default=0.0),
        accuracy=accuracy,
        loss=loss,
        train_loss=score.loss if sample.is_whole and found.recovered.moment == "final" else None,
        chance_accuracy=None if score.correct is None else score.chance,
        chance_loss=found.chance_loss,
        validation_size=found.source.sizes["validation"],
        has_fresh_data=sample.is_unseen and not found.pictures.unseen_examples,
    )


def _outcome(found: Examination, record: Record, evidence: Evidence) -> str:
    result, noun, test = record.result, found.pictures.noun, record.result.test
    if found.accuracy is None:
        return sentences(_fit(found), _objective(result))
    if not result.done:
        score = f"{percent(found.accuracy, 1)} of {found.score.size:,} {noun}"
        return f"The run isn't finished. These weights get {score} right."
    last = percent(result.curve[-1].val_accuracy or 0) if result.curve else None
    ended = f": its last validation accuracy was {last}" if last else ""
    if result.beats_chance is None:
        lack = "its examples aren't each right or wrong" if "test" in found.source.sizes else "it has no test split"
        outcome = f"The task gives no verdict on chance, since {lack}."
        outcome += f" The last validation accuracy was {last}." if last else ""
    elif result.beats_chance and test:
        outcome = f"The run beat chance, with {percent(result.test_accuracy or 0)} on {test.count:,} test {noun}."
        if fall := causes.fall_of(record, evidence):
            outcome += f" It then {fall}, and ended at {last} on validation."
    elif doubt := too_small(test):
        outcome = f"The run's {percent(result.test_accuracy or 0)} doesn't prove that it beats chance. {doubt}"
    else:
        outcome = f"The run didn't beat chance{ended}."
    if test and test.correct is not None and found.source.data.chance is None:
        outcome += f" The best constant guess gets {percent(test.chance)} on the test."
    return sentences(outcome, _objective(result))


def _fit(found: Examination) -> str:
    share, pictures = found.unexplained, found.pictures
    where = f"on {'new' if found.sample.is_unseen else 'the training'} {pictures.noun}"
    if math.isnan(share):
        return f"These weights have a loss of {found.score.loss:.3g} {where}."
    verdict = "fit" if share < SOLVED_LOSS else "roughly fit" if share < 0.5 else "don't fit"
    error, left = f"a loss of {found.score.loss:.3g}", f"is {100 * share:.3g}% of that of a constant output"
    if isinstance(found.source.known_loss, SquaredError):
        error = f"a root mean squared error of {math.sqrt(found.score.loss):.3g}"
        left = f"leaves {100 * share:.3g}% of the variance unexplained"
    left = left if share < 1 else "is no better than a constant's"
    return f"These weights {verdict} {pictures.fitted}: {where}, {error} {left}."


def _objective(result: Result) -> str:
    name = result.goal.name
    if not result.curve or name == "val_accuracy" or (value := result.curve[-1].scores.get(name)) is None:
        return ""
    return f"The last {name} was {value:.4g}."


def _wording(cause: Cause, found: Examination, record: Record, evidence: Evidence) -> tuple[str, str, str]:
    """Returns the headline, the evidence and the remedy."""
    run, result, summary = found.run, record.result, causes.summary_of(record, evidence)
    # The examples behind the summary that decided the cause.
    probe = f"these {found.score.size:,} {found.pictures.noun}"
    probe = "the examples of the run's final summary" if summary == result.summary else probe
    lower = f"Lower the rate, as with --set lr={run.lr / 10:g}"
    revive = (
        f"{_PAPER} propose residual links or batch normalisation (section 3.3.1)"
        f"{_options(found, 'residual', 'batch_norm')}. {_UNTESTED} A lower rate may keep units from dying."
    )
    match cause:
        case Cause.DIVERGED:
            after = "" if result.diverged_at is None else f" after {result.diverged_at:,} examples"
            return (
                "Training diverged.",
                f"The loss or its gradient stopped being finite{after}, at a learning rate of {run.lr:g}. {_NEITHER}",
                f"{lower}. {_PAPER} propose batch normalisation to allow higher rates (section 3.3.1).",
            )
        case Cause.COLLAPSED:
            lost = "Validation accuracy rose, and fell back to chance."
            return "Training lost what it had learnt.", lost, f"{lower}, or stop earlier."
        case Cause.LEARNT:
            has_fallen = causes.fall_of(record, evidence)
            remedy = "Stop earlier, or lower the rate, to keep it." if has_fallen else "None is needed."
            return "The network has learnt.", _opposition(found), remedy
        case Cause.MEMORISED:
            last, size = result.curve[-1], run.built_in("train_set")
            train = last.train_loss if evidence.train_loss is None else evidence.train_loss
            counted = f"{size:,} " if isinstance(size, int) else ""
            is_general = result.beats_chance or result.learnt or last.val_loss < (found.chance_loss or 0) / 2
            more = ": try --set train_set=unlimited" if counted else _options(found, "dropout", "weight_decay")
            return (
                f"The network {'overfits' if is_general else 'has memorised'} its training set.",
                f"At the end its loss is {train:.3g} on its {counted}training {found.pictures.noun}, and "
                f"{last.val_loss:.3g} on others. {_NEITHER}",
                f"{_PAPER} name more data and dropout (sections 1 and 6){more}.",
            )
        case Cause.EXPLODED:
            last = result.curve[-1]
            return (
                "The loss is far above chance.",
                f"It ended at {last.train_loss:.3g} in training and {last.val_loss:.3g} on validation, where a "
                f"constant output gets {causes.chance_loss(record, evidence):.3g}.{_descent(result)}",
                f"If the loss rose or jumped about: {lower.lower()}. If it was falling, train for longer or at a "
                "higher rate, and check the scale of the inputs and the targets.",
            )
        case Cause.NO_GRADIENT:
            return "The gradient vanishes.", _vanishing(found), revive
        case Cause.DEAD:
            dead = f"{summary['dead_units']:.0%} of the ReLU units are active for none of {probe}."
            return "Most units are dead.", f"{dead} {_opposition(found)}", revive
        case Cause.SIGNAL:
            return (
                "Training hasn't come to rest.",
                f"The mean gradient stands clear of sampling noise on {probe}, so a step along it "
                f"would still help. For the weights on this page it keeps {found.agreement:.0%} of the gradients' "
                f"average length.{_descent(result)}",
                "If the loss was still falling, train for longer or at a higher rate. If it was jumping about, "
                "lower the rate or take larger batches.",
            )
    return (
        "The examples' gradients oppose each other.",
        f"The gradient reaches every layer for most examples. {_opposition(found)} Gradients cancel wherever training "
        f"slows down, as where only noise is left to learn, so this doesn't prove that more units would help."
        f"{_descent(result)}",
        f"{_PAPER} propose wider layers, more layers or residual links (section 3.3.2)"
        f"{_options(found, 'width', 'kernels', 'fc_units', 'hidden', 'residual')}. {_UNTESTED}",
    )


def _vanishing(found: Examination) -> str:
    # Of equally starved layers, the one nearest the input.
    layer, share = max(reversed(found.vanished.items()), key=lambda item: item[1], default=("", 0.0))
    if share < MOST:
        return "At the end of training, the mean gradient was exactly zero."
    closed = {name: float((rank == 0).double().mean()) for name, rank in found.diagnosis.ranks.items()}
    shut = next((name for name, part in closed.items() if part >= MOST), None)
    return sentences(
        f"For {share:.0%} of the examples there is an error, but next to none of it reaches {found.label(layer)}.",
        f"The Jacobian of layer {found.label(shut)} is zero for {closed[shut]:.0%} of them." if shut else "",
        f"{found.summary['dead_units']:.0%} of the ReLU units are active for no example.",
    )


def _descent(result: Result) -> str:
    losses = [point.train_loss for point in result.curve[-2:]]
    if len(losses) < 2 or not 0 <= losses[1] < (1 - _FALLING) * losses[0]:
        return ""
    fall = 1 - losses[1] / losses[0]
    return f" The training loss still fell by {fall:.0%} between the last two evaluations, so a larger budget may help."


def _opposition(found: Examination) -> str:
    diagnosis, noun = found.diagnosis, found.pictures.noun
    worst = diagnosis.worst().tolist()
    bullies = len(set(worst) & set(diagnosis.bullies().tolist()))
    # Where the mean is noise, ratios grow with the root of the number of examples, and so make bullies.
    noise = (
        f"On these {noun} the mean gradient can't be told from sampling noise (signal "
        f"{found.summary['gradient_signal']:.2g}), so these figures change with the {noun} and their number."
    )
    return sentences(
        f"{found.summary['opposed_patterns']:.0%} of the examples pull against the mean gradient, which keeps "
        f"{found.agreement:.1%} of their average length. Bullies make up {bullies} of the {len(worst)} worst learnt.",
        noise if found.is_noise else "",
    )


def _options(found: Examination, *names: str) -> str:
    """Proposes more of each of these settings that the run has and that can take more."""
    run, options = found.run, []
    for name in (name for name in names if name in run.specs.settings):
        value, setting = getattr(run, name), run.specs.settings[name]
        if value is False:
            needs_batches = name == "batch_norm" and run.batch_size == 1
            options.append(f"--set {name}=true" + f" --set batch_size={found.pictures.batch_size}" * needs_batches)
        elif type(value) in (int, float) and setting.takes(more := _more(name, value)) and more > value:
            options.append(f"--set {name}={show(more)}")
    return f": try {' or '.join(options)}" if options else ""


def _more(name: str, value: float) -> float:
    if name == "dropout":
        return min(0.5, 2 * value or 0.1)
    return (float(f"{10 * value:g}") or 1e-4) if name == "weight_decay" else 2 * value
