"""Notices that a script drew random numbers as it was loaded, which would give its runs new ids each time."""

import linecache
import random
import re
import sys
from collections.abc import Iterable

from parity.core.registry import REGISTRIES
from parity.user_code.ownership import is_users, location


def positions() -> dict[str, object]:
    """Returns where each global generator stands, for those that have been drawn from since they were seeded."""
    found: dict[str, object] = {"random": random.getstate()}
    if torch := sys.modules.get("torch"):
        state, fresh = torch.get_rng_state(), torch.Generator().manual_seed(torch.initial_seed()).get_state()
        found |= {} if torch.equal(state, fresh) else {"torch": state.numpy().tobytes()}
    if numpy := sys.modules.get("numpy.random"):
        _, words, position, *_ = numpy.get_state()
        # A new generator stands at the end of its block of 624 words.
        found |= {} if position >= 623 else {"numpy": (words.tobytes(), position)}
    return found


def happened(before: dict[str, object], modules: Iterable[str]) -> bool:
    """Says whether these modules declared a task, a model or an optimizer and may have drawn numbers since `before`."""
    if not any(registry.users for registry in REGISTRIES.values()):
        return False
    moved = {name for name, position in positions().items() if position != before.get(name)}
    files = [location(module) for name in modules if is_users(module := sys.modules.get(name))]
    source = "".join(line for file in files for line in linecache.getlines(file or ""))
    # Libraries draw from `random` as they are imported, so that counts only if the user's files use it too.
    uses_random = "random" in moved and re.search(r"^(import .*\brandom\b|from random )", source, re.MULTILINE)
    return bool(moved - {"random"} or uses_random or "default_rng()" in source)
