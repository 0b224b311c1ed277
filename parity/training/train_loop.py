"""The loop that takes a pack through its steps and its evaluations."""

import time
from collections.abc import Iterator

from parity.training.allocator import Trimmer
from parity.training.pack import Pack
from parity.training.scoring import most_examples

# The host waits for the device about this often, to look at the losses and report.
_SECONDS_BETWEEN_SYNCS = 0.5


def train_loop(pack: Pack, end: int, trimmer: Trimmer) -> Iterator[bool]:
    """Trains up to step `end`, or until a member diverges. Each burst of steps yields whether it was evaluated."""
    evaluations, count = set(pack.run.eval_steps), 1
    most = max(
        1,
        most_examples(pack.members[0].source, 2**15 if pack.engine.device.type == "cuda" else 2**13)
        // pack.run.batch_size,
    )
    for stop in sorted(step for step in {*evaluations, end} if step <= end):
        while pack.step < stop and not any(member.diverged for member in pack.members):
            started, taken = time.perf_counter(), min(count, stop - pack.step)
            pack.advance(taken)
            count = max(1, min(most, int(_SECONDS_BETWEEN_SYNCS * taken / (time.perf_counter() - started))))
            trimmer.after_steps()
            if evaluated := pack.step in evaluations:
                trimmer.between_phases()
                pack.evaluate()
                trimmer.between_phases()
            yield evaluated
