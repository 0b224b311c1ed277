"""Follow-ups: what each study found, how it got there, and which settings mattered."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from parity.results import summary
from parity.results.pages import COLOURS, drawing, inline, literal
from parity.results.report.evidence import Evidence
from parity.results.report.figures import accuracy_axis
from parity.results.report.groups import part_of
from parity.results.report.series import final_accuracy
from parity.store.ledger import Record

DRAWN = 4


@dataclass(frozen=True)
class Study:
    name: str
    # By number, and only those with a result. The run that the study started from is number 0.
    trials: dict[int, Record]
    importance: dict[str, float]


def findings(evidence: Evidence) -> list[summary.Finding]:
    """Best first, but the paper's task before any control, where high scores come cheap."""

    def rank(finding: summary.Finding) -> tuple[bool, float]:
        parent = evidence.ledger.records.get(finding.parent_id)
        return parent is None or parent.settings["patch_size"] != 3, -(finding.test_accuracy or 0)

    return sorted(summary.findings(evidence.records, evidence.ledger), key=rank)


def best_studies(evidence: Evidence, found: list[summary.Finding]) -> list[Study]:
    if not found:
        return []
    # Optuna takes a second to import.
    from parity.sweep.follow_up.search import importance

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


def histories(studies: list[Study]) -> str | None:
    if not studies:
        return None
    with drawing(2.4 * len(studies)) as figure:
        places = figure.subplots(len(studies), 2, squeeze=False, width_ratios=(3, 2))
        for (history, bars), study in zip(places, studies, strict=True):
            numbers = np.array(list(study.trials))
            scores = np.array([final_accuracy(record) for record in study.trials.values()], float)
            history.step(numbers, np.fmax.accumulate(scores), where="post", color=COLOURS[5])
            history.plot(numbers, scores, "o", markersize=4)
            history.plot(numbers[np.isnan(scores)], np.full(np.isnan(scores).sum(), 0.5), "x", color=COLOURS[1])
            label = part_of(study.trials[numbers[-1]]).label
            history.set(title=literal(f"{study.name}: {label}"), xlabel="trial", ylabel="final validation accuracy")
            history.xaxis.set_major_locator(MaxNLocator(integer=True))
            accuracy_axis(history, np.nanmax([*scores, 0.5]), None)
            if study.importance:
                bars.barh(list(map(literal, study.importance)), list(study.importance.values()))
                bars.set(xlim=(0, 1), xlabel="importance")
                bars.xaxis.set_major_formatter(PercentFormatter(1, 0))
                bars.invert_yaxis()
            else:
                bars.text(0.5, 0.5, "too few distinct results\nto rank the settings", ha="center", va="center")
                bars.set_axis_off()
        return inline(figure)
