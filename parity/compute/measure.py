"""Timings of this machine, taken once and then remembered."""

import time
from collections.abc import Callable
from functools import cache
from typing import TypeVar

import torch

from parity.core.disk_cache import processor, remembered

Option = TypeVar("Option", str, int)
# A later option must beat the best so far by this factor, so that noise in a timing seldom decides.
_MARGIN = 1.1


@cache
def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else processor()


def seconds(action: Callable[[], object], device: torch.device) -> float:
    """Returns the time that the fastest of a few calls took."""
    best, spent = float("inf"), 0.0
    for attempt in range(6):
        # CPU time doesn't count the moments that another worker had the core.
        clock = time.perf_counter if device.type == "cuda" else time.thread_time
        start = clock()
        action()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        took = clock() - start
        best, spent = min(best, took), spent + took
        # A first call loads kernels and touches fresh memory, which can take longer than the work itself.
        if attempt and spent > 0.03:
            break
    return best


def fastest(question: object, device: torch.device, options: list[Option], cost: Callable[[Option], float]) -> Option:
    """Returns the option of least cost. Every process on the machine gets the same answer from then on."""

    def measure() -> Option:
        winner, best = options[0], cost(options[0])
        for option in options[1:]:
            if (taken := cost(option)) * _MARGIN < best:
                winner, best = option, taken
        return winner

    if len(options) == 1:
        return options[0]
    return remembered((question, options, device_name(device), torch.__version__), measure)
