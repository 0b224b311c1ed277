"""Brings MLflow level with the ledger. It can be killed at any point, and started again."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from mlflow import MlflowClient
from mlflow.entities import Metric, RunTag, ViewType
from mlflow.entities import Run as MlflowRun
from mlflow.exceptions import MlflowException

from parity.integrations.mlflow import contents, database, view
from parity.integrations.mlflow.contents import PARENT, STATUS, Version, start_time
from parity.integrations.mlflow.experiment import Experiment, hour_of, mark_of
from parity.store.ledger import Ledger, Record
from parity.store.store import Store

# log_batch takes 1,000 items, and the first call also carries the params and tags.
_METRICS_PER_CALL = 800
# A sweep's name, and an hour in which some of its runs started.
Place = tuple[str, int]


@dataclass
class _Copy:
    """What MLflow holds of one run."""

    mlflow_id: str
    place: Place
    status: str
    version: Version = ()
    has_params: bool = False
    # Values by metric and step; None until they have been read back from MLflow.
    metrics: dict[tuple[str, int], float] | None = None
    keys: list[str] = field(default_factory=list)


class Copier:
    """Copies a store's records to the MLflow at `uri`, or with no URI to the store's own database."""

    def __init__(self, store: Store, uri: str | None) -> None:
        self.store, self._own_database = store, not uri
        self.client = MlflowClient(uri or database.database_for_writing(store))
        self.ledger = Ledger(store)
        self._experiments: dict[str, Experiment] = {}
        # By run id, for the places that have been read back.
        self._copies: dict[str, _Copy] = {}
        self._read: set[Place] = set()
        self._changed: set[Place] = set()
        # The sweeps whose view has been saved.
        self._viewed: set[str] = set()
        # Where each record belonged when it was last looked at. None until the first look.
        self._places: dict[str, Place] | None = None

    def experiment(self, sweep: str) -> Experiment:
        if sweep not in self._experiments:
            own = self._own_database
            self._experiments[sweep] = Experiment(self.client, sweep, self.store, own, shared=not own)
        return self._experiments[sweep]

    def marks(self) -> dict[Place, str]:
        """Returns the mark that each place has once MLflow is level with the ledger."""
        versions: dict[Place, dict[str, Version]] = defaultdict(dict)
        for record in self.ledger.records.values():
            if record.started:
                versions[_place(record)][record.run_id] = self._version(record)
        return {place: mark_of(held) for place, held in versions.items()}

    def catch_up(self) -> None:
        """Copies what MLflow lacks. A record that MLflow refuses is raised only after all the others are copied."""
        records = [record for record in self.ledger.refresh() if record.started]
        self._save_views(self.ledger.records.values() if self._places is None else records)
        if self._places is None:
            self._places = {run_id: _place(record) for run_id, record in self.ledger.records.items() if record.started}
            for place in self._doubtful():
                self._read_back(place)
            records = [self.ledger.records[run_id] for run_id, place in self._places.items() if place in self._read]
        refusal = None
        for record in sorted(records, key=lambda record: record.updated):
            # Another store's record of a run has another start, and the copy may lie under the earlier one.
            self._read_back(self._places.get(record.run_id, _place(record)))
            self._places[record.run_id] = _place(record)
            try:
                self._copy(record)
            except MlflowException as error:
                if error.error_code != "INVALID_PARAMETER_VALUE":
                    raise
                refusal = error
        self._mark()
        if refusal:
            raise refusal

    def _save_views(self, records: Iterable[Record]) -> None:
        """Gives each sweep its view once a run has a score. The latest run's objective counts."""
        waiting = [one for one in records if one.started and one.result.curve and one.sweeps[0] not in self._viewed]
        latest = {record.sweeps[0]: record for record in sorted(waiting, key=lambda record: record.updated)}
        for sweep, record in latest.items():
            members = [each for each in self.ledger.records.values() if each.sweeps[0] == sweep]
            self.experiment(sweep).save_view(view.state(members, record.result.goal))
            self._viewed.add(sweep)

    def _doubtful(self) -> set[Place]:
        """Returns the places where MLflow may differ from the ledger."""
        wanted = self.marks()
        trained = {sweep for sweep, _ in wanted}
        # After a merge of stores, a copy may lie in the experiment of a sweep that only shares its run.
        sharing = {sweep for record in self.ledger.records.values() for sweep in record.sweeps} - trained
        held: dict[Place, str] = {}
        deleted = set()
        for sweep in trained | {name for name in sharing if self._is_active(name)}:
            held |= {(sweep, hour): mark for hour, mark in self.experiment(sweep).marks.items()}
            for run in self.experiment(sweep).search(stage=ViewType.DELETED_ONLY):
                # Copies that the mirror itself replaced are of earlier versions. This one was deleted by hand.
                record = self.ledger.records.get(run.data.tags["run_id"])
                if record and _version_of(run) == self._version(record):
                    deleted.add(_place(record))
        return deleted | {place for place in wanted | held if held.get(place) != wanted.get(place, mark_of({}))}

    def _is_active(self, sweep: str) -> bool:
        found = self.client.get_experiment_by_name(sweep)
        return found is not None and found.lifecycle_stage == "active"

    def _read_back(self, place: Place) -> None:
        if place in self._read:
            return
        self._read.add(place)
        self._will_change(place)
        for run in self.experiment(place[0]).started_in(place[1]):
            if (run_id := run.data.tags["run_id"]) in self._copies:
                self._replace(run.info.run_id, self._copies[run_id].mlflow_id)
            else:
                self._copies[run_id] = _Copy(
                    run.info.run_id, place, run.info.status, _version_of(run), keys=list(run.data.metrics)
                )

    def _will_change(self, place: Place) -> None:
        self.experiment(place[0]).unmark(place[1])
        self._changed.add(place)

    def _mark(self) -> None:
        if not self._changed:
            return
        held: dict[Place, dict[str, Version]] = {place: {} for place in self._changed}
        for run_id, copy in self._copies.items():
            if copy.place in held:
                held[copy.place][run_id] = copy.version
        for (sweep, hour), versions in held.items():
            self.experiment(sweep).mark(hour, mark_of(versions))
        self._changed.clear()
        if self._own_database:
            database.settle(self.store)

    def _copy(self, record: Record) -> str:
        """Makes the record's copy complete, and returns its id in MLflow."""
        self._read_back(_place(record))
        copy, version = self._copies.get(record.run_id), self._version(record)
        if copy and copy.version == version:
            return copy.mlflow_id
        status, metrics, tags = STATUS[record.result.state], contents.metrics(record), contents.tags(record)
        if parent := self._parent(record):
            tags = {PARENT: self._copy(parent)} | tags
        if copy:
            self._will_change(copy.place)
        # Steps since the last checkpoint may have been trained again with other rounding, and MLflow can't drop points.
        if copy is None or not self._agrees(copy, metrics, record.result.done):
            # Giving the tags at once saves a transaction. The status, which is set last, then vouches for the rest.
            first, tags = ({}, tags) if status == "RUNNING" else (tags, {})
            copy = self._create(record, first)

        assert copy.metrics is not None
        new = [metric for metric in metrics if (metric.key, metric.step) not in copy.metrics]
        while len(new) > _METRICS_PER_CALL:
            self.client.log_batch(copy.mlflow_id, new[:_METRICS_PER_CALL])
            new = new[_METRICS_PER_CALL:]
        params = [] if copy.has_params else contents.params(record)
        # Tags are written last, so `parity.updated` vouches for all the rest.
        self.client.log_batch(copy.mlflow_id, new, params, [RunTag(*tag) for tag in tags.items()])
        if copy.status == "FAILED" and not record.result.error:
            self.client.set_tag(copy.mlflow_id, "error", "")
        if status == "RUNNING" != copy.status:
            self.client.update_run(copy.mlflow_id, status)
        elif status != copy.status:
            self.client.set_terminated(copy.mlflow_id, status, record.updated // 1000)
        copy.status, copy.version, copy.has_params = status, version, True
        copy.metrics |= {(metric.key, metric.step): metric.value for metric in metrics}
        if record.result.done:
            copy.keys = list({key for key, _ in copy.metrics})
            copy.metrics = None
        return copy.mlflow_id

    def _create(self, record: Record, tags: dict[str, str]) -> _Copy:
        """Starts a new copy, in the place of the record's present one if it has one."""
        self._will_change(place := _place(record))
        experiment = self.experiment(place[0])
        tags = {"run_id": record.run_id, "parity.store": experiment.store_id} | tags
        run = self.client.create_run(experiment.id, start_time(record), tags, record.name[:250])
        if old := self._copies.get(record.run_id):
            self._replace(old.mlflow_id, run.info.run_id)
        copy = self._copies[record.run_id] = _Copy(run.info.run_id, place, "RUNNING", metrics={})
        return copy

    def _replace(self, old: str, new: str) -> None:
        """Deletes one copy of a run, and hands its follow-ups to another."""
        for experiment in self._experiments.values():
            for child in experiment.search(f"tags.`{PARENT}` = '{old}'"):
                self.client.set_tag(child.info.run_id, PARENT, new)
        self.client.delete_run(old)

    def _agrees(self, copy: _Copy, metrics: list[Metric], complete: bool) -> bool:
        if copy.metrics is None:
            history = (metric for key in copy.keys for metric in self.client.get_metric_history(copy.mlflow_id, key))
            copy.metrics = {(metric.key, metric.step): metric.value for metric in history}
        wanted = {(metric.key, metric.step): metric.value for metric in metrics}
        # A run that went back to its checkpoint has fewer points than MLflow for a while.
        # Compared as text, in which NaN equals itself.
        held = copy.metrics.items()
        return all(repr(wanted.get(place, None if complete else value)) == repr(value) for place, value in held)

    def _parent(self, record: Record) -> Record | None:
        parent = self.ledger.records.get(record.link.parent_id) if record.link else None
        # In merged stores, two runs can each be the other's follow-up.
        return parent if parent and parent.started and not parent.link else None

    def _version(self, record: Record) -> Version:
        return contents.version(STATUS[record.result.state], contents.tags(record), self._parent(record) is not None)


def _place(record: Record) -> Place:
    return record.sweeps[0], hour_of(start_time(record))


def _version_of(run: MlflowRun) -> Version:
    return contents.version(run.info.status, run.data.tags, PARENT in run.data.tags)
