"""Counts, the best runs, and what each follow-up found."""

import heapq
import math
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass

from parity.core.result import STATES
from parity.store.ledger import Ledger, Record
from parity.sweep.ranking import REPEATS, best, merit
from parity.sweep.versions import codes, with_parent


def counts(records: list[Record]) -> dict[str, int]:
    found = Counter(record.result.state for record in records)
    return {state: found[state] for state in STATES}


def best_runs(records: list[Record], count: int) -> list[Record]:
    """Finished runs only, and no follow-ups: a trial's score is the best of many tries, and so too high."""

    def rank(record: Record) -> tuple[float, float, str]:
        last = record.result.curve[-1]
        return merit(record), -last.val_loss, record.run_id

    return heapq.nlargest(count, (r for r in records if r.result.final and not r.link), key=rank)


@dataclass(frozen=True)
class Finding:
    """A study, and its winner's test accuracy on new seeds. That stays None until every seed is done."""

    study: str
    parent_id: str
    trials: int
    winner_id: str | None
    winner: str | None
    seeds: int
    test_accuracy: float | None
    interval: tuple[float, float] | None


def findings(records: list[Record], ledger: Ledger) -> list[Finding]:
    """The studies that these records take part in. Runs of a user's code that none of them has are left out."""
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
        return Finding(study, links[0].parent_id, trials, None, None, 0, None, None)
    winner = best(crowned)
    repeats = [m for m in members if m.link and m.link.repeats == winner.run_id and m.result.done]
    parent_id = next(link.parent_id for link in links if link.repeats == winner.run_id)
    accuracy, span = seed_interval(repeats) if len(repeats) == REPEATS else (None, None)
    return Finding(study, parent_id, trials, winner.run_id, winner.name, len(repeats), accuracy, span)


def seed_interval(repeats: list[Record]) -> tuple[float, tuple[float, float]]:
    """Mean test accuracy and a 95% interval: Student's over the seeds, and at least as wide as the exact
    binomial one over all their test images, which matters when the seeds agree exactly."""
    from scipy.special import betaincinv, stdtrit

    # A seed that diverged before its first evaluation has learnt nothing, and counts as a coin toss.
    scores = [0.5 if (score := repeat.result.test_accuracy) is None else score for repeat in repeats]
    mean = statistics.fmean(scores)
    reach = float(stdtrit(len(scores) - 1, 0.975)) * statistics.stdev(scores) / math.sqrt(len(scores))
    images = sum(repeat.result.test.count for repeat in repeats if repeat.result.test)
    right = mean * images
    low = float(betaincinv(right, images - right + 1, 0.025)) if right else 0.0
    high = float(betaincinv(right + 1, images - right, 0.975)) if right < images else 1.0
    return mean, (max(0.0, min(low, mean - reach)), min(1.0, max(high, mean + reach)))
