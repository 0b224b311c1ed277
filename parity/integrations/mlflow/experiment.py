"""One sweep's experiment in MLflow, and the marks on it that say what it holds.

Reading back tens of thousands of runs takes minutes. So runs are grouped by the hour in which they started, a tag on
the experiment holds a hash of each hour's copies, and only the hours whose hash isn't the ledger's are read.
"""

from collections.abc import Mapping

from mlflow import MlflowClient
from mlflow.entities import Run as MlflowRun
from mlflow.entities import ViewType

from parity.core.run import digest
from parity.integrations.mlflow import database, private
from parity.integrations.mlflow.contents import Version
from parity.store.store import Store

_HOUR = 3_600_000


def hour_of(start_time: int) -> int:
    """Returns the number of the hour in which a time in milliseconds lies."""
    return start_time // _HOUR


def mark_of(versions: Mapping[str, Version]) -> str:
    """Returns the mark of an hour that holds these versions, which are given by run id."""
    return digest(versions)


class Experiment:
    """Opens a sweep's experiment, and creates or restores it if need be."""

    def __init__(self, client: MlflowClient, sweep: str, store: Store, artifacts_in_store: bool, shared: bool) -> None:
        self.client, self.store_id = client, str(store.identity())
        # A store's own database holds only its runs, even if a copied `store.json` has since changed its id.
        self._mine = f"= '{self.store_id}'" if shared else "LIKE '%'"
        self._prefix = f"parity.holds.{self.store_id}." if shared else "parity.holds."
        found = client.get_experiment_by_name(sweep)
        if found is None:
            artifacts = database.artifacts(store) if artifacts_in_store else None
            found = client.get_experiment(client.create_experiment(sweep, artifacts, private.EXPERIMENT_TAGS))
        self.id, self.artifacts = found.experiment_id, found.artifact_location
        marks = {name.removeprefix(self._prefix): value for name, value in found.tags.items()}
        self.marks = {int(hour): value for hour, value in marks.items() if hour.isdecimal()}
        if found.lifecycle_stage != "active":
            # This also revives the copies that the mirror had replaced, so all of it must be gone over again.
            client.restore_experiment(self.id)
            for hour in self.marks:
                self.unmark(hour)
        self._view = found.tags.get(private.VIEW_TAG)

    def save_view(self, state: str) -> None:
        """Sets the view that links to this experiment open."""
        if state != self._view:
            self.client.set_experiment_tag(self.id, private.VIEW_TAG, state)
            self._view = state

    def mark(self, hour: int, mark: str) -> None:
        """Says which copies an hour holds."""
        if self.marks.get(hour) != mark:
            self.client.set_experiment_tag(self.id, f"{self._prefix}{hour}", mark)
            self.marks[hour] = mark

    def unmark(self, hour: int) -> None:
        """Comes before any change to an hour's copies, so that a mirror that is killed leaves no false mark."""
        self.mark(hour, "changing")

    def started_in(self, hour: int) -> list[MlflowRun]:
        """Returns the store's runs that started in an hour."""
        return self.search(f"attributes.start_time >= {hour * _HOUR}", f"attributes.start_time < {(hour + 1) * _HOUR}")

    def search(self, *conditions: str, stage: int = ViewType.ACTIVE_ONLY) -> list[MlflowRun]:
        """Returns all of the store's runs that meet the conditions."""
        query = " and ".join([f"tags.`parity.store` {self._mine}", *conditions])
        runs: list[MlflowRun] = []
        token = None
        while True:
            page = self.client.search_runs([self.id], query, stage, page_token=token)
            runs += page
            if not (token := page.token):
                return runs
