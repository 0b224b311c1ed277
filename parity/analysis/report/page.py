"""Puts the report's tables and figures together, with any sections that the caller adds."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from parity.analysis import pages
from parity.analysis.phrases import plural
from parity.analysis.report import figures, studies, tables
from parity.analysis.report.contents import Contents
from parity.analysis.report.effects import effects_table
from parity.analysis.report.leaderboard import Leaderboard, leaderboards
from parity.analysis.report.sections import Sections, no_sections
from parity.analysis.report.table import Table, numbered
from parity.integrations.mlflow.reports import log_report
from parity.store.ledger import Ledger
from parity.sweep.declaration import Sweep

_NAMED_SWEEPS = 8


class TaskSection(NamedTuple):
    board: Leaderboard
    ranking: Table
    effects: Table
    curves: str | None


def write_report(
    ledger: Ledger,
    sweeps: Sequence[Sweep | str],
    out: Path,
    tracking_uri: str | None = None,
    *,
    tables_folder: Path | None = None,
    mlflow: bool = True,
    sections: Callable[[Ledger, Sequence[Sweep | str]], Sections] = no_sections,
) -> Sequence[Any]:
    """Writes the page for these sweeps, or with none for the whole store, and then logs it to MLflow.

    `sections` makes the sections that the caller adds, and their verdicts are returned. With `tables_folder`, every
    table is also written there as CSV and as LaTeX.
    """
    pages.check_page_name(out)
    added = sections(ledger, sweeps)
    contents, verdicts, left_out = added.contents, added.verdicts(), added.left_out()
    tasks = [_task_section(place, board, added) for place, board in enumerate(leaderboards(contents.runs.values()))]
    findings = studies.findings(added)
    drawn, follow_ups = studies.first_studies(added, findings), tables.follow_ups(added, findings)
    causes = tables.by_cause(added)
    all_tables = [
        *added.tables(),
        *(table for task in tasks for table in (task.ranking, task.effects)),
        *follow_ups,
        tables.importance(drawn),
        tables.sweeps(added),
        tables.causes(causes),
        tables.errors(contents),
        tables.compute(added),
    ]
    names = [sweep.name for sweep in contents.sweeps]
    pages.write_page(
        out,
        added.template,
        title=", ".join(names) if 0 < len(names) <= _NAMED_SWEEPS else plural(len(names), "sweep"),
        facts=_facts(contents),
        left_out=left_out,
        verdicts=verdicts,
        tables={table.name: table for table in all_tables},
        tasks=tasks,
        follow_ups=follow_ups,
        histories=figures.histories(drawn),
        causes=figures.causes_by_rate(causes),
        **added.context(),
    )
    if tables_folder:
        for table in all_tables:
            table.write(tables_folder)
    if mlflow:
        notes = [str(note) for note in (left_out, *verdicts) if note]
        log_report(ledger.store, tracking_uri, out, ", ".join(names) if sweeps else "the whole store", notes)
    return verdicts


def _task_section(place: int, board: Leaderboard, added: Sections) -> TaskSection:
    curves = None if added.has_own_curves(board.runs[0]) else figures.learning_curves(board)
    ranking = board.table(numbered("leaderboard", place))
    return TaskSection(board, ranking, effects_table(numbered("effects", place), board), curves)


def _facts(contents: Contents) -> str:
    done = [record for record in contents.records if record.result.done]
    if not done:
        return "No run has a result yet."
    devices = sorted({record.result.environment.get("device", "an unknown device") for record in done})
    latest = datetime.fromtimestamp(max(record.updated for record in done) / 1e6, UTC)
    count = f"{plural(len(done), 'run')} with a result, up to {latest:%Y-%m-%d %H:%M} UTC"
    return f"{count}. Trained on {'; '.join(devices)}."
