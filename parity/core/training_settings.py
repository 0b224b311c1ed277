"""The settings of every run that is trained by gradient descent, and those that most tasks have."""

from dataclasses import replace
from typing import Any

from parity.core.settings import Setting, choice, flag, half_to_double, integer, non_negative, positive, tenfold, text


def _others(optimizer: str) -> list[str]:
    return [optimizer, "ranger", "adam", "sgd"]


def _warmup(value: Any) -> float | int:
    amount = non_negative(value)
    if amount >= 1 and amount != int(amount):
        raise ValueError("it takes a whole number of steps, or a share of the budget that is below 1")
    return amount if 0 < amount < 1 else int(amount)


def _tenfold_if_set(value: float) -> list[float]:
    return tenfold(value) if value else []


# A user's optimizer keeps the decay that it was built with, unless this is set.
WEIGHT_DECAY = Setting("weight_decay", non_negative, None, "As the optimizer defines it", nearby=_tenfold_if_set)
NO_DECAY = replace(WEIGHT_DECAY, default=0.0, implied=True)
# These change how any optimizer's steps are taken.
ADJUSTMENTS = (
    WEIGHT_DECAY,
    Setting("schedule", choice(("constant", "cosine", "linear")), "constant", "How the rate falls to 0", implied=True),
    Setting("warmup", _warmup, 0, "Steps, or a share of the budget, over which the rate rises", implied=True),
    Setting("clip", non_negative, 0.0, "The largest norm of a gradient, or 0 for no limit", implied=True),
)
TRAINING = (
    # The registry reads this one, since it knows the names.
    Setting("optimizer", text, "adam", "A built-in optimizer or your own", nearby=_others),
    Setting("lr", positive, 1e-3, "The learning rate", nearby=tenfold),
    Setting("batch_size", integer(1, 2**16), 128, "Examples in a step", nearby=half_to_double),
    Setting("train_images", integer(1, 10**12), 1_024_000, "The budget in examples, rounded up to whole batches"),
    Setting("evals", integer(1, 10_000), 10, "Evaluations, evenly spaced, the last at the end"),
    Setting("precision", choice(("mixed", "float32")), "mixed", "mixed uses bf16 products on a GPU that has them"),
    *ADJUSTMENTS,
)
SEED = Setting("seed", integer(0, 2**32 - 1), 0, "Chooses the starting weights and the order of the examples")
ALWAYS_TEST = Setting("always_test", flag, False, "Test the run even if validation shows no sign of learning")
# Those of a user's task.
ANY_TASK = (
    Setting("eval_images", integer(1, 10**7), None, "Validation examples: by default all, or 10,000 fresh ones"),
    replace(ALWAYS_TEST, default=True, implied=True),
    SEED,
)
