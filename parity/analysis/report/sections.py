"""How a project adds sections of its own to the report."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from parity.analysis.phrases import plural
from parity.analysis.report.contents import Contents
from parity.analysis.report.table import Table
from parity.analysis.summary import Finding
from parity.core.registry import task_label
from parity.store.ledger import Ledger, Record
from parity.sweep.declaration import Sweep
from parity.sweep.ranking import merit


class Sections:
    """What a report says beyond its general sections. This class adds nothing, and is for others to extend."""

    # A subclass's template extends this one, and fills its empty blocks.
    template = "report.html.jinja"

    def __init__(self, contents: Contents) -> None:
        self.contents = contents

    def verdicts(self) -> Sequence[Any]:
        """Returns what the command prints, and MLflow keeps beside the page."""
        return []

    def tables(self) -> list[Table]:
        return []

    def context(self) -> dict[str, Any]:
        """Returns the further variables of the template."""
        return {}

    def left_out(self) -> str | None:
        """Returns a sentence on the results that the report doesn't cover, if there are any."""
        count = len(self.contents.left_out)
        return f"The report leaves out {plural(count, 'result')} of other sweeps or of earlier code." if count else None

    def group_of(self, record: Record) -> str:
        """Names the runs with which this one may be counted."""
        return task_label(record.settings)

    def groups(self) -> dict[str, list[Record]]:
        """Returns the runs that have a result, by group, in the order in which the groups are shown."""
        return self._grouped(self.contents.records)

    def has_own_curves(self, record: Record) -> bool:
        """Says whether these sections draw the learning curves of this run's task."""
        return False

    def unit(self, records: Sequence[Record]) -> str:
        """Returns the word for the examples of these runs."""
        return "examples"

    def study_order(self, finding: Finding) -> tuple[Any, ...]:
        """Returns the key by which follow-ups are listed: by group, and then by the winner's validation score."""
        parent, winner = (
            self.contents.ledger.records.get(each or "") for each in (finding.parent_id, finding.winner_id)
        )
        return self.group_of(parent) if parent else "", winner is None, -merit(winner) if winner else 0

    def _grouped(self, records: Iterable[Record]) -> dict[str, list[Record]]:
        groups = defaultdict(list)
        for record in records:
            if record.result.done:
                groups[self.group_of(record)].append(record)
        return dict(sorted(groups.items()))


def no_sections(ledger: Ledger, sweeps: Sequence[Sweep | str]) -> Sections:
    return Sections(Contents(ledger, sweeps))
