"""The commands. Each imports what it needs when it runs, so that `--help` and typos answer at once."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from parity.analysis.phrases import plural
from parity.cli.lookup import empty_store, read_ledger, select_records, select_runs
from parity.cli.options import (
    DEFAULT_STORE,
    AsJson,
    Current,
    FollowUpTrials,
    OptionalSweep,
    Out,
    Overrides,
    RunId,
    Sample,
    StoreAt,
    SweepName,
    TrackingUri,
    Where,
)
from parity.cli.terminal import say
from parity.errors import UserError

app = typer.Typer(
    help="Resumable sweeps of PyTorch tasks, models and optimizers, on Ray Tune, MLflow and Optuna.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from parity.core.version import code_version

        print(f"parity-sweep {code_version()}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def plan(
    name: SweepName,
    store: StoreAt = DEFAULT_STORE,
    where: Where = None,
    overrides: Overrides = None,
    sample: Sample = None,
    devices: Annotated[
        int | None, typer.Option(min=1, help="Forecast for this many devices like the one here.")
    ] = None,
    as_json: AsJson = False,
    follow_up_trials: Annotated[int | None, typer.Option(hidden=True)] = None,
    tracking_uri: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Count a sweep's runs, and forecast their time, memory and disk."""
    # The two hidden options change nothing here. They let a `run` line be planned by changing one word.
    from parity.cli import display
    from parity.cli.preflight import warn_of_mistakes
    from parity.sweep import forecast

    sweep, runs = select_runs(name, overrides, where, sample, store)
    ledger = read_ledger(store)
    todo = [run for run in runs if not ledger.is_done(run)]
    expected = forecast.forecast(todo, forecast.local_device(), devices)
    counts = {"runs": len(runs), "done": len(runs) - len(todo), "architectures": len({r.architecture for r in runs})}
    if as_json:
        print(json.dumps({"sweep": sweep.name, **counts, **asdict(expected)}, indent=2))
    else:
        display.plan(sweep.name, counts, expected)
        display.warn_if_endless(name, expected)
    display.warn_if_too_large(expected)
    warn_of_mistakes(sweep.name, runs, lambda: ledger)


@app.command()
def run(
    name: SweepName,
    store: StoreAt = DEFAULT_STORE,
    tracking_uri: TrackingUri = None,
    where: Where = None,
    overrides: Overrides = None,
    sample: Sample = None,
    follow_up_trials: FollowUpTrials = None,
    checkpoint_seconds: Annotated[float, typer.Option(min=0.1, help="Time between a run's checkpoints.")] = 60,
) -> None:
    """Run a sweep, or resume it. Exits with 1 if any run failed."""
    from parity import protocol
    from parity.cli import display
    from parity.cli.progress import run_with_progress
    from parity.store.store import Store
    from parity.sweep.driver import Options
    from parity.sweep.stopping import Stopped

    sweep, runs = select_runs(name, overrides, where, sample, store)
    trials = sweep.follow_up_trials if follow_up_trials is None else follow_up_trials
    try:
        options = Options(tracking_uri, trials, checkpoint_seconds)
        outcome = run_with_progress(name, sweep.name, runs, Store(store), options)
    except Stopped as stop:
        raise typer.Exit(128 + stop.signal) from None

    records, page = outcome.records, outcome.ledger.store.local_folder / "demo.html"
    if sweep is protocol.demo and (outcome.trained or not page.exists()):
        from parity.papers.report import write_report

        write_report(outcome.ledger, [sweep], page, tracking_uri)
        say(f"\nThe report, with its verdicts and figures: {page}")
    display.next_steps(
        name, sweep.name, records, None if store == DEFAULT_STORE else outcome.ledger.store, tracking_uri
    )
    if any(record.result.state == "failed" for record in records):
        raise typer.Exit(1)


@app.command()
def status(
    name: OptionalSweep = None,
    store: StoreAt = DEFAULT_STORE,
    where: Where = None,
    overrides: Overrides = None,
    sample: Sample = None,
    current: Current = False,
    as_json: AsJson = False,
) -> None:
    """Count runs by state, and list the best. Works while a sweep runs."""
    from parity.analysis import export, summary
    from parity.cli import leaderboard

    ledger = read_ledger(store)
    title, records = select_records(ledger, name, overrides, where, sample, current)
    if as_json:
        answer: dict[str, object] = {
            "sweep": title,
            "runs": len(records),
            "done": sum(record.result.done for record in records),
        }
        answer |= summary.counts(records)
        answer |= {
            "beats_chance": sum(bool(record.result.beats_chance) for record in records),
            "best": export.rows(export.columns(summary.best_runs(records, 10))),
            "follow_ups": [asdict(finding) for finding in summary.findings(records, ledger)],
        }
        print(json.dumps(answer, indent=2))
    else:
        leaderboard.summarise(title or str(ledger.store), records, ledger)
        leaderboard.mixed_versions(records)


@app.command()
def show(run_id: RunId, store: StoreAt = DEFAULT_STORE) -> None:
    """Show one run's settings, curve and error."""
    from parity.cli import display

    ledger = read_ledger(store)
    display.one_run(ledger.find(run_id), ledger.store)


@app.command()
def export(
    out: Out,
    name: OptionalSweep = None,
    store: StoreAt = DEFAULT_STORE,
    where: Where = None,
    overrides: Overrides = None,
    sample: Sample = None,
    current: Current = False,
    curves: Annotated[bool, typer.Option("--curves", help="Write one row per evaluation instead.")] = False,
) -> None:
    """Write one row per run, as .csv, .parquet or .json."""
    from parity.analysis import export
    from parity.cli import leaderboard

    if out.suffix.lower() == ".tex":
        raise UserError("an export is .csv, .parquet or .json: `parity table` writes LaTeX, averaged over seeds")
    ledger = read_ledger(store)
    _, records = select_records(ledger, name, overrides, where, sample, current)
    if not records or not ledger.records:
        raise empty_store(ledger)
    export.export(sorted(records, key=lambda record: (record.name, record.run_id)), out, curves)
    say(f"Wrote {'the curves of ' * curves}{plural(len(records), 'run')} to {out}")
    leaderboard.mixed_versions(records)


@app.command()
def ui(
    store: StoreAt = DEFAULT_STORE,
    tracking_uri: TrackingUri = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on loopback.")] = 5000,
) -> None:
    """Bring MLflow up to date with the store, and open its UI."""
    from parity.integrations.mlflow import ui

    ledger = read_ledger(store)
    if not ledger.records:
        raise empty_store(ledger)
    if not ui.is_server(tracking_uri):
        ui.check_port(port)
    ui.catch_up(ledger.store, tracking_uri)
    latest = max(ledger.records.values(), key=lambda record: record.started or 0)
    invitation = f"Open {ui.link(ledger.store, tracking_uri, latest.sweeps[0], port)}"
    if ui.is_server(tracking_uri):
        return print(invitation)
    ui.serve(ledger.store, tracking_uri, port, lambda: print(f"{invitation}\nCtrl-C stops the UI.", flush=True))


@app.command()
def dataset(
    out: Out,
    count: Annotated[int, typer.Option(help="How many images.")] = 64,
    seed: Annotated[int, typer.Option(help="Chooses the images.")] = 0,
    pre_attention: Annotated[bool, typer.Option("--pre-attention", help="One channel for each patch.")] = False,
    patch_size: Annotated[int, typer.Option(help="The side of a patch, from 1 to 6.")] = 3,
    patches: Annotated[int, typer.Option(help="The patches in each image.")] = 3,
    image_size: Annotated[int, typer.Option(help="The side of an image.")] = 14,
    label_noise: Annotated[float, typer.Option(help="The share of labels that are flipped.")] = 0,
) -> None:
    """Write parity images, as .npz arrays or a .png sheet."""
    from parity.sweep.declaration import Sweep, grid
    from parity.tasks.parity_images.files import write_dataset

    images = grid(seed=seed, pre_attention=pre_attention, patch_size=patch_size, encoding="raw", conv_layers=0)
    [run] = Sweep("dataset", images.set(patches=patches, image_size=image_size, label_noise=label_noise)).runs()
    write_dataset(run, count, out)
    say(f"Wrote {plural(count, 'image')} to {out}")
