"""The tables of the papers' sections."""

from collections import Counter
from typing import Any

from parity.analysis.criteria import beats_chance, solves
from parity.analysis.phrases import points
from parity.analysis.report.counts import STATE_COLUMNS
from parity.analysis.report.table import COUNT, FEW, PERCENT, RUN_ID, TEXT, Table
from parity.papers.report.groups import Group
from parity.papers.report.pairing import Comparison
from parity.papers.report.solving import Tally
from parity.store.ledger import Record

_SCORES = {"beat chance": COUNT, "solve": COUNT, "best test": PERCENT}
_EFFECT = {"score without": PERCENT, "score with": PERCENT, "difference": points, "95% from": points, "95% to": points}


def _tally(tally: Tally) -> list[Any]:
    scores = [None] * 3 if tally.part.group is Group.REGRESSION else [len(tally.learners), tally.solvers, tally.best]
    return [*scores, *tally.coverage.cells, tally.coverage.budget]


def _effect(comparison: Comparison) -> list[float | None]:
    return [*(comparison.scores or (None, None)), comparison.difference, *(comparison.interval or (None, None))]


def hypothesis_1(tallies: list[Tally]) -> Table:
    rows = [[tally.part.label, tally.verdict, *_tally(tally), tally.extent] for tally in tallies if tally.verdict]
    columns = {"runs": TEXT, "verdict": TEXT, **_SCORES, **STATE_COLUMNS, "budget": TEXT, "extent": TEXT}
    return Table("hypothesis_1", columns, rows)


def other_runs(tallies: list[Tally]) -> Table:
    rows = [[t.part.label, *_tally(t)] for t in tallies if not t.verdict and t.coverage.missing < t.coverage.total]
    return Table("other_runs", {"runs": TEXT, **_SCORES, **STATE_COLUMNS, "budget": TEXT}, rows)


def learners(tallies: list[Tally]) -> Table:
    """Lists every part's best run before any part's second best, so that a short list shows each part."""
    ranked = [(rank, tally, record) for tally in tallies for rank, record in enumerate(tally.learners)]
    rows = []
    for _, tally, record in sorted(ranked, key=lambda entry: entry[0]):
        if test := record.result.test:
            score = [record.result.test_accuracy, test.count, test.images, "yes" if solves(record) else "no"]
            rows.append([record.run_id, record.name, tally.part.label, _role(record), *score])
    columns = {"id": RUN_ID, "run": TEXT, "among": TEXT, "role": TEXT, "test": PERCENT, "test images": COUNT}
    return Table("beats_chance", columns | {"trained on": COUNT, "solves": TEXT}, rows, FEW)


def _role(record: Record) -> str | None:
    return None if record.link is None else "trial" if record.link.repeats is None else "repeat"


def hypothesis_2(comparisons: list[Comparison]) -> Table:
    rows = [[str(c.group), c.verdict, *_effect(c), *c.coverage.cells, c.coverage.budget, c.extent] for c in comparisons]
    return Table(
        "hypothesis_2",
        {"runs": TEXT, "verdict": TEXT, **_EFFECT, **STATE_COLUMNS, "budget": TEXT, "extent": TEXT},
        rows,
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
        "configurations", {"without pre-attention": TEXT, "images": COUNT, "pairs": COUNT, **_EFFECT}, rows, FEW
    )
