"""How a sweep stands: its counts, its best and worst runs, and the winners of its follow-ups."""

import math
import sys
from collections import Counter, defaultdict

from parity.analysis import summary
from parity.analysis.phrases import plural
from parity.cli.display import score, table
from parity.cli.terminal import say
from parity.core.chance import too_small
from parity.core.registry import task_label, task_name
from parity.core.result import ACCURACY, Objective
from parity.core.settings import show
from parity.printable import printable
from parity.store.ledger import Ledger, Record
from parity.sweep.versions import current_code, edited, versions

_BEST = 5


def summarise(title: str, records: list[Record], ledger: Ledger) -> None:
    states = ", ".join(f"{count:,} {state}" for state, count in summary.counts(records).items() if count)
    follow_ups = sum(record.link is not None for record in records)
    among = f", {follow_ups:,} of them follow-ups" if follow_ups else ""
    say(f"{title}: {plural(len(records), 'run')}{among} ({states})" if records else f"{title}: no runs yet")

    groups: dict[tuple[str, Objective], list[Record]] = defaultdict(list)
    for record in records:
        if record.result.done and not record.link:
            groups[task_label(record.settings), record.result.goal].append(record)
    for (label, goal), group in sorted(groups.items(), reverse=True):
        _best(label, goal, group)
    _findings(summary.findings(records, ledger), ledger)

    failures = [record for record in records if record.result.state == "failed"]
    examples = {record.result.error: record for record in failures}
    if failures:
        say("\nFailed runs are no evidence. `parity run` tries again those that are still in its sweep:")
    causes = Counter(record.result.error for record in failures).most_common()
    for error, count in causes[:_BEST]:
        say(f"  {count:,} × {printable(str(error), 400)} (parity show {examples[error].run_id[:8]})")
    if rest := causes[_BEST:]:
        runs = plural(sum(count for _, count in rest), "run")
        say(f"  and {plural(len(rest), 'more cause')}, of {runs}: `parity export` lists each run's error.")


def _best(label: str, goal: Objective, group: list[Record]) -> None:
    finished = [run for run in group if run.result.state == "finished"]
    runs = summary.best_of(finished, goal, _BEST)
    names, shared = _short_names(runs)
    scores = [goal.name, *([summary.on_test(goal.name)] if any(run.result.test for run in runs) else [])]
    rows = [
        [run.run_id[:8], name, *(score(each, run.result.scores.get(each)) for each in scores)]
        for run, name in zip(runs, names, strict=True)
    ]
    # Short titles leave room for the runs' names on a terminal of 80 columns.
    titles = [name.removesuffix("_accuracy") for name in scores] if goal == ACCURACY else scores
    headers = ["id", f"best runs, by {'highest' if goal.maximise else 'lowest'} {goal.name}", *titles]
    title = f"{label}: {plural(len(group), 'run')}"
    if any(run.result.beats_chance is not None for run in group):
        beating = sum(bool(run.result.beats_chance) for run in group)
        title = f"{label}: {beating:,} of {plural(len(group), 'run')} beat chance{_chance_level(runs)}"
        headers.append("beats chance")
        for row, run in zip(rows, runs, strict=True):
            row.append({True: "yes", False: "no", None: ""}[run.result.beats_chance])
    if runs:
        table(title, headers, rows, 2)
    else:
        say(f"\n{title}. Every one diverged.")
    if doubtful := next((run for run in runs if too_small(run.result.test)), None):
        say(f"{doubtful.run_id[:8]} isn't proved to beat chance. {too_small(doubtful.result.test)}", indent=2)
    if shared:
        say(f"Each has {' '.join(shared)}.")
    if runs and len(group) > len(runs):
        worst = next((run for run in group if run.result.state == "diverged"), None) or _lowest(finished, goal)
        last = worst.result.final
        outcome = (score(goal.name, last.scores.get(goal.name)) or "not finite") if last else "diverged"
        say(f"The worst: {worst.run_id[:8]} ({outcome}), {worst.name}", indent=2)


def _lowest(finished: list[Record], goal: Objective) -> Record:
    scores = summary.final_scores(finished, goal)
    return finished[scores.index(min(scores))]


def _chance_level(runs: list[Record]) -> str:
    """Returns the end of a title, which gives the level of chance unless that is one half."""
    levels = sorted({test.chance for run in runs if (test := run.result.test) and test.correct is not None})
    ends = dict.fromkeys(score("chance", level) for level in levels[:1] + levels[-1:])
    return "" if levels in ([], [0.5]) else f", which is {' to '.join(ends)}"


def _short_names(runs: list[Record]) -> tuple[list[str], list[str]]:
    """Returns names with only the settings in which these runs differ, and the settings that were left out."""
    words = [run.name.split(" ") for run in runs]
    spelt = [f"{name}={show(value)}" for name, value in runs[0].settings.items()] if len(runs) > 1 else []
    shared = [word for word in spelt if all(word in name for name in words)]
    mixed = sorted({f"{kind}_code" for kind, _ in edited(runs)})
    for run, name in zip(runs, words, strict=True):
        name += [f"{code}={run.settings[code]}" for code in mixed if code in run.settings]
    return [" ".join(word for word in name if word not in shared) for name in words], shared


def mixed_versions(records: list[Record]) -> None:
    """Warns where runs with one name come from different code, or from other code than the script's."""
    mixed = edited(records)
    for (kind, name), counts in versions(records).items():
        # A file that only some settings make the code read gives those runs a hash of their own.
        examples = {r.settings.get(f"{kind}_code"): r.settings for r in records if r.settings.get(kind) == name}
        now = {code: current_code(kind, examples[code]) for code in counts}
        if (kind, name) in mixed or any(now[code] not in (None, code) for code in counts):
            lines = [f"\nThe {kind} {name} has been edited, and these runs have this {kind}_code:"]
            for code, count in counts.items():
                lines.append(f"  {code}  {plural(count, 'run')}{', as the script is now' if code == now[code] else ''}")
            say("\n".join([*lines, "The script's path with --current leaves out the earlier versions."]), sys.stderr)


def _findings(found: list[summary.Finding], ledger: Ledger) -> None:
    """Prints a table for each task and score, since their winners can't be ranked against each other."""
    groups: dict[tuple[str, Objective], list[summary.Finding]] = defaultdict(list)
    for one in found:
        if record := ledger.records.get(one.winner_id or one.parent_id) or _any_trial(one, ledger):
            groups[task_name(record.settings), record.result.goal].append(one)
    for (task, goal), group in sorted(groups.items()):
        name = next((one.score_name for one in group if one.score_name), goal.name)
        group.sort(key=lambda one: math.inf if one.score is None else -one.score if goal.maximise else one.score)
        rows = [
            [
                *((one.winner_id or "")[:8], one.winner or f"still searching in {one.study}", str(one.trials)),
                score(name, one.score) or ("a seed has none" if one.seeds == summary.REPEATS else ""),
                " to ".join(score(name, end) for end in one.interval or ()),
            ]
            for one in group[: 2 * _BEST]
        ]
        more = f" (the best {len(rows)} of {len(group):,})" if len(rows) < len(group) else ""
        title = f"Follow-ups{f' on {task}' if len(groups) > 1 else ''}: each study's winner"
        title += f", {'tested' if name.startswith('test_') else 'scored'} on {summary.REPEATS} new seeds{more}"
        table(title, ["id", "winner", "trials", name, "95% interval"], rows, 2)


def _any_trial(finding: summary.Finding, ledger: Ledger) -> Record | None:
    """Returns a run of a study whose parent is in another store."""
    return next((each for each in ledger.records.values() if each.link and each.link.study == finding.study), None)
