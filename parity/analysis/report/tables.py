"""The report's tables."""

import statistics
from collections import Counter, defaultdict
from typing import Any

from parity.analysis.criteria import beats_chance, solves
from parity.analysis.phrases import points
from parity.analysis.report.causes import Cause, cause_of, summary_of
from parity.analysis.report.coverage import Coverage
from parity.analysis.report.evidence import Evidence
from parity.analysis.report.groups import Group, Part
from parity.analysis.report.pairing import Comparison
from parity.analysis.report.solving import Tally
from parity.analysis.report.table import COUNT, PERCENT, REAL, RUN_ID, TEXT, Table
from parity.analysis.summary import Finding
from parity.store.ledger import Record

_STATES = dict.fromkeys(("finished", "diverged", "failed", "missing"), COUNT)
_SCORES = {"beat chance": COUNT, "solve": COUNT, "best test": PERCENT}
_EFFECT = {"score without": PERCENT, "score with": PERCENT, "difference": points, "95% from": points, "95% to": points}
_DIAGNOSTICS = {"dead_units": PERCENT, "opposed_patterns": PERCENT, "gradient_signal": REAL}
_FEW = 10


def _states(coverage: Coverage) -> list[int]:
    return [getattr(coverage, state) for state in _STATES]


def _tally(tally: Tally) -> list[Any]:
    scores = [None] * 3 if tally.part.group is Group.REGRESSION else [len(tally.learners), tally.solvers, tally.best]
    return [*scores, *_states(tally.coverage), tally.coverage.budget]


def _effect(comparison: Comparison) -> list[float | None]:
    return [*(comparison.scores or (None, None)), comparison.difference, *(comparison.interval or (None, None))]


def hypothesis_1(tallies: list[Tally]) -> Table:
    rows = [[tally.part.label, tally.verdict, *_tally(tally), tally.extent] for tally in tallies if tally.verdict]
    columns = {"runs": TEXT, "verdict": TEXT, **_SCORES, **_STATES, "budget": TEXT, "extent": TEXT}
    return Table("hypothesis_1", columns, rows)


def other_runs(tallies: list[Tally]) -> Table:
    rows = [[t.part.label, *_tally(t)] for t in tallies if not t.verdict and t.coverage.missing < t.coverage.total]
    return Table("other_runs", {"runs": TEXT, **_SCORES, **_STATES, "budget": TEXT}, rows)


def learners(tallies: list[Tally]) -> Table:
    """Every part's best run comes before any part's second best, so that a short list shows each part."""
    ranked = [(rank, tally, record) for tally in tallies for rank, record in enumerate(tally.learners)]
    rows = []
    for _, tally, record in sorted(ranked, key=lambda entry: entry[0]):
        if test := record.result.test:
            score = [record.result.test_accuracy, test.count, test.images, "yes" if solves(record) else "no"]
            rows.append([record.run_id, record.name, tally.part.label, _role(record), *score])
    columns = {"id": RUN_ID, "run": TEXT, "among": TEXT, "role": TEXT, "test": PERCENT, "test images": COUNT}
    return Table("beats_chance", columns | {"trained on": COUNT, "solves": TEXT}, rows, _FEW)


def _role(record: Record) -> str | None:
    return None if record.link is None else "trial" if record.link.repeats is None else "repeat"


def hypothesis_2(comparisons: list[Comparison]) -> Table:
    rows = [
        [str(c.group), c.verdict, *_effect(c), *_states(c.coverage), c.coverage.budget, c.extent] for c in comparisons
    ]
    return Table(
        "hypothesis_2", {"runs": TEXT, "verdict": TEXT, **_EFFECT, **_STATES, "budget": TEXT, "extent": TEXT}, rows
    )


def pair_counts(comparisons: list[Comparison]) -> Table:
    rows = []
    for comparison in comparisons:
        sizes = [len(comparison.pairs), len(set(comparison.architectures)), len(set(comparison.seeds))]
        for criterion, test in (("beats chance", beats_chance), ("solves", solves)) if comparison.pairs else ():
            found = Counter((test(pair.plain), test(pair.attended)) for pair in comparison.pairs)
            outcomes = [found[True, True], found[False, True], found[True, False], found[False, False]]
            rows.append([str(comparison.group), criterion, *outcomes, *sizes, len(comparison.unpaired)])
    counts = ("both", "only with", "only without", "neither", "pairs", "architectures", "seeds", "unpaired runs")
    return Table("pair_counts", {"runs": TEXT, "criterion": TEXT} | dict.fromkeys(counts, COUNT), rows)


def configurations(comparisons: list[Comparison]) -> Table:
    alike = [one for comparison in comparisons for one in comparison.by_configuration()]
    rows = []
    for one in sorted(alike, key=lambda one: -max(one.scores or ())):
        first = one.pairs[0].plain
        name = first.name.replace(f" seed={first.settings['seed']}", "")
        rows.append([name, first.settings.get("train_images"), len(one.pairs), *_effect(one)])
    return Table(
        "configurations", {"without pre-attention": TEXT, "images": COUNT, "pairs": COUNT, **_EFFECT}, rows, _FEW
    )


def sweeps(evidence: Evidence) -> Table:
    rows = []
    for sweep in evidence.sweeps:
        for which, records in (
            ("declared" if sweep.is_declared else "launched", sweep.planned),
            ("other", sweep.others),
        ):
            if records:
                coverage = Coverage.of(records)
                rows.append([sweep.name, which, coverage.total, *_states(coverage), coverage.budget])
    return Table("sweeps", {"sweep": TEXT, "which": TEXT, "runs": COUNT, **_STATES, "budget": TEXT}, rows)


def follow_ups(findings: dict[Finding, Part | None]) -> Table:
    rows = []
    for one, part in findings.items():
        score = [one.test_accuracy, *(one.interval or (None, None)), part and part.label]
        rows.append([one.study, one.winner_id, one.winner or "still searching", one.trials, one.seeds, *score])
    columns = {"study": TEXT, "id": RUN_ID, "winner": TEXT, "trials": COUNT, "new seeds": COUNT, "test": PERCENT}
    return Table("follow_ups", columns | {"95% from": PERCENT, "95% to": PERCENT, "started in": TEXT}, rows, _FEW)


def importance(by_study: dict[str, dict[str, float]]) -> Table:
    rows = [[study, *entry] for study, shares in by_study.items() for entry in shares.items()]
    return Table("importance", {"study": TEXT, "setting": TEXT, "importance": PERCENT}, rows, shown=0)


def causes(evidence: Evidence) -> Table:
    rows = []
    for part, records in evidence.results.items():
        stuck = defaultdict(list)
        for record in records:
            if not beats_chance(record):
                stuck[cause_of(record)].append(record)
        for cause in (cause for cause in Cause if cause in stuck):
            alike = stuck[cause]
            summaries = list(map(summary_of, alike))
            values = ([summary[name] for summary in summaries if name in summary] for name in _DIAGNOSTICS)
            medians = [statistics.median(found) if found else None for found in values]
            rows.append([part.label, str(cause), len(alike), *medians, alike[0].run_id])
    return Table("causes", {"among": TEXT, "symptom": TEXT, "runs": COUNT, **_DIAGNOSTICS, "example": RUN_ID}, rows)


def errors(evidence: Evidence) -> Table:
    failed = defaultdict(list)
    for record in evidence.records:
        if record.result.state == "failed":
            failed[str(record.result.error)[:300]].append(record.run_id)
    rows = [[error, len(ids), ids[0]] for error, ids in sorted(failed.items(), key=lambda entry: -len(entry[1]))]
    return Table("errors", {"error": TEXT, "runs": COUNT, "example": RUN_ID}, rows, _FEW)


def compute(evidence: Evidence) -> Table:
    """A run that sweeps share is counted once, under the one that trained it."""
    spent = defaultdict(list)
    for record in evidence.records:
        if where := record.result.environment:
            facts = (where.get(name, "") for name in ("device", "effective_precision", "code_version"))
            spent[record.sweeps[0], *facts].append(record)
    rows: list[list[Any]] = [
        [*key, len(records), sum(map(_images, records)), sum(record.result.seconds for record in records) / 3600]
        for key, records in sorted(spent.items())
    ]
    if len(rows) > 1:
        rows.insert(0, ["All together", None, None, None, *(sum(row[place] for row in rows) for place in (4, 5, 6))])
    columns = {"sweep": TEXT, "device": TEXT, "precision": TEXT, "code": TEXT, "runs": COUNT, "training images": COUNT}
    return Table("compute", columns | {"worker hours": "{:,.3f}".format}, rows)


def _images(record: Record) -> int:
    result = record.result
    return result.diverged_at or (result.curve[-1].images if result.curve else 0)
