"""What the commands print. Users' text is never read as markup."""

import shlex
import shutil
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box, filesize
from rich.console import Console
from rich.table import Column, Table

from parity.results import summary
from parity.runs.files import weights_name
from parity.runs.settings import show
from parity.store.ledger import Ledger, Record
from parity.store.store import Store, without_secrets

if TYPE_CHECKING:
    from parity.sweep.forecast import Forecast

# A log file has no width, so nothing is folded there.
console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
_UNITS = (("years", 365.25 * 86400), ("days", 86400), ("hours", 3600), ("min", 60))
_ENDLESS_SECONDS = 14 * 86400
_BEST = 5


def duration(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.{1 if seconds < 10 * size else 0}f} {unit}"
    return f"{seconds:.0f} s"


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.2%}"


def cost(expected: "Forecast") -> str:
    return f"about {duration(expected.seconds)} on {expected.devices} × {expected.device}"


def plan(sweep: str, counts: dict[str, int], expected: "Forecast") -> None:
    print(f"{sweep}: {counts['runs']:,} runs of {counts['architectures']:,} architectures, {counts['done']:,} done")
    if counts["done"] < counts["runs"]:
        kept, passing = (filesize.decimal(int(size)) for size in (expected.disk_bytes, expected.checkpoint_bytes))
        print(f"  time    {cost(expected)} ({expected.device_seconds / 3600:,.2f} device hours), without follow-ups")
        print(f"  memory  {filesize.decimal(int(expected.memory_bytes))} for a worker on the largest run")
        print(f"  disk    {kept}, and up to {passing} of checkpoints while it runs")


def warn_if_endless(sweep: str, expected: "Forecast") -> None:
    if expected.seconds > _ENDLESS_SECONDS:
        print(f"This sweep would take about {duration(expected.seconds)} here. Use more GPUs, or take a slice:")
        print(
            f"  parity run {shlex.quote(sweep)} --sample 12 --set train_images=1280 --set eval_images=128 --set evals=2"
        )
        print("--where keeps only some values of a setting, and `parity plan` forecasts any slice.", flush=True)


def table(title: str, headers: list[str], rows: list[list[str]], text_columns: int) -> None:
    """The first columns hold text and the rest numbers. Only text is folded on a narrow terminal."""
    columns = [
        Column(header, overflow="fold", min_width=8) if number < text_columns else Column(header, justify="right")
        for number, header in enumerate(headers)
    ]
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        grid.add_row(*row)
    print(f"\n{title}", flush=True)
    console.print(grid)


def status(title: str, records: list[Record], ledger: Ledger) -> None:
    states = ", ".join(f"{count:,} {state}" for state, count in summary.counts(records).items() if count)
    follow_ups = sum(record.link is not None for record in records)
    among = f", {follow_ups:,} of them follow-ups" if follow_ups else ""
    print(f"{title}: {len(records):,} runs{among} ({states})" if records else f"{title}: no runs yet")

    groups: dict[str, list[Record]] = {}
    for record in records:
        if record.result.done and not record.link:
            groups.setdefault(summary.task_label(record), []).append(record)
    for label, group in sorted(groups.items(), reverse=True):
        _best(label, group)
    if found := summary.findings(records, ledger):
        _findings(found)

    failures = [record for record in records if record.result.state == "failed"]
    examples = {record.result.error: record for record in failures}
    if failures:
        print("\nFailed runs are no evidence, and the next `parity run` tries them again:")
    for error, count in Counter(record.result.error for record in failures).most_common(_BEST):
        print(f"  {count:,} × {str(error)[:400]} (parity show {examples[error].run_id[:8]})")


def _best(label: str, group: list[Record]) -> None:
    runs = summary.best_runs(group, _BEST)
    if group[0].result.beats_chance is None:
        rows = [[run.run_id[:8], run.name, f"{run.result.curve[-1].val_loss:.4g}"] for run in runs]
        return table(f"{label}: the best of {len(group):,} runs", ["id", "run", "val loss"], rows, 2)
    rows = [
        [
            *(run.run_id[:8], run.name, percent(run.result.curve[-1].val_accuracy)),
            *(percent(run.result.test_accuracy), "yes" if run.result.beats_chance else "no"),
        ]
        for run in runs
    ]
    title = f"{label}: {sum(bool(run.result.beats_chance) for run in group):,} of {len(group):,} runs beat chance"
    table(title, ["id", "best runs", "val", "test", "beats chance"], rows, 2)


def _findings(found: list[summary.Finding]) -> None:
    rows = [
        [
            *((one.winner_id or "")[:8], one.winner or f"still searching in {one.study}", str(one.trials)),
            *(percent(one.test_accuracy), " to ".join(map(percent, one.interval or ()))),
        ]
        for one in sorted(found, key=lambda one: -(one.test_accuracy or 0))[: 2 * _BEST]
    ]
    more = f" (the best {len(rows)} of {len(found):,})" if len(rows) < len(found) else ""
    title = f"Follow-ups: each study's winner, tested on {summary.REPEATS} new seeds{more}"
    table(title, ["id", "winner", "trials", "test", "95% interval"], rows, 2)


def next_steps(sweep: str, records: list[Record], store: Store | None, tracking_uri: str | None) -> None:
    options = f" --store {shlex.quote(str(store))}" if store else ""
    options += f" --tracking-uri {shlex.quote(without_secrets(tracking_uri))}" if tracking_uri else ""
    # Inside a virtual environment that isn't active, the bare name wouldn't be found.
    installed = str(Path(sys.executable).with_name("parity")).removeprefix(f"{Path.cwd()}/")
    program = "parity" if shutil.which("parity") else shlex.quote(installed)
    print(f"\nCompare runs in the MLflow UI: {program} ui{options}")
    for other, count in Counter(record.sweeps[0] for record in records if record.sweeps[0] != sweep).items():
        print(f"MLflow lists {count:,} of these runs under {other}, the sweep that trained them.")


def one_run(record: Record, store: Store) -> None:
    result, link = record.result, record.link
    facts = {"run": record.run_id, "name": record.name, "state": result.state, "sweeps": ", ".join(record.sweeps)}
    if result.diverged_at is not None:
        facts["diverged"] = f"the loss was not finite after {result.diverged_at:,} images"
    if result.test:
        weights = f"the weights after {result.test.images:,} images"
        facts["test"] = f"{percent(result.test_accuracy)} on {result.test.count:,} fresh images, with {weights}"
    if result.beats_chance is not None:
        facts["beats_chance"] = show(result.beats_chance)
    if store.exists(weights_name(record.run_id)):
        facts["weights"] = f"{store}/{weights_name(record.run_id)}"
    if link:
        role = f"a repeat of {link.repeats}" if link.repeats else f"trial {link.trial}"
        facts["follow-up"] = f"{role} in study {link.study}, around {link.parent_id}"
    facts |= {"seconds": f"{result.seconds:.2f}", **{name: f"{value:.4g}" for name, value in result.summary.items()}}
    settings = {name: show(value) for name, value in record.settings.items()}
    blocks = [block for block in (facts, settings, result.environment) if block]
    print("\n\n".join("\n".join(f"{name:<20} {value}" for name, value in block.items()) for block in blocks))
    if result.curve:
        rows = [
            [f"{p.images:,}", f"{p.train_loss:.5g}", f"{p.val_loss:.5g}", percent(p.val_accuracy)] for p in result.curve
        ]
        table("Curve", ["images", "train_loss", "val_loss", "val_accuracy"], rows, 0)
    if result.error:
        print(f"\n{result.traceback or result.error}")
