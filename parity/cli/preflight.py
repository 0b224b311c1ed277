"""What `plan` and `run` say about a script's own code, before any time is spent on them."""

import logging
from collections.abc import Callable

from parity.analysis.phrases import plural
from parity.core.code import NAMED_BY
from parity.core.run import Run
from parity.store.ledger import Ledger
from parity.sweep.versions import versions

log = logging.getLogger(__name__)


def warn_of_mistakes(sweep: str, runs: list[Run], read_ledger: Callable[[], Ledger]) -> None:
    own = [run for run in runs if run.specs.codes]
    if not own:
        return
    from parity.sweep.preflight import preflight

    ledger = read_ledger()
    earlier = versions(record for record in ledger.records.values() if record.result.done and sweep in record.sweeps)
    now = {(role, run.settings.get(role), run.settings.get(code)) for run in own for code, role in NAMED_BY.items()}
    for (role, name), counts in earlier.items():
        hashes = {code for *part, code in now if part == [role, name]}
        if hashes and hashes.isdisjoint(counts):
            kept = plural(counts.total(), "earlier run")
            log.info("The %s %s has been edited, so it trains anew. The store keeps its %s.", role, name, kept)
    failing, unsavable = preflight([run for run in own if not ledger.is_done(run)])
    for cause, culprits in failing.items():
        log.warning("Warning: %s fails a trial step on this CPU:\n  %s", _listed(culprits), cause)
    if failing:
        log.warning("Such runs will fail too. Mend the script, and check it with `parity plan`.")
    for cause, culprits in unsavable.items():
        log.warning(
            "Warning: %s can't resume from a checkpoint: %s.\n  It restarts if interrupted.", _listed(culprits), cause
        )


def _listed(culprits: list[str]) -> str:
    first, *others = dict.fromkeys(culprits)
    return f"{first} (and {len(others):,} more like it)" if others else first
