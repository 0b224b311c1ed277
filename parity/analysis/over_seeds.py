"""A table for a paper. Each cell averages runs that differ in their seed alone, and says how many it holds."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from parity.analysis import export
from parity.analysis.phrases import percent
from parity.analysis.summary import is_share, known_goal
from parity.core.code import NAMED_BY
from parity.core.names import find_name
from parity.core.result import ACCURACY
from parity.core.settings import show
from parity.errors import UserError, suggest
from parity.store.ledger import Record
from parity.sweep.versions import edited

MISSING = "–"


@dataclass(frozen=True)
class SeedTable:
    header: list[str]
    rows: list[list[str]]
    # The first columns hold settings, and the others scores.
    setting_columns: int
    # What a caption needs.
    legend: list[str]
    # What a reader of the cells alone would get wrong.
    cautions: list[str]


def over_seeds(records: list[Record], chosen: Sequence[str], across: str | None, digits: int | None) -> SeedTable:
    """Returns a table of the settings and scores in `chosen`. If it names no setting, each that varies gets a column.

    The values of the setting `across` stand side by side, and not one under another.
    """
    runs = [record for record in records if not record.link]
    if not runs:
        raise UserError("these runs are all follow-ups, and `parity status` scores those: name a sweep's own runs")
    exported, held = export.score_values(runs), export.setting_values(runs)
    hashes = {name: held[name] for name in NAMED_BY if name in held}
    held |= {name: _versions(runs, name) for name in hashes}
    renamed = export.setting_columns(held, exported)
    values = {renamed[name] if name in exported else name: column for name, column in held.items()}
    settings = list(values)

    across = across and _proper(across, settings, "setting")
    names = list(dict.fromkeys(_proper(word, [*settings, *exported], "column") for word in chosen))
    scores = [name for name in names if name not in values] or _default_scores(runs, with_verdict=not across)
    varying = [name for name in settings if name != "seed" and len(set(values[name])) > 1]
    labels = [name for name in names if name in values and name != across]
    # One that no run sets varies only between its default and not applying, which other columns account for.
    given = {renamed[name] if name in exported else name for name in {"task"}.union(*(run.settings for run in runs))}
    labels = labels or [
        name for name in varying if name != across and name in given and not _goes_with_its_name(name, values)
    ]

    cells: dict[tuple[Any, ...], dict[Any, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place in range(len(runs)):
        cells[tuple(values[name][place] for name in labels)][across and values[across][place]].append(place)
    pools = [places for row in cells.values() for places in row.values()]
    for places in pools:
        _refuse_to_pool(places, varying, values)

    sides = sorted(set(values[across]), key=_order) if across else [across]
    found = {
        name: [value if _counts(run, name) else None for value, run in zip(exported[name], runs, strict=True)]
        for name in scores
    }
    rows = [
        [
            *map(_label, key),
            *(_cell(name, [found[name][at] for at in cells[key][side]], digits) for side in sides for name in scores),
        ]
        for key in sorted(cells, key=lambda key: tuple(map(_order, key)))
    ]
    titles = [f"{name} (%)" if is_share(name) else name for name in scores]
    legend = [f"Cells: mean ± sample standard deviation over seeds (n). {MISSING} is missing."]
    if "beats_chance" in scores:
        legend.append("beats_chance: the seeds that did, of those that have a result.")
    if across:
        legend.append(f"Under each {across}: {', '.join(titles)}.")
        ends = [f" {title}" for title in titles] if len(titles) > 1 else [""]
        titles = [f"{across}={_label(side)}{end}" for side in sides for end in ends]
    for name, column in hashes.items():
        if any(len({column[place] for place in places}) > 1 for places in pools):
            legend.append(
                f"The seeds of a cell share the {NAMED_BY[name]}'s code, but differ in the data that it gave."
            )
    if shared := [f"{name}={show(values[name][0])}" for name in settings if len(set(values[name])) == 1]:
        legend.append(f"Every run has {' '.join(shared)}.")
    return SeedTable([*labels, *titles], rows, len(labels), legend, _cautions(runs, scores, len(records) - len(runs)))


def _versions(runs: list[Record], setting: str) -> list[str | None]:
    """Returns each run's hash of a user's code, without the part that differs between the runs of one version."""
    kind = NAMED_BY[setting]
    groups = defaultdict(list)
    for run in runs:
        if setting in run.settings:
            groups[run.settings[kind], run.settings[setting].partition("+")[0]].append(run)
    shortened: dict[str, str] = {}
    for (name, code), group in groups.items():
        if len({run.settings[setting] for run in group}) > 1 and (kind, name) not in edited(group):
            shortened |= {run.run_id: code for run in group}
    return [shortened.get(run.run_id) or run.settings.get(setting) for run in runs]


def _counts(run: Record, score: str) -> bool:
    """Says whether a run's score belongs in a mean. The time and the test of a run that stopped early don't."""
    return run.result.done if score in ("beats_chance", "diverged_at") else run.result.state == "finished"


def _proper(word: str, known: list[str], kind: str) -> str:
    if name := find_name(word, known) or find_name(f"setting_{word}", known):
        return name
    raise UserError(f"these runs have no {kind} {word!r}: {suggest(word, known)}")


def _default_scores(runs: list[Record], with_verdict: bool) -> list[str]:
    # Not test scores, which only the runs that show signs of learning may have.
    goals = sorted({goal.name for run in runs if (goal := known_goal(run.result))}) or [ACCURACY.name]
    return goals + ["beats_chance"] * (with_verdict and any(run.result.beats_chance is not None for run in runs))


def _goes_with_its_name(setting: str, values: dict[str, list[Any]]) -> bool:
    """Says whether this is a hash of code that would tell a reader nothing, since no name has two versions."""
    if setting not in NAMED_BY:
        return False
    names = values[NAMED_BY[setting]]
    return len(set(zip(names, values[setting], strict=True))) == len(set(names))


def _refuse_to_pool(places: list[int], varying: list[str], values: dict[str, list[Any]]) -> None:
    for name in varying:
        if len({values[name][place] for place in places}) > 1:
            one = "--current keeps the script's version" if name in NAMED_BY else "keep one value with --where"
            raise UserError(f"a cell would average runs that differ in {name}: add it to --columns, or {one}")


def _order(value: Any) -> tuple[bool, bool, Any]:
    """Sorts empty values first, then numbers, then words. One setting may hold all three."""
    return value is not None, isinstance(value, str), value.casefold() if isinstance(value, str) else value or 0


def _label(value: Any) -> str:
    return MISSING if value is None else show(value)


def _cell(name: str, values: list[Any], digits: int | None) -> str:
    known = [value for value in values if value is not None]
    if not known:
        return MISSING
    if name == "beats_chance":
        return f"{sum(known)}/{len(known)}" + ("" if len(known) == len(values) else f" (of {len(values)})")
    numbers = [100 * value for value in known] if is_share(name) else known
    mean = statistics.fmean(numbers)
    form = _form(name, mean, digits)
    spread = f" ± {statistics.stdev(numbers):{form}}" if len(numbers) > 1 else ""
    shown = percent(mean / 100, 2 if digits is None else digits)[:-1] if is_share(name) else f"{mean:{form}}"
    return f"{shown}{spread} ({len(known)}{'' if len(known) == len(values) else f' of {len(values)}'})"


def _form(name: str, mean: float, digits: int | None) -> str:
    if digits is not None:
        return f",.{digits}f"
    if is_share(name):
        return ".2f"
    # Losses span many powers of ten. The spread gets the mean's decimals, and the mean three figures or more.
    power = int(f"{mean:.2e}".partition("e")[2])
    return f",.{max(0, 2 - power)}f" if -4 < power < 10 else ".2e"


def _cautions(runs: list[Record], scores: list[str], follow_ups: int) -> list[str]:
    cautions, results = [], [run.result for run in runs]
    states = Counter(result.state for result in results if result.state != "finished")
    if states:
        listed = ", ".join(f"{count:,} {state}" for state, count in states.items())
        cautions.append(f"Runs with no final scores: {listed}. (2 of 3) marks a mean that lacks one seed.")
    # A task with no test split gives no verdict, and no setting would get its runs tested.
    untested = sum(one.state == "finished" and not one.test and one.beats_chance is not None for one in results)
    if untested and any(name.startswith("test_") for name in scores):
        cautions.append(
            f"Finished but not tested: {untested:,}. Only runs that show signs of learning are tested, so a mean that "
            "lacks some is too high. Use validation scores, or run with --set always_test=true."
        )
    if follow_ups:
        cautions.append(f"Follow-ups left out, since they were chosen by their scores: {follow_ups:,}.")
    return cautions
