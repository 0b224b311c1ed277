"""How a sweep stands: its counts, its best and worst runs, and the winners of its follow-ups."""

import sys
from collections import Counter

from parity.analysis import summary
from parity.analysis.phrases import plural
from parity.cli.display import percent, table
from parity.cli.terminal import say
from parity.core.code import NAMED_BY
from parity.core.registry import task_label
from parity.core.settings import show
from parity.printable import printable
from parity.store.ledger import Ledger, Record
from parity.sweep.versions import current_code, versions

_BEST = 5


def summarise(title: str, records: list[Record], ledger: Ledger) -> None:
    states = ", ".join(f"{count:,} {state}" for state, count in summary.counts(records).items() if count)
    follow_ups = sum(record.link is not None for record in records)
    among = f", {follow_ups:,} of them follow-ups" if follow_ups else ""
    say(f"{title}: {plural(len(records), 'run')}{among} ({states})" if records else f"{title}: no runs yet")

    groups: dict[str, list[Record]] = {}
    for record in records:
        if record.result.done and not record.link:
            groups.setdefault(task_label(record.settings), []).append(record)
    for label, group in sorted(groups.items(), reverse=True):
        _best(label, group)
    if found := summary.findings(records, ledger):
        _findings(found)

    failures = [record for record in records if record.result.state == "failed"]
    examples = {record.result.error: record for record in failures}
    if failures:
        say("\nFailed runs are no evidence. `parity run` tries again those that are still in its sweep:")
    for error, count in Counter(record.result.error for record in failures).most_common(_BEST):
        say(f"  {count:,} × {printable(str(error), 400)} (parity show {examples[error].run_id[:8]})")


def _best(label: str, group: list[Record]) -> None:
    runs = summary.best_runs(group, _BEST)
    names, shared = _short_names(runs)
    if group[0].result.beats_chance is None:
        title, headers = f"{label}: the best of {plural(len(group), 'run')}", ["run", "val loss"]
        scores = [[f"{run.result.curve[-1].val_loss:.4g}"] for run in runs]
    else:
        beating = sum(bool(run.result.beats_chance) for run in group)
        title = f"{label}: {beating:,} of {plural(len(group), 'run')} beat chance"
        headers = ["best runs", "val", "test", "beats chance"]
        scores = [
            [
                percent(one.curve[-1].val_accuracy),
                percent(one.test_accuracy),
                "yes" if one.beats_chance else "no",
            ]
            for one in (run.result for run in runs)
        ]
    rows = [[run.run_id[:8], name, *cells] for run, name, cells in zip(runs, names, scores, strict=True)]
    table(title, ["id", *headers], rows, 2)
    if shared:
        say(f"Each has {' '.join(shared)}.")
    if len(group) > len(runs):
        worst = min(group, key=_standing)
        last = worst.result.final
        score = "diverged" if not last else percent(last.val_accuracy) or f"{last.val_loss:.4g}"
        say(f"The worst: {worst.run_id[:8]} ({score}), {worst.name}", indent=2)


def _standing(record: Record) -> tuple[bool, float, float]:
    last = record.result.final
    return (True, last.val_accuracy or 0, -last.val_loss) if last else (False, 0, 0)


def _short_names(runs: list[Record]) -> tuple[list[str], list[str]]:
    """Names that show only the settings in which these runs differ, and the settings that were left out."""
    words = [run.name.split(" ") for run in runs]
    spelt = [f"{name}={show(value)}" for name, value in runs[0].settings.items()] if len(runs) > 1 else []
    shared = [word for word in spelt if all(word in name for name in words)]
    edited = [f"{kind}_code" for (kind, _), counts in versions(runs).items() if len(counts) > 1]
    for run, name in zip(runs, words, strict=True):
        name += [f"{code}={run.settings[code]}" for code in NAMED_BY if code in edited and code in run.settings]
    return [" ".join(word for word in name if word not in shared) for name in words], shared


def mixed_versions(records: list[Record]) -> None:
    """Warns where runs with one name come from different code, or from other code than the script's."""
    for (kind, name), counts in versions(records).items():
        # A file that only some settings make the code read gives those runs a hash of their own.
        examples = {r.settings.get(f"{kind}_code"): r.settings for r in records if r.settings.get(kind) == name}
        now = {code: current_code(kind, examples[code]) for code in counts}
        if any(len(counts) > 1 if now[code] is None else now[code] != code for code in counts):
            lines = [f"\nThe {kind} {name} has been edited, and these runs have this {kind}_code:"]
            for code, count in counts.items():
                lines.append(f"  {code}  {plural(count, 'run')}{', as the script is now' if code == now[code] else ''}")
            say("\n".join([*lines, "The script's path with --current leaves out the earlier versions."]), sys.stderr)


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
