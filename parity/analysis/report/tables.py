"""The report's tables of sweeps, follow-ups, failures and compute."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from parity.analysis.causes import Cause, cause_of, summary_of
from parity.analysis.report.contents import Contents
from parity.analysis.report.counts import STATE_COLUMNS, budget, count_states
from parity.analysis.report.sections import Sections
from parity.analysis.report.studies import Study
from parity.analysis.report.table import COUNT, FEW, PERCENT, REAL, RUN_ID, TEXT, Table, numbered, score_format
from parity.analysis.summary import Finding
from parity.core.chance import accuracy_needed
from parity.store.ledger import Record

# For each group, the runs of each cause.
Causes = dict[str, dict[Cause, list[Record]]]
_DIAGNOSTICS = {"dead_units": PERCENT, "opposed_patterns": PERCENT, "gradient_signal": REAL}


def sweeps(sections: Sections) -> Table:
    rows = []
    for sweep in sections.contents.sweeps:
        for which, records in (
            ("declared" if sweep.is_declared else "launched", sweep.planned),
            ("other", sweep.others),
        ):
            if records:
                done = [record for record in records if record.result.done]
                spent = budget(done, sections.unit(done))
                rows.append([sweep.name, which, len(records), *count_states(records).cells, spent])
    return Table("sweeps", {"sweep": TEXT, "which": TEXT, "runs": COUNT, **STATE_COLUMNS, "budget": TEXT}, rows)


def follow_ups(sections: Sections, findings: Sequence[Finding]) -> list[Table]:
    """Returns a table for each score by which studies are judged, with that of test accuracy first."""
    records, usual = sections.contents.ledger.records, "test_accuracy"
    # A study that is still searching has no score yet, and joins those of its group.
    groups = {one: sections.group_of(records[one.parent_id]) if one.parent_id in records else None for one in findings}
    names = {groups[one]: one.score_name for one in findings if one.score_name}
    rows: dict[str, list[list[Any]]] = {} if findings else {usual: []}
    for one, group in groups.items():
        row = [one.study, one.winner_id, one.winner or "still searching", one.trials, one.seeds, one.score]
        name = one.score_name or names.get(group, usual)
        rows.setdefault(name, []).append([*row, *(one.interval or (None, None)), group])
    columns = {"study": TEXT, "id": RUN_ID, "winner": TEXT, "trials": COUNT, "new seeds": COUNT}
    tables = []
    for place, name in enumerate(sorted(rows, key=lambda name: (name != usual, name))):
        scores = dict.fromkeys(("test" if name == usual else name, "95% from", "95% to"), score_format(name))
        tables.append(Table(numbered("follow_ups", place), columns | scores | {"started in": TEXT}, rows[name], FEW))
    return tables


def importance(studies: Sequence[Study]) -> Table:
    rows = [[study.name, *entry] for study in studies for entry in study.importance.items()]
    return Table("importance", {"study": TEXT, "setting": TEXT, "importance": PERCENT}, rows, shown=0)


def by_cause(sections: Sections) -> Causes:
    """Sorts the runs that didn't learn by their causes, for the groups that have any."""
    found = {}
    for group, records in sections.groups().items():
        stuck = defaultdict(list)
        for record in filter(_is_stuck, records):
            stuck[cause_of(record)].append(record)
        if stuck:
            found[group] = {cause: stuck[cause] for cause in Cause if cause in stuck}
    return found


def _is_stuck(record: Record) -> bool:
    result = record.result
    if result.beats_chance is not None:
        return not result.beats_chance and accuracy_needed(result.test) is None
    return result.state == "diverged" or result.learnt is False


def causes(found: Causes) -> Table:
    rows = []
    for group, stuck in found.items():
        for cause, alike in stuck.items():
            summaries = list(map(summary_of, alike))
            values = ([summary[name] for summary in summaries if name in summary] for name in _DIAGNOSTICS)
            medians = [statistics.median(each) if each else None for each in values]
            rows.append([group, str(cause), len(alike), *medians, alike[0].run_id])
    return Table("causes", {"among": TEXT, "symptom": TEXT, "runs": COUNT, **_DIAGNOSTICS, "example": RUN_ID}, rows)


def errors(contents: Contents) -> Table:
    failed = defaultdict(list)
    for record in contents.records:
        if record.result.state == "failed":
            failed[str(record.result.error)[:300]].append(record.run_id)
    rows = [[error, len(ids), ids[0]] for error, ids in sorted(failed.items(), key=lambda entry: -len(entry[1]))]
    return Table("errors", {"error": TEXT, "runs": COUNT, "example": RUN_ID}, rows, FEW)


def compute(sections: Sections) -> Table:
    """Counts a run that several sweeps share once, under the one that trained it."""
    spent = defaultdict(list)
    for record in sections.contents.records:
        if where := record.result.environment:
            facts = (where.get(name, "") for name in ("device", "effective_precision", "code_version"))
            spent[record.sweeps[0], *facts].append(record)
    rows: list[list[Any]] = [
        [*key, len(records), sum(map(_examples, records)), sum(record.result.seconds for record in records) / 3600]
        for key, records in sorted(spent.items())
    ]
    if len(rows) > 1:
        rows.insert(0, ["All together", None, None, None, *(sum(row[place] for row in rows) for place in (4, 5, 6))])
    columns = {"sweep": TEXT, "device": TEXT, "precision": TEXT, "code": TEXT, "runs": COUNT}
    columns[f"training {sections.unit(sections.contents.records)}"] = COUNT
    return Table("compute", columns | {"worker hours": "{:,.3f}".format}, rows)


def _examples(record: Record) -> int:
    result = record.result
    return result.diverged_at or (result.curve[-1].images if result.curve else 0)
