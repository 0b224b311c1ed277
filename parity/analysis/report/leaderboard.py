"""Ranks each task's configurations by the mean of its objective on validation. Test scores are only shown."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from parity.analysis.criteria import beats_chance
from parity.analysis.report.contents import Key, key_without, source_hash
from parity.analysis.report.counts import count_states
from parity.analysis.report.table import COUNT, MOST_ROWS, PERCENT, RUN_ID, TEXT, Format, Table, score_format
from parity.core.code import NAMED_BY
from parity.core.registry import all_settings, implied_settings, task_label
from parity.core.result import Objective
from parity.core.settings import show
from parity.core.specs import Settings
from parity.store.ledger import Record
from parity.sweep.ranking import merit
from parity.sweep.versions import edited

_SHOWN = 12
# With more settings that vary, they share one column.
_MOST_COLUMNS = 6


@dataclass(slots=True)
class Configuration:
    """Runs that differ only in their seed."""

    # The stored settings of one of them. Where seeds choose the data, a hash of code lacks that of the data.
    settings: Settings
    runs: list[Record]
    # Each run's final objective, or None if it has none.
    scores: list[float | None]
    mean: float | None


class Leaderboard:
    """The configurations of one task, best first. Those with no score come last."""

    def __init__(self, label: str, goal: Objective, runs: list[Record]) -> None:
        self.label, self.goal, self.runs = label, goal, runs
        # The names of a user's tasks, models and optimizers of which several versions are ranked here.
        edits = edited(run for run in runs if not NAMED_BY.keys().isdisjoint(run.settings))
        self.edited = sorted(name for _, name in edits)
        self.configurations = [self._configuration(*found) for found in _by_configuration(runs)]
        self.ranked = self._rank(self.configurations)
        # A hash tells a reader nothing unless one name has several.
        hidden = {"seed", *(name for name, role in NAMED_BY.items() if all(role != kind for kind, _ in edits))}
        columns = _setting_values([each.settings for each in self.configurations], hidden)
        values = {name: set(column) - {None} for name, column in columns.items()}
        # The settings that tell the rows apart, each with its value in every one of `configurations`.
        self.varying = {name: column for name, column in columns.items() if len(values[name]) > 1}
        # A setting that has one value or none usually goes with a model, and is listed only if rows look alike without.
        if max(1, len(set(zip(*self.varying.values(), strict=True)))) < len(self.configurations):
            self.varying = {name: column for name, column in columns.items() if len(set(column)) > 1}
        self.shared = _typed(
            {name: found.pop() for name, found in values.items() if found and name not in self.varying}
        )

    def _configuration(self, settings: Settings, runs: list[Record]) -> Configuration:
        scores = [final_score(run, self.goal.name) for run in runs]
        return Configuration(settings, runs, scores, _mean([score for score in scores if score is not None]))

    def _rank(self, configurations: list[Configuration]) -> list[Configuration]:
        sign = -1 if self.goal.maximise else 1
        by_mean = defaultdict(list)
        for each in configurations:
            # Means that differ only by the rounding of their sums are a tie.
            by_mean[math.inf if (mean := each.mean) is None else sign * float(f"{mean:.12g}")].append(each)
        ranked: list[Configuration] = []
        for _, tied in sorted(by_mean.items()):
            ranked += sorted(tied, key=_tie_break) if len(ranked) < MOST_ROWS else tied
        return ranked

    def describe(self, configuration: Configuration) -> str:
        """Returns the settings that tell a configuration from the others, as they would be typed."""
        settings = all_settings(configuration.settings)
        return _typed({name: settings[name] for name in self.varying if name in settings})

    def table(self, name: str) -> Table:
        listed, objective = self.ranked[:MOST_ROWS], self.goal.name
        tests = [
            [run.result.test.scores for run in each.runs if run.result.final and run.result.test] for each in listed
        ]
        tested = dict.fromkeys(score for found in tests for scores in found for score in scores)
        twin = objective.replace("val_", "test_", 1)
        others = [score for score in tested if score != twin]
        has_verdicts = any(run.result.beats_chance is not None for run in self.runs)
        counts = [count_states(each.runs) for each in listed]
        on_test = {
            score: [[value for scores in found if (value := scores.get(score)) is not None] for found in tests]
            for score in tested
        }

        columns: dict[str, tuple[Format, Sequence[Any]]] = {}
        on_validation = [[score for score in each.scores if score is not None] for each in listed]
        for score, samples in {objective: on_validation, **({twin: on_test[twin]} if twin in tested else {})}.items():
            columns[score] = score_format(score), list(map(_mean, samples))
            # Only an accuracy itself is rounded down.
            spread = "{:.2%}".format if score_format(score) is PERCENT else score_format(score)
            columns[f"{score.partition('_')[0]} sd"] = spread, list(map(_deviation, samples))
        columns |= {score: (score_format(score), list(map(_mean, on_test[score]))) for score in others}
        columns["seeds"] = COUNT, list(map(len, on_validation))
        if tested and list(map(len, tests)) != columns["seeds"][1]:
            columns["tested"] = COUNT, list(map(len, tests))
        if has_verdicts:
            found = zip(listed, counts, strict=True)
            columns["beat chance"] = COUNT, [sum(map(beats_chance, c.runs)) if n.done else None for c, n in found]
        for state in ("diverged", "failed", "missing"):
            if any(numbers := [getattr(each, state) for each in counts]):
                columns[state] = COUNT, numbers
        columns["best run"] = RUN_ID, [None if c.mean is None else max(c.runs, key=_standing).run_id for c in listed]
        columns = self._setting_columns(listed, columns) | columns

        rows = list(zip(*(values for _, values in columns.values()), strict=True))
        formats = {header: form for header, (form, _) in columns.items()}
        return Table(name, formats, rows, _SHOWN, missing="–", unlisted=len(self.ranked) - len(listed))

    def _setting_columns(
        self, listed: list[Configuration], taken: Iterable[str]
    ) -> dict[str, tuple[Format, Sequence[Any]]]:
        if len(self.varying) > _MOST_COLUMNS:
            return {"settings": (TEXT, list(map(self.describe, listed)))}
        settings = [all_settings(each.settings) for each in listed]
        return {f"setting {n}" if n in taken else n: (show, [each.get(n) for each in settings]) for n in self.varying}


def leaderboards(runs: Iterable[Record]) -> list[Leaderboard]:
    """Returns one for each task that has a result. Follow-ups are left out, since their scores chose them."""
    by_task = defaultdict(list)
    for run in runs:
        if not run.link:
            by_task[task_label(run.settings)].append(run)
    boards = []
    for label, records in sorted(by_task.items()):
        # An edit may have changed a task's objective. A run with no result doesn't know its own, and joins the latest.
        by_goal = defaultdict(list)
        for record in records:
            if record.result.done:
                by_goal[record.result.goal].append(record)
        if by_goal:
            latest = max(by_goal, key=lambda goal: max(record.updated for record in by_goal[goal]))
            by_goal[latest] += [record for record in records if not record.result.done]
        boards += [Leaderboard(label, goal, alike) for goal, alike in by_goal.items()]
    return boards


def final_score(record: Record, name: str) -> float | None:
    """Returns a score of the last evaluation, or None unless the run finished with a finite one."""
    final = record.result.final
    return final.scores.get(name) if final else None


def _by_configuration(runs: list[Record]) -> Iterable[tuple[Settings, list[Record]]]:
    """Groups runs that differ only in their seed, and in the hash of any data that the seed chooses."""

    def grouped(records: list[Record], whole_hashes: bool) -> Iterable[tuple[Settings, list[Record]]]:
        groups: dict[Key, tuple[Settings, list[Record]]] = {}
        for record in records:
            settings = record.settings.copy()
            for name in () if whole_hashes else NAMED_BY.keys() & settings.keys():
                settings[name] = source_hash(settings[name])
            groups.setdefault(key_without(settings, "seed"), (settings, []))[1].append(record)
        return groups.values()

    # The largest sweeps have one seed, and no rows to merge.
    if len({record.settings["seed"] for record in runs}) == 1:
        yield from ((record.settings, [record]) for record in runs)
        return
    for settings, alike in grouped(runs, whole_hashes=False):
        # Only an edit of the data gives one seed two runs.
        if len(alike) > 1 and len({record.settings["seed"] for record in alike}) < len(alike):
            yield from grouped(alike, whole_hashes=True)
        else:
            yield settings, alike


def _setting_values(stored: list[Settings], hidden: set[str]) -> dict[str, list[Any]]:
    """Returns each setting's value in every one of `stored`, with implied ones filled in and None where it has none."""
    implied = list(map(implied_settings, stored))
    # There are only a few distinct answers, which the runs share.
    fillers = dict.fromkeys(itertools.chain.from_iterable({id(each): each for each in implied}.values()))
    names = dict.fromkeys(itertools.chain.from_iterable(stored))
    columns = {}
    for name in (name for name in names | fillers if name not in hidden):
        defaults = map(dict.get, implied, itertools.repeat(name)) if name in fillers else itertools.repeat(None)
        columns[name] = list(map(dict.get, stored, itertools.repeat(name), defaults) if name in names else defaults)
    return columns


def _typed(settings: Settings) -> str:
    return " ".join(f"{name}={show(value)}" for name, value in settings.items())


def _tie_break(configuration: Configuration) -> tuple[float, str]:
    finished = [merit(run) for run in configuration.runs if run.result.final]
    return -(_mean(finished) or 0), min(run.run_id for run in configuration.runs)


def _standing(record: Record) -> tuple[bool, float, str]:
    return record.result.final is not None, merit(record), record.run_id


def _mean(values: list[float]) -> float | None:
    return sum(values) / len(values) if values else None


def _deviation(values: list[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None
