"""Counts, the best runs, and what each follow-up found."""

import heapq
import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from parity.core.registry import task_name
from parity.core.result import ACCURACY, STATES, Objective, Result
from parity.store.ledger import Ledger, Record
from parity.sweep.ranking import REPEATS, best, merit
from parity.sweep.versions import codes, with_parent


def counts(records: list[Record]) -> dict[str, int]:
    found = Counter(record.result.state for record in records)
    return {state: found[state] for state in STATES}


def known_goal(result: Result) -> Objective | None:
    """Returns the run's objective, or None before it has reported anything, since only its task's code can tell."""
    return result.goal if result.objective or result.curve or result.done else None


def on_test(name: str) -> str:
    """Returns the name that a validation score has on the test split: test_mae for val_mae."""
    return f"test_{name.removeprefix('val_')}"


def final_scores(records: list[Record], goal: Objective) -> list[float]:
    """Returns each run's last value of the objective, signed so that more is better. Every run must have finished."""
    points = [record.result.curve[-1] for record in records]
    # The usual objective is read directly, which is several times faster.
    return [point.val_accuracy or 0 for point in points] if goal == ACCURACY else list(map(goal.merit, points))


def best_of(records: list[Record], goal: Objective, count: int) -> list[Record]:
    """Returns the best of these runs, with the best first. They must all have finished, and have this objective."""

    def rank(record: Record) -> tuple[float, float, str]:
        return merit(record), -record.result.curve[-1].val_loss, record.run_id

    # A run's merit is slow to work out and never above its final score, so that rules most runs out.
    scores = final_scores(records, goal)
    leaders = heapq.nlargest(count, range(len(records)), key=scores.__getitem__)
    least = min((merit(records[place]) for place in leaders), default=0)
    return heapq.nlargest(count, (one for one, score in zip(records, scores, strict=True) if score >= least), key=rank)


def best_runs(records: list[Record], count: int) -> list[Record]:
    """Returns the best `count` finished runs of each task and objective, with the best first.

    Follow-ups are left out, since a trial's score is the best of many tries, and so too high.
    """
    groups = defaultdict(list)
    for record in records:
        if record.result.state == "finished" and not record.link:
            groups[task_name(record.settings), record.result.goal].append(record)
    return [record for (_, goal), group in sorted(groups.items()) for record in best_of(group, goal, count)]


@dataclass(frozen=True)
class Finding:
    """A study, and how its winner did on new seeds. The scores are None until every seed is done."""

    study: str
    parent_id: str
    trials: int
    winner_id: str | None = None
    winner: str | None = None
    seeds: int = 0
    test_accuracy: float | None = None
    # A 95% interval for `score`.
    interval: tuple[float, float] | None = None
    # The objective's metric on the test split, such as test_mae, or on validation if the task has no test split.
    score_name: str | None = None
    # Its mean over the seeds. This stays None if a seed has no value, unless the chance level can stand in for one.
    score: float | None = None


def findings(records: list[Record], ledger: Ledger) -> list[Finding]:
    """Returns the studies that these records take part in, without runs of other versions of a user's code."""
    wanted = {record.link.study for record in records if record.link}
    if not wanted:
        return []
    present, studies = set().union(*map(codes, records)), defaultdict(list)
    for record in ledger.records.values():
        if record.link and record.link.study in wanted:
            needed = set().union(*map(codes, with_parent(record, ledger.records)))
            if needed <= present:
                studies[record.link.study].append(record)
    return [_finding(name, members, ledger) for name, members in sorted(studies.items())]


def _finding(study: str, members: list[Record], ledger: Ledger) -> Finding:
    links = [member.link for member in members if member.link]
    trials = sum(member.result.done for member in members if member.link and member.link.repeats is None)
    # A larger budget can crown a new winner, and the repeats of the old one stay in the ledger.
    repeated = {link.repeats for link in links if link.repeats}
    crowned = [record for run_id in repeated if (record := ledger.records.get(run_id)) and record.result.done]
    # While a winner whose record was damaged waits to be trained again, no other run takes its place.
    if not crowned or len(crowned) < len(repeated):
        return Finding(study, links[0].parent_id, trials)
    winner = best(crowned)
    repeats = [m for m in members if m.link and m.link.repeats == winner.run_id and m.result.done]
    parent_id = next(link.parent_id for link in links if link.repeats == winner.run_id)
    found = Finding(study, parent_id, trials, winner.run_id, winner.name, len(repeats))
    results, name = [repeat.result for repeat in repeats], winner.result.goal.name
    tests = [result.test for result in (*results, winner.result) if result.test]
    if tests:
        name = on_test(name)
    if len(repeats) < REPEATS:
        return replace(found, score_name=name)
    chance = next((test.chance for test in tests if test.correct is not None), None)
    accuracies, scores = (_seed_scores(results, each, chance) for each in ("test_accuracy", name))
    return replace(
        found,
        test_accuracy=statistics.fmean(accuracies) if accuracies else None,
        interval=_interval(scores, name, results) if scores else None,
        score_name=name,
        score=statistics.fmean(scores) if scores else None,
    )


def _seed_scores(results: list[Result], name: str, chance: float | None) -> list[float]:
    """Returns a score of every seed, or of none if one lacks it: a mean of the others would flatter the winner."""
    # A seed that diverged before its first evaluation has learnt nothing, and counts as the best constant guess.
    stand_in = chance if name == "test_accuracy" else None
    scores = [result.scores.get(name, stand_in) for result in results]
    return [] if None in scores else [score for score in scores if score is not None]


def _interval(scores: list[float], name: str, results: list[Result]) -> tuple[float, float]:
    """Returns Student's 95% interval for the mean over seeds.

    That of a test accuracy is at least as wide as the exact binomial one, which matters when the seeds agree.
    """
    from scipy.special import betaincinv, stdtrit

    mean = statistics.fmean(scores)
    reach = float(stdtrit(len(scores) - 1, 0.975)) * statistics.stdev(scores) / math.sqrt(len(scores))
    low, high = mean - reach, mean + reach
    if name == "test_accuracy":
        sizes = [result.test.count for result in results if result.test]
        # Validation decides `learnt` only where the runs share a test set, whose examples then count once.
        examples = max(sizes, default=0) if any(result.learnt is not None for result in results) else sum(sizes)
        right = mean * examples
        low = min(low, float(betaincinv(right, examples - right + 1, 0.025)) if right else 0.0)
        high = max(high, float(betaincinv(right + 1, examples - right, 0.975)) if right < examples else 1.0)
    return (max(0.0, low), min(1.0, high)) if is_share(name) else (low, high)


def is_share(name: str) -> bool:
    """Says whether a score is known to lie from 0 to 1, so that it can be shown as a percentage."""
    return name in ("train_accuracy", "val_accuracy", "test_accuracy", "chance")
