"""Follow-ups: what each study found, how it got there, and which settings mattered."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from parity.analysis import summary
from parity.analysis.report.evidence import Evidence
from parity.analysis.report.groups import ON_TASK, Part, part_of
from parity.store.ledger import Record

DRAWN = 4


@dataclass(frozen=True)
class Study:
    name: str
    # By number, and only those with a result. The run that the study started from is number 0.
    trials: dict[int, Record]
    importance: dict[str, float]


def findings(evidence: Evidence) -> dict[summary.Finding, Part | None]:
    """Each with its parent's part. Best first, but the paper's task before any control, where scores come cheap."""
    records, found = evidence.ledger.records, summary.findings(evidence.records, evidence.ledger)
    parts = {one: part_of(records[one.parent_id]) if one.parent_id in records else None for one in found}

    def rank(finding: summary.Finding) -> tuple[bool, float]:
        part = parts[finding]
        return part is None or part.group not in ON_TASK, -(finding.test_accuracy or 0)

    return {finding: parts[finding] for finding in sorted(found, key=rank)}


def best_studies(evidence: Evidence, found: Collection[summary.Finding]) -> list[Study]:
    if not found:
        return []
    # Optuna takes a second to import.
    from parity.integrations.optuna.search import importance

    records = evidence.ledger.records
    trials: dict[str, dict[int, Record]] = defaultdict(dict)
    for record in records.values():
        if record.link and record.link.trial is not None and record.result.done:
            trials[record.link.study][record.link.trial] = record
    studies = []
    for finding in [finding for finding in found if finding.study in trials][:DRAWN]:
        tried = dict(sorted(trials[finding.study].items()))
        origin = {0: records[finding.parent_id]} if finding.parent_id in records else {}
        studies.append(Study(finding.study, origin | tried, importance(list(tried.values()))))
    return studies
