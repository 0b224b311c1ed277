"""How many of some runs have a result, and on what budget."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from parity.analysis.report.contents import key_without
from parity.analysis.report.table import COUNT
from parity.core.code import NAMED_BY
from parity.store.ledger import Record

STATE_COLUMNS = dict.fromkeys(("finished", "diverged", "failed", "missing"), COUNT)


@dataclass(frozen=True)
class Counts:
    finished: int
    diverged: int
    failed: int
    # Never started, waiting, or still training.
    missing: int

    @property
    def done(self) -> int:
        return self.finished + self.diverged

    @property
    def total(self) -> int:
        return self.done + self.failed + self.missing

    @property
    def cells(self) -> list[int]:
        """The values for `STATE_COLUMNS`."""
        return [self.finished, self.diverged, self.failed, self.missing]


def count_states(records: Sequence[Record]) -> Counts:
    states = Counter(record.result.state for record in records)
    return Counts(states["finished"], states["diverged"], states["failed"], states["pending"] + states["running"])


def budget(records: Sequence[Record], unit: str) -> str:
    """Says how many examples and seeds these runs had, as in "1,000 examples a run, 1 to 5 seeds"."""
    if not records:
        return ""
    # The budget of a model that a solver fits is its training set.
    sizes = {record.settings.get("train_images") or record.settings.get("train_set") for record in records}
    numbers, seeds = [size for size in sizes if isinstance(size, int)], _seed_counts(records)
    examples = f"{_span(numbers)} {unit} a run, " if numbers else ""
    return f"{examples}{_span(seeds)} seed{'s' if max(seeds) > 1 else ''}"


def _seed_counts(records: Sequence[Record]) -> Collection[int]:
    """Counts the seeds of each configuration, so that one with many doesn't speak for those with few."""
    if len({record.settings["seed"] for record in records}) == 1:
        return [1]
    runs = {(key_without(record.settings, "seed", *NAMED_BY), record.settings["seed"]) for record in records}
    return Counter(configuration for configuration, _ in runs).values()


def _span(values: Collection[int]) -> str:
    return " to ".join(f"{value:,}" for value in sorted({min(values), max(values)}))
