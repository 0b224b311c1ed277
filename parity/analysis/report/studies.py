"""Follow-ups: what each study found, how it got there, and which settings mattered."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from parity.analysis import summary
from parity.analysis.report.sections import Sections
from parity.store.ledger import Record

DRAWN = 4


@dataclass(frozen=True)
class Study:
    name: str
    group: str
    # By number, and only those with a result. The run that the study started from is number 0.
    trials: dict[int, Record]
    importance: dict[str, float]


def findings(sections: Sections) -> list[summary.Finding]:
    return sorted(summary.findings(sections.contents.records, sections.contents.ledger), key=sections.study_order)


def first_studies(sections: Sections, found: Sequence[summary.Finding]) -> list[Study]:
    """Returns the trials of the few studies that the report draws."""
    if not found:
        return []
    # Optuna takes a second to import.
    from parity.integrations.optuna.search import importance

    records = sections.contents.ledger.records
    trials: dict[str, dict[int, Record]] = defaultdict(dict)
    for record in records.values():
        if record.link and record.link.trial is not None and record.result.done:
            trials[record.link.study][record.link.trial] = record
    studies = []
    for finding in [finding for finding in found if finding.study in trials][:DRAWN]:
        tried = dict(sorted(trials[finding.study].items()))
        origin = {0: records[finding.parent_id]} if finding.parent_id in records else {}
        group = sections.group_of(tried[max(tried)])
        studies.append(Study(finding.study, group, origin | tried, importance(list(tried.values()))))
    return studies
