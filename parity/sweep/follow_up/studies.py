"""Decides which follow-up runs come next, from the ledger alone, so that a kill loses no history."""

from collections import defaultdict
from dataclasses import dataclass, field

from parity.runs.catalog import MODELS, OPTIMIZERS, make_run
from parity.runs.run import Run, Settings, digest, without
from parity.store.ledger import Ledger, Link, Record
from parity.sweep.follow_up.ranking import REPEATS, best

# Trials suggested at a time. Each wave waits for the one before, so the search never depends on timing.
_WAVE = 5
Family = frozenset[tuple[str, object]]


def family(settings: Settings) -> Family:
    """Equal for runs of one architecture, task and budget, which share a study."""
    mixes = MODELS[settings["model"]].mixes if settings["model"] in MODELS else ()
    return frozenset(without(settings, (*mixes, "optimizer_code", "batch_size", "seed")).items())


@dataclass
class _Study:
    name: str
    # Ids. Parents come from every sweep in the store, so a study is the same whichever sweep goes on with it.
    parents: set[str] = field(default_factory=set)
    members: list[str] = field(default_factory=list)


class FollowUps:
    def __init__(self, ledger: Ledger, sweep: str, runs: list[Run], trials: int) -> None:
        self.ledger, self.sweep, self.trials = ledger, sweep, trials
        self._studies: dict[Family, _Study] = {}
        # The runs that each family still waits for: first those of the sweep, later its own trials.
        self._waiting: dict[Family, set[str]] = defaultdict(set)
        self._family_of: dict[str, Family] = {}
        self._active: dict[Family, None] = {}
        self._tried: set[str] = set()
        self._members: dict[str, list[str]] = defaultdict(list)
        # Looked at once: if the file is missing, every study has to write itself again.
        self._has_database = ledger.store.exists("optuna.db")
        if not trials:
            return
        for record in ledger.records.values():
            if record.link:
                self._members[record.link.study].append(record.run_id)
            elif record.result.beats_chance:
                self._study(family(record.settings)).parents.add(record.run_id)
        shared: dict[Family, Family] = {}
        for run in runs:
            record = ledger.records[run.id]
            if not record.result.done:
                key = family(run.settings)
                self._wait_for(shared.setdefault(key, key), run)
            elif record.result.beats_chance and not record.link:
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
        # Follow-ups don't start follow-ups.
        if record.result.beats_chance and not record.link:
            self._study(key).parents.add(run.id)
            self._active[key] = None
        return self._advance(key) if key in self._active and not self._waiting[key] else []

    def run_ids(self) -> list[str]:
        return [run_id for key in self._active for run_id in self._studies[key].members]

    def _study(self, key: Family) -> _Study:
        if key not in self._studies:
            name = f"{dict(key)['model']}-{digest(dict(key))[:12]}"
            self._studies[key] = _Study(name, members=self._members[name])
        return self._studies[key]

    def _wait_for(self, key: Family, run: Run) -> None:
        self._waiting[key].add(run.id)
        self._family_of[run.id] = key

    def _advance(self, key: Family) -> list[Run]:
        study, records = self._studies[key], self.ledger.records
        members = [records[run_id] for run_id in study.members]
        self.ledger.enrol(self.sweep, (make_run(member.settings) for member in members if _can_train(member)))
        unfinished = [m for m in members if not m.result.done and m.run_id not in self._tried and _can_train(m)]
        runs = [make_run(member.settings) for member in unfinished] or self._next_runs(study, members)
        for run in runs:
            self._wait_for(key, run)
        return runs

    def _next_runs(self, study: _Study, members: list[Record]) -> list[Run]:
        parents = [record for run_id in sorted(study.parents) if _can_train(record := self.ledger.records[run_id])]
        numbered = {m.link.trial: m for m in members if m.link and m.link.trial is not None}
        trials = [numbered[number] for number in sorted(numbered)]
        origin, winner = best(parents), best(parents + [t for t in trials if t.result.done and _can_train(t)])
        repeats = [run for run in _repeats(winner) if run.id not in self.ledger.records]
        if len(trials) >= self.trials and not repeats and self._has_database:
            return []
        # Optuna takes a second to import, which a finished sweep shouldn't wait for.
        from parity.sweep.follow_up.search import Search

        # The ledger is written before anything that is derived from it.
        self.ledger.save()
        search = Search(study.name, origin, parents, trials)
        search.save(self.ledger.store)
        runs = search.suggest(min(_WAVE, self.trials - len(trials)), taken=self.ledger.records)
        links = [Link(study.name, origin.run_id, trial=max(numbered, default=0) + 1 + n) for n in range(len(runs))]
        if not runs:
            runs, links = repeats, [Link(study.name, origin.run_id, repeats=winner.run_id)] * len(repeats)
        for run, link in zip(runs, links, strict=True):
            self.ledger.enrol(self.sweep, [run], link)
            study.members.append(run.id)
        return runs


def _repeats(winner: Record) -> list[Run]:
    """The winner on seeds that nothing has used, and tested whatever validation says."""
    first = 10**6 + int(winner.run_id[:7], 16)
    return [make_run({**winner.settings, "seed": first + n, "always_test": True}) for n in range(REPEATS)]


def _can_train(record: Record) -> bool:
    """False for a run whose optimizer came from another script, or has been edited since."""
    if "optimizer_code" not in record.settings:
        return True
    optimizer = OPTIMIZERS.get(record.settings["optimizer"])
    return bool(optimizer and optimizer.code and optimizer.code() == record.settings["optimizer_code"])
