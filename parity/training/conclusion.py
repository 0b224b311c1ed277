"""What is done with a run after its last step: its diagnostic summary, its test and its verdict."""

import math

from torch import Tensor

from parity.core import chance
from parity.core.result import Test
from parity.training.allocator import Trimmer
from parity.training.member import Member
from parity.training.probe import probe
from parity.training.stepper import Weights

# Larger weights are kept only if they beat chance, so that a large sweep doesn't fill the disk.
_SMALL_BYTES = 2**24


def conclude(member: Member, trimmer: Trimmer) -> Weights | None:
    """Completes a member's result but for its state. Returns the weights that were tested, or else the last ones."""
    result, network, source, kept = member.result, member.network, member.source, member.last
    assert network is not None
    trimmer.between_phases()
    if member.last:
        result.summary = probe(network, member.last, source)
    if member.best:
        trimmer.between_phases()
        point, kept = member.best
        score = network.score(kept, source, "test")
        means = {name: mean for name, mean in score.means.items() if name != "accuracy" or score.correct is None}
        means = {"loss": score.loss if math.isfinite(score.loss) else None} | means
        result.test = Test(point.images, score.correct, score.size, score.chance, means)
    # A run that was never worth a test hasn't beaten chance.
    has_verdict = result.test.correct is not None if result.test else "accuracy" in source.data.metrics
    if has_verdict and "test" in source.sizes:
        result.beats_chance = chance.beats_chance(result.test)
    member.best = member.last = member.network = None
    return kept


def is_worth_keeping(member: Member, weights: Weights) -> bool:
    size = sum(
        value.nbytes for value in weights.state_dict.values() if isinstance(value, Tensor) and not value.is_sparse
    )
    return bool(member.result.beats_chance) or (member.run.task_spec.keeps_weights and size <= _SMALL_BYTES)
