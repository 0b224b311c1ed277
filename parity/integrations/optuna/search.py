"""One study in Optuna's terms. The only module that speaks to Optuna.

The study is built afresh from ledger records for each wave, so it never holds a stale trial.
`optuna.db` is a copy for users to open.
"""

import logging
import math
from bisect import bisect_left
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from parity.core.code import NAMED_BY
from parity.core.registry import make_run
from parity.core.run import Run, digest, without
from parity.errors import UserError, describe
from parity.integrations.optuna import database
from parity.store.ledger import Record
from parity.store.store import DAMAGED, Store, sqlite_uri
from parity.sweep.expansion import varied
from parity.sweep.ranking import merit
from parity.training.tracing import GUESS, work_of

log = logging.getLogger(__name__)
_ASKS_PER_TRIAL = 20
# Optuna advises five trials among the best, which is a quarter of a study of the default size.
_BEST_SHARE = 0.25
_FEWEST_FOR_IMPORTANCE = 10
# Optuna raises RuntimeError for a file that another of its versions wrote, and asserts that its tables have rows.
_TROUBLE = (SQLAlchemyError, optuna.exceptions.StorageInternalError, RuntimeError, AssertionError, OSError)


@contextmanager
def _quiet() -> Iterator[None]:
    """Optuna announces each study and trial. The level is put back, since the caller may use Optuna too."""
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)


class Search:
    def __init__(self, name: str, origin: Record, parents: list[Record], trials: list[Record]) -> None:
        self.name, self.origin, self.seed = name, origin, int(digest(name, len(trials))[:8], 16)
        self.space = _space(parents)
        ordered = [origin, *(parent for parent in parents if parent is not origin), *trials]
        self.history = [self._trial(record) for record in ordered if self._in_space(record)]

    @_quiet()
    def suggest(self, count: int, taken: Container[str]) -> list[Run]:
        """Up to `count` new runs: fewer only if the neighbourhood is used up."""
        sampler = optuna.samplers.TPESampler(seed=self.seed, n_startup_trials=5)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(self.history)
        runs: dict[str, Run] = {}
        for _ in range(_ASKS_PER_TRIAL * count if self.space else 0):
            trial = study.ask(self.space)
            run = self._run(trial.params)
            if run is None or run.id in taken or run.id in runs:
                study.tell(trial, state=TrialState.PRUNED)
                continue
            runs[run.id] = run
            if len(runs) == count:
                break
        return list(runs.values())

    @_quiet()
    def save(self, store: Store, path: Path, mark: str) -> None:
        """Brings the study in `optuna.db` level with this history. Trouble with the file is only a warning."""
        try:
            try:
                self._write(path, mark)
            except _TROUBLE as error:
                # A lock or a full disk says nothing about the file.
                if isinstance(error, OSError) or (isinstance(error, OperationalError) and "no such" not in str(error)):
                    raise
                log.warning("%s/%s can't be read. It is kept in %s/, and rebuilt.", store, path.name, DAMAGED)
                store.set_aside(path.name)
                path.unlink(missing_ok=True)
                self._write(path, mark)
        except _TROUBLE as error:
            log.warning("%s/%s can't be written (%.200s); the next run tries again", store, path.name, describe(error))
            return
        if not store.path:
            store.write(path.name, path.read_bytes())

    def _write(self, path: Path, mark: str) -> None:
        if not path.exists():
            # Made aside and then renamed, because a kill among its first tables leaves a file that never opens.
            draft = path.with_suffix(".draft")
            draft.unlink(missing_ok=True)
            optuna.storages.RDBStorage(sqlite_uri(draft)).engine.dispose()
            draft.replace(path)
        storage = optuna.storages.RDBStorage(sqlite_uri(path))
        try:
            held = []
            with suppress(KeyError):
                held = list(map(_essence, optuna.load_study(study_name=self.name, storage=storage).trials))
            if held != list(map(_essence, self.history[: len(held)])):
                # A widened sweep brought new parents, or a failed trial has since finished.
                optuna.delete_study(study_name=self.name, storage=storage)
                held = []
            study = optuna.create_study(
                storage=storage, study_name=self.name, direction="maximize", load_if_exists=True
            )
            study.add_trials(self.history[len(held) :])
            study.set_user_attr(database.MARK, mark)
        finally:
            # Whatever SQLite's journal mode, the file is complete once it is closed.
            storage.remove_session()
            storage.engine.dispose()

    def _run(self, params: dict[str, Any]) -> Run | None:
        """None for values that the model refuses."""
        rounded = {name: float(f"{value:.4g}") if isinstance(value, float) else value for name, value in params.items()}
        try:
            run = varied(make_run(self.origin.settings), rounded)
        except UserError:
            return None
        # A user's model says so only when it is built, as with a width that its heads don't divide.
        return None if work_of(run) == GUESS != work_of(make_run(self.origin.settings)) else run

    def _space_of(self, record: Record) -> dict[str, Any]:
        return {name: span for name, span in self.space.items() if name in record.settings}

    def _in_space(self, record: Record) -> bool:
        return all(
            record.settings[name] in span.choices
            if isinstance(span, CategoricalDistribution)
            else span.low <= record.settings[name] <= span.high
            for name, span in self._space_of(record).items()
        )

    def _trial(self, record: Record) -> FrozenTrial:
        space = self._space_of(record)
        # A diverged run is a result, the worst there is. A failed one is no evidence either way.
        return optuna.trial.create_trial(
            state=TrialState.COMPLETE if record.result.done else TrialState.FAIL,
            value=merit(record) if record.result.done else None,
            params={name: record.settings[name] for name in space},
            distributions=space,
            user_attrs={"run_id": record.run_id, "role": "trial" if record.link else "parent"},
        )


@_quiet()
def importance(trials: list[Record]) -> dict[str, float]:
    """Each searched setting's share in setting the best trials apart, largest first. Empty if that can't be told.

    The space is read from the trials themselves, so this works for a model that isn't in the catalog. A setting
    that some of them lack is left out, or it would take the credit of the one that it depends on.
    """
    merits = sorted(map(merit, trials))
    if len(trials) < _FEWEST_FOR_IMPORTANCE or merits[0] == merits[-math.ceil(_BEST_SHARE * len(trials))]:
        return {}
    choices: dict[str, list[Any]] = {}
    for name in without(trials[0].settings, NAMED_BY):
        values = [trial.settings.get(name) for trial in trials]
        if len(set(values)) > 1 and None not in values:
            choices[name] = _thirds(values) if isinstance(values[0], float) else values
    space: dict[str, Any] = {name: CategoricalDistribution([*dict.fromkeys(held)]) for name, held in choices.items()}
    study = optuna.create_study(direction="maximize")
    for number, trial in enumerate(trials):
        params = {name: values[number] for name, values in choices.items()}
        study.add_trial(optuna.trial.create_trial(value=merit(trial), params=params, distributions=space))
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=_BEST_SHARE)
    return optuna.importance.get_param_importances(study, evaluator=evaluator)


def _thirds(values: list[Any]) -> list[int]:
    """Low, middling or high. On few trials, PED-ANOVA would rank a range above a choice even if neither mattered."""
    ordered = sorted(values)
    return [3 * bisect_left(ordered, value) // len(values) for value in values]


def _space(parents: list[Record]) -> dict[str, Any]:
    """Around every parent at once."""
    space: dict[str, BaseDistribution] = {}
    specs = make_run(parents[0].settings).specs
    # Another value of a task's setting would pose another problem.
    for name, setting in without(specs.settings, [setting.name for setting in specs.task.own]).items():
        if setting.nearby and all(name in parent.settings for parent in parents):
            values = sorted({value for parent in parents for value in setting.nearby(parent.settings[name])})
            if values and isinstance(values[0], float):
                space[name] = FloatDistribution(float(f"{values[0]:.4g}"), float(f"{values[-1]:.4g}"), log=True)
            elif len(values) > 1:
                space[name] = CategoricalDistribution(values)
    return space


def _essence(trial: FrozenTrial) -> tuple[object, ...]:
    return trial.user_attrs, trial.state, trial.value, trial.distributions
