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

from parity.analysis import phrases
from parity.analysis.phrases import duration, plural
from parity.analysis.summary import is_share, known_goal
from parity.cli.terminal import say
from parity.core.files import weights_name
from parity.core.registry import all_settings
from parity.core.settings import show
from parity.printable import printable
from parity.store.ledger import Record
from parity.store.store import Store, without_secrets
from parity.sweep.versions import versions

if TYPE_CHECKING:
    from parity.sweep.forecast import Forecast

# A log file has no width, so nothing is folded there.
console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)
_ENDLESS_SECONDS = 14 * 86400
_LONGEST_TRACEBACK = 20_000
_NOT_FINITE = "not finite"


def score(name: str, value: float | None, figures: int = 4) -> str:
    """Returns a score as text: an accuracy as a percentage, and nothing for one that is missing."""
    return "" if value is None else phrases.percent(value) if is_share(name) else f"{value:.{figures}g}"


def cost(expected: "Forecast") -> str:
    return f"about {duration(expected.seconds)} on {expected.devices} × {expected.device}"


def plan(sweep: str, counts: dict[str, int], expected: "Forecast") -> None:
    size = f"{plural(counts['runs'], 'run')} of {plural(counts['architectures'], 'architecture')}"
    say(f"{sweep}: {size}, {counts['done']:,} done")
    if counts["done"] < counts["runs"]:
        kept, passing = (filesize.decimal(int(size)) for size in (expected.disk_bytes, expected.checkpoint_bytes))
        say(f"  time    {cost(expected)} ({expected.device_seconds / 3600:,.2f} device hours), without follow-ups")
        print(f"  memory  {filesize.decimal(int(expected.memory_bytes))} for a worker on the largest run")
        print(f"  disk    {kept}, and up to {passing} of checkpoints while it runs")


def warn_if_endless(sweep: str, expected: "Forecast") -> None:
    if expected.seconds > _ENDLESS_SECONDS:
        say(f"This sweep would take about {duration(expected.seconds)} here. Use more GPUs, or take a slice:")
        budget = "--set train_images=1280 --set eval_images=128 --set evals=2"
        print(printable(f"  parity run {shlex.quote(sweep)} --sample 12 {budget}"))
        say("--where keeps only some values of a setting, and `parity plan` forecasts any slice.")


def warn_if_too_large(expected: "Forecast") -> None:
    if short := expected.shortage:
        needed, available = (filesize.decimal(int(size)) for size in (short.needed_bytes, short.available_bytes))
        say(
            f"Warning: {plural(short.runs, 'run')} may run out of memory. The largest, {short.largest}, needs about "
            f"{needed}, and {'a GPU' if short.on_gpu else 'this machine'} has {available}. "
            "Lower batch_size or the model's size, or leave such runs out with --where.",
            sys.stderr,
        )


def table(title: str, headers: list[str], rows: list[list[str]], text_columns: int) -> None:
    """Prints a table whose first columns hold text and the rest numbers. A narrow terminal folds only the text."""
    say(f"\n{title}")
    console.print(_grid(headers, rows, text_columns))


def whole_table(title: str, headers: list[str], rows: list[list[str]], text_columns: int) -> None:
    """Prints a table at its full width, however narrow the terminal, since a score cut short reads as another."""
    say(title)
    Console(markup=False, highlight=False, emoji=False, width=2**20).print(_grid(headers, rows, text_columns))


def _grid(headers: list[str], rows: list[list[str]], text_columns: int) -> Table:
    columns = [
        Column(header, overflow="fold", min_width=8) if number < text_columns else Column(header, justify="right")
        for number, header in enumerate(map(printable, headers))
    ]
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for row in rows:
        grid.add_row(*map(printable, row))
    return grid


def next_steps(typed: str, sweep: str, records: list[Record], store: Store | None, tracking_uri: str | None) -> None:
    """Prints the commands to try next. `typed` is the sweep as the command line gave it."""
    at = f" --store {shlex.quote(str(store))}" if store else ""
    mirror = f" --tracking-uri {shlex.quote(without_secrets(tracking_uri))}" if tracking_uri else ""
    script = f" --sweep {shlex.quote(typed)}" if versions(records) else ""
    # Inside a virtual environment that isn't active, the bare name wouldn't be found.
    installed = str(Path(sys.executable).with_name("parity")).removeprefix(f"{Path.cwd()}/")
    program = "parity" if shutil.which("parity") else shlex.quote(installed)
    print(printable(f"\nCompare runs in the MLflow UI: {program} ui{at}{mirror}", limit=None))
    if any(record.result.done for record in records):
        print("Ask why a run did or didn't learn:")
        print(printable(f"  {program} diagnose RUN_ID{script}{at} --out why.html", limit=None))
    for other, count in Counter(record.sweeps[0] for record in records if record.sweeps[0] != sweep).items():
        say(f"MLflow lists {count:,} of these runs under {other}, the sweep that trained them.")


def one_run(record: Record, store: Store) -> None:
    result, link = record.result, record.link
    facts = {"run": record.run_id, "name": record.name, "state": result.state, "sweeps": ", ".join(record.sweeps)}
    unit = "examples" if "task_code" in record.settings else "images"
    if goal := known_goal(result):
        facts["objective"] = f"the {'highest' if goal.maximise else 'lowest'} {goal.name}"
    if result.diverged_at is not None:
        facts["diverged"] = f"the loss was not finite after {result.diverged_at:,} {unit}"
    if test := result.test:
        facts["test"] = f"on {test.count:,} {unit}, with the weights after {test.images:,} {unit}"
        facts |= {name: score(name, value) or _NOT_FINITE for name, value in test.scores.items()}
        if test.correct is not None:
            facts["chance"] = score("chance", test.chance)
    if result.beats_chance is not None:
        facts["beats_chance"] = show(result.beats_chance)
    if store.exists(weights_name(record.run_id)):
        facts["weights"] = f"{store}/{weights_name(record.run_id)}"
    if link:
        role = f"a repeat of {link.repeats}" if link.repeats else f"trial {link.trial}"
        facts["follow-up"] = f"{role} in study {link.study}, around {link.parent_id}"
    facts |= {"seconds": f"{result.seconds:.2f}", **{name: f"{value:.4g}" for name, value in result.summary.items()}}
    settings = {name: show(value) for name, value in all_settings(record.settings).items()}
    blocks = [block for block in (facts, settings, result.environment) if block]
    say("\n\n".join("\n".join(f"{name:<20} {value}" for name, value in block.items()) for block in blocks), indent=21)
    if result.curve:
        names = list(dict.fromkeys(name for point in result.curve for name in point.scores))
        rows = [
            [f"{point.images:,}", *(score(name, point.scores.get(name), 5) or _NOT_FINITE for name in names)]
            for point in result.curve
        ]
        whole_table("\nCurve", ["images", *names], rows, 0)
    if result.error:
        print(f"\n{printable(result.traceback or result.error, _LONGEST_TRACEBACK)}")
