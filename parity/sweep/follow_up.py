"""Decides which follow-up runs come next, from the ledger alone, so that a kill loses no history."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from pathlib import Path

from parity.core.registry import known_specs, make_run
from parity.core.run import Run, digest, without
from parity.core.specs import Settings
from parity.integrations.optuna import database
from parity.store.ledger import Ledger, Link, Record
from parity.sweep.expansion import varied
from parity.sweep.ranking import REPEATS, best, has_learnt, merit
from parity.sweep.versions import is_current

# Trials suggested at a time. Each wave waits for the one before, so the search never depends on timing.
_WAVE = 5
_USUAL_TRIALS = 20
Family = frozenset[tuple[str, object]]


def family(settings: Settings) -> Family:
    """Equal for runs of one architecture, task, budget and version of the user's code, which share a study."""
    mixes = known_specs(settings).mixes
    # The built-in optimizers share a study. A user's has its own, so that an edit to it starts a new one.
    own = {"optimizer": settings["optimizer"]} if "optimizer_code" in settings else {}
    return frozenset((without(settings, (*mixes, "batch_size", "seed")) | own).items())


@dataclass
class _Study:
    name: str
    # Ids. Parents come from every sweep in the store, so a study is the same whichever sweep goes on with it.
    parents: set[str] = field(default_factory=set)
    members: list[str] = field(default_factory=list)


class FollowUps:
    def __init__(self, ledger: Ledger, sweep: str, runs: list[Run], trials: int | None) -> None:
        """With `trials` left at None, only runs that have a verdict on chance are followed up."""
        self.ledger, self.sweep, self.trials = ledger, sweep, _USUAL_TRIALS if trials is None else trials
        self._was_asked_for = trials is not None
        self._studies: dict[Family, _Study] = {}
        # The runs that each family still waits for: first those of the sweep, later its own trials.
        self._waiting: dict[Family, set[str]] = defaultdict(set)
        self._family_of: dict[str, Family] = {}
        self._active: dict[Family, None] = {}
        self._tried: set[str] = set()
        self._members: dict[str, list[str]] = defaultdict(list)
        if not self.trials:
            return
        for record in ledger.records.values():
            if record.link:
                self._members[record.link.study].append(record.run_id)
            elif self._is_parent(record):
                self._study(family(record.settings)).parents.add(record.run_id)
        shared: dict[Family, Family] = {}
        for run in runs:
            record = ledger.records[run.id]
            if not record.result.done:
                key = family(run.settings)
                self._wait_for(shared.setdefault(key, key), run)
            elif self._is_parent(record):
                self._active[family(run.settings)] = None

    def start(self) -> list[Run]:
        """The follow-up runs that are due before anything is trained."""
        return [run for key in self._active if not self._waiting[key] for run in self._advance(key)]

    def after(self, run: Run) -> list[Run]:
        """The follow-up runs that are due now that `run` is finished, diverged or failed."""
        if (key := self._family_of.pop(run.id, None)) is None:
            return []
        record = self.ledger.records[run.id]
        self._waiting[key].remove(run.id)
        self._tried.add(run.id)
        if self._is_parent(record):
            self._study(key).parents.add(run.id)
            self._active[key] = None
        return self._advance(key) if key in self._active and not self._waiting[key] else []

    def run_ids(self) -> list[str]:
        """The runs of the studies that this sweep takes part in."""
        return [member.run_id for key in self._active for member in self._current(self._studies[key])]

    def _is_parent(self, record: Record) -> bool:
        # Follow-ups don't start follow-ups.
        wanted = not record.link and (self._was_asked_for or record.result.beats_chance is not None)
        return wanted and has_learnt(record)

    def _study(self, key: Family) -> _Study:
        if key not in self._studies:
            name = f"{dict(key)['model']}-{digest(dict(key))[:12]}"
            self._studies[key] = _Study(name, members=self._members[name])
        return self._studies[key]

    def _wait_for(self, key: Family, run: Run) -> None:
        self._waiting[key].add(run.id)
        self._family_of[run.id] = key

    def _current(self, study: _Study) -> list[Record]:
        """The study's runs, without those that stem from other code than the loaded script's."""
        records = self.ledger.records
        members = (records[run_id] for run_id in study.members)
        return [member for member in members if is_current(member, records)]

    def _advance(self, key: Family) -> list[Run]:
        study = self._studies[key]
        members = self._current(study)
        self.ledger.enrol(self.sweep, (make_run(member.settings) for member in members))
        unfinished = [member for member in members if not member.result.done and member.run_id not in self._tried]
        runs = [make_run(member.settings) for member in unfinished] or self._next_runs(study, members)
        for run in runs:
            self._wait_for(key, run)
        return runs

    def _next_runs(self, study: _Study, members: list[Record]) -> list[Run]:
        records = self.ledger.records
        parents = [records[run_id] for run_id in sorted(study.parents)]
        # Two stores that were merged may each have a trial of one number.
        trials = sorted(filter(_number, members), key=lambda trial: (_number(trial), trial.run_id))
        self._save(study, parents, trials)
        origin, runs = best(parents), self._next_trials(study, parents, trials, self._lost_winners(parents, members))
        links = [Link(study.name, origin.run_id, trial=number) for number in runs]
        due = list(runs.values())
        if not due:
            winner = best(parents + [trial for trial in trials if trial.result.done])
            due = [run for run in _repeats(winner) if run.id not in records]
            links = [Link(study.name, origin.run_id, repeats=winner.run_id)] * len(due)
        for run, link in zip(due, links, strict=True):
            self.ledger.enrol(self.sweep, [run], link)
            study.members.append(run.id)
        return due

    def _next_trials(
        self, study: _Study, parents: list[Record], trials: list[Record], lost: list[Run]
    ) -> dict[int, Run]:
        """By number, the trials that are missing from the first wave that lacks any.

        A wave is suggested from the waves before it alone, so a trial whose record was lost is suggested again.
        """
        numbers = set(map(_number, trials))
        free = (number for number in count(1) if number not in numbers)
        if lost:
            return dict(zip(free, lost, strict=False))
        first, last = next(free), max([self.trials, *numbers])
        if first > last:
            return {}
        from parity.integrations.optuna.search import Search

        before = (first - 1) // _WAVE * _WAVE
        missing = [number for number in range(first, min(before + _WAVE, last) + 1) if number not in numbers]
        wave = {trial.run_id for trial in trials if before < _number(trial) <= before + _WAVE}
        search = Search(study.name, best(parents), parents, [trial for trial in trials if _number(trial) <= before])
        runs = search.suggest(missing[-1] - before, taken=self.ledger.records.keys() - wave)
        return dict(zip(missing, (run for run in runs if run.id not in wave), strict=False))

    def _lost_winners(self, parents: list[Record], members: list[Record]) -> list[Run]:
        """Trials that won and whose records were lost to damage. Their repeats hold all but two of their settings."""
        lost = {}
        for member in members:
            link = member.link
            if link and link.repeats and link.repeats != link.parent_id and link.repeats not in self.ledger.records:
                for parent in parents:
                    own = {"seed": parent.settings["seed"], "always_test": parent.settings.get("always_test", True)}
                    run = varied(make_run(member.settings), own)
                    if run.id == link.repeats:
                        lost[run.id] = run
        return list(lost.values())

    def _save(self, study: _Study, parents: list[Record], trials: list[Record]) -> None:
        """Writes the study to `optuna.db`, unless the file already has it as it is in the ledger."""
        mark = digest([(record.run_id, record.result.state, merit(record)) for record in parents + trials])
        if self._marks.get(study.name) == mark:
            return
        # Optuna takes a second to import, which a finished sweep shouldn't wait for.
        from parity.integrations.optuna.search import Search

        # The ledger is written before anything that is derived from it.
        self.ledger.save()
        Search(study.name, best(parents), parents, trials).save(self.ledger.store, self._database, mark)
        self._marks[study.name] = mark

    @cached_property
    def _database(self) -> Path:
        return database.fetch(self.ledger.store)

    @cached_property
    def _marks(self) -> dict[str, str]:
        return database.marks(self._database)


def _number(record: Record) -> int:
    """A trial's number, which starts at 1, or 0 for any other run."""
    return (record.link and record.link.trial) or 0


def _repeats(winner: Record) -> list[Run]:
    """The winner on seeds that nothing has used, and tested whatever validation says."""
    first = 10**6 + int(winner.run_id[:7], 16)
    return [varied(make_run(winner.settings), {"seed": first + n, "always_test": True}) for n in range(REPEATS)]
