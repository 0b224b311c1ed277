"""What a verdict rests on: how many of its runs have a result, and on what budget."""

from collections.abc import Sequence
from dataclasses import dataclass

from parity.analysis.phrases import plural, sentences
from parity.analysis.report.counts import Counts, budget, count_states
from parity.core.code import NAMED_BY
from parity.core.registry import task_name
from parity.papers.report.groups import Group, combination, grid_size
from parity.store.ledger import Record
from parity.sweep.versions import edited


@dataclass(frozen=True)
class Coverage(Counts):
    budget: str
    # Users' models and optimizers of which more than one version has a result.
    edited: tuple[str, ...] = ()

    @staticmethod
    def of(records: Sequence[Record], used: Sequence[Record] | None = None) -> "Coverage":
        """Counts the records. The budget is that of the runs `used`, which by default are all that have a result."""
        used = [record for record in records if record.result.done] if used is None else used
        edits = edited(record for record in used if not NAMED_BY.keys().isdisjoint(record.settings))
        finished, diverged, failed, missing = count_states(records).cells
        names = tuple(sorted(name for _, name in edits))
        return Coverage(finished, diverged, failed, missing, budget(used, unit(used)), names)

    @property
    def account(self) -> str:
        troubles = {"diverged": self.diverged, "failed": self.failed}
        pooled = f"This pools versions of {', '.join(self.edited)}: give the script's path for its present code alone."
        return sentences(
            *(f"{plural(count, 'run')} {state}." for state, count in troubles.items() if count),
            self.budget and f"Budget: {self.budget}.",
            pooled if self.edited else "",
        )


def unit(records: Sequence[Record]) -> str:
    """Returns the papers' word for the examples of these runs."""
    return "images" if any(task_name(record.settings) == "parity" for record in records) else "points"


def extent(done: Sequence[Record], total: int, noun: str, group: Group, knows_whole: bool, twinless: int = 0) -> str:
    """Says whether `done` is the whole group. For pairs, it holds one run of each."""
    share, gaps = f"a result for {len(done):,} of {plural(total, noun)}", ""
    if not done:
        return f"Empty: {share}"
    if group in (Group.SHORTENED, Group.EXTENDED):
        covered = len({combination(record.settings) for record in done})
        gaps += f", in {covered:,} of the grid's {grid_size():,} combinations" if covered < grid_size() else ""
    if twinless:
        gaps += f", beside {plural(twinless, 'run')} with no twin"
    if gaps or len(done) < total:
        return f"Partial: {share}{gaps}"
    return f"{'Complete' if knows_whole else 'All that was launched'}: {share}"
