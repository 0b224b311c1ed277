"""What a verdict rests on: how many of its runs have a result, and on what budget."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from parity.analysis.phrases import plural, sentences
from parity.analysis.report.groups import Group, combination, grid_size, key_without
from parity.store.ledger import Record
from parity.sweep.versions import versions


@dataclass(frozen=True)
class Coverage:
    finished: int
    diverged: int
    failed: int
    # Never started, waiting, or still training.
    missing: int
    budget: str
    # Users' models and optimizers of which more than one version has a result.
    edited: tuple[str, ...] = ()

    @staticmethod
    def of(records: Sequence[Record], used: Sequence[Record] | None = None) -> "Coverage":
        """The budget is that of the runs `used`: by default, all that have a result."""
        states = Counter(record.result.state for record in records)
        used = [record for record in records if record.result.done] if used is None else used
        edited = tuple(sorted(name for (_, name), codes in versions(used).items() if len(codes) > 1))
        missing = states["pending"] + states["running"]
        return Coverage(states["finished"], states["diverged"], states["failed"], missing, _budget(used), edited)

    @property
    def done(self) -> int:
        return self.finished + self.diverged

    @property
    def total(self) -> int:
        return self.done + self.failed + self.missing

    @property
    def account(self) -> str:
        troubles = {"diverged": self.diverged, "failed": self.failed}
        pooled = f"This pools versions of {', '.join(self.edited)}: give the script's path for its present code alone."
        return sentences(
            *(f"{plural(count, 'run')} {state}." for state, count in troubles.items() if count),
            self.budget and f"Budget: {self.budget}.",
            pooled if self.edited else "",
        )


def _budget(records: Sequence[Record]) -> str:
    if not records:
        return ""
    # An SVM's budget is its training set.
    sizes = {record.settings.get("train_images") or record.settings["train_set"] for record in records}
    unit = "images" if any("patch_size" in record.settings for record in records) else "points"
    seeds = _seed_counts(records)
    return f"{_span(sizes)} {unit} a run, {_span(seeds)} seed{'s' if max(seeds) > 1 else ''}"


def _seed_counts(records: Sequence[Record]) -> Collection[int]:
    """For each configuration, so that one with many seeds doesn't speak for those with few."""
    if len({record.settings["seed"] for record in records}) == 1:
        return [1]
    return Counter(key_without(record.settings, "seed") for record in records).values()


def _span(values: Collection[int]) -> str:
    return " to ".join(f"{value:,}" for value in sorted({min(values), max(values)}))


def extent(done: Sequence[Record], total: int, noun: str, group: Group, knows_whole: bool, twinless: int = 0) -> str:
    """Whether `done` is the whole group. For pairs, it holds one run of each."""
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
