"""Puts the verdicts, tables and figures together."""

import logging
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from parity.analysis import pages
from parity.analysis.criteria import FEWEST_TEST_IMAGES, SOLVED, beats_chance, solves
from parity.analysis.phrases import plural
from parity.analysis.report import figures, pairing, series, solving, studies, tables
from parity.analysis.report.evidence import Evidence
from parity.analysis.report.groups import Group
from parity.analysis.report.table import Table
from parity.core import chance
from parity.integrations.mlflow.reports import log_report
from parity.store.ledger import Ledger
from parity.sweep.declaration import Sweep

log = logging.getLogger(__name__)
_NAMED_SWEEPS = 8
_FILE_KINDS = {".csv": ("CSV", "text/csv"), ".tex": ("LaTeX", "application/x-tex")}


class Verdict(NamedTuple):
    hypothesis: int
    group: Group
    verdict: str
    account: str

    def __str__(self) -> str:
        return f"Hypothesis {self.hypothesis}. {self.group}: {self.verdict}. {self.account}"


def write_report(
    ledger: Ledger,
    sweeps: Sequence[Sweep | str],
    out: Path,
    tracking_uri: str | None = None,
    *,
    tables_folder: Path | None = None,
    mlflow: bool = True,
) -> list[Verdict]:
    """Writes the page for these sweeps, or with none for the whole store, and then logs it to MLflow."""
    pages.check_page_name(out)
    evidence = Evidence(ledger, sweeps)
    tallies, comparisons = solving.tallies(evidence), pairing.comparisons(evidence)
    verdicts = [Verdict(1, tally.part.group, tally.verdict, tally.account) for tally in tallies if tally.verdict]
    verdicts += [Verdict(2, each.group, each.verdict, each.account) for each in comparisons]
    left_out = _left_out(evidence)
    # The verdicts are also read without the page, where a counterexample mustn't go unmentioned.
    if any(map(beats_chance, evidence.left_out)):
        log.warning("%s", left_out)
    findings = studies.findings(evidence)
    best_studies = studies.best_studies(evidence, findings)
    all_tables = [
        *(make(tallies) for make in (tables.hypothesis_1, tables.other_runs, tables.learners)),
        *(make(comparisons) for make in (tables.hypothesis_2, tables.pair_counts, tables.configurations)),
        *(make(evidence) for make in (tables.sweeps, tables.causes, tables.errors, tables.compute)),
        tables.follow_ups(findings),
        tables.importance({study.name: study.importance for study in best_studies}),
    ]
    results, names = evidence.results, [sweep.name for sweep in evidence.sweeps]
    title = ", ".join(names) if 0 < len(names) <= _NAMED_SWEEPS else plural(len(names), "sweep")
    pages.write_page(
        out,
        "report.html.jinja",
        title=title,
        facts=_facts(evidence),
        left_out=left_out,
        verdicts=verdicts,
        rules={
            "solved": SOLVED,
            "test_images": FEWEST_TEST_IMAGES,
            "level": chance.TEST_LEVEL,
            "band": series.BAND_LEVEL,
        },
        tables={table.name: table for table in all_tables},
        downloads={table.name: _downloads(table) for table in all_tables},
        examples=figures.example_images(),
        paired_scores=figures.paired_scores(comparisons),
        heat_maps=figures.heat_maps(results),
        by_size=figures.accuracy_by_size(results),
        curves=[src for part, records in results.items() if (src := figures.learning_curves(part, records))],
        histories=figures.histories(best_studies),
        causes=figures.causes_by_rate(results),
    )
    if tables_folder:
        for table in all_tables:
            table.write(tables_folder)
    if mlflow:
        notes = [str(note) for note in (left_out, *verdicts) if note]
        log_report(ledger.store, tracking_uri, out, ", ".join(names) if sweeps else "the whole store", notes)
    return verdicts


def _facts(evidence: Evidence) -> str:
    done = [record for record in evidence.records if record.result.done]
    if not done:
        return "No run has a result yet."
    devices = sorted({record.result.environment.get("device", "an unknown device") for record in done})
    latest = datetime.fromtimestamp(max(record.updated for record in done) / 1e6, UTC)
    count = f"{plural(len(done), 'run')} with a result, up to {latest:%Y-%m-%d %H:%M} UTC"
    return f"{count}. Trained on {'; '.join(devices)}."


def _left_out(evidence: Evidence) -> str | None:
    """So that a choice of sweeps can't hide a counterexample."""
    if not (runs := evidence.left_out):
        return None
    scores = f"beat chance: {sum(map(beats_chance, runs)):,}; solve their task: {sum(map(solves, runs)):,}"
    return f"The report leaves out {plural(len(runs), 'result')} of other sweeps or of earlier code ({scores})."


def _downloads(table: Table) -> list[tuple[str, str, str]]:
    """A label, a file name and an address that holds the file itself."""
    with tempfile.TemporaryDirectory() as folder:
        files = [(path, *_FILE_KINDS[path.suffix]) for path in table.write(Path(folder))]
        return [(label, path.name, pages.data_uri(path.read_bytes(), kind)) for path, label, kind in files]
