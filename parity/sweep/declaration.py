"""Sweeps as they are declared: grids of settings, which expand to runs."""

import itertools
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from parity.core.names import bare
from parity.core.registry import REGISTRIES
from parity.core.run import Run, without
from parity.errors import UserError
from parity.sweep import expansion
from parity.sweep.expansion import Axes, as_axis

if TYPE_CHECKING:
    from parity.analysis.results import Results

# Values by the setting's name, or texts such as "seed=0,1" as the command line takes them.
Choices = Mapping[str, Any] | Sequence[str] | str


@dataclass(frozen=True)
class Grid:
    """One or more products of axes. `+` joins grids."""

    products: tuple[Axes, ...]

    def __add__(self, other: "Grid") -> "Grid":
        return Grid(self.products + other.products)

    def set(self, **settings: Any) -> "Grid":
        """The same grid with these settings replaced or added."""
        _refuse_repeats(settings)
        axes = {
            bare(name) if bare(name) in REGISTRIES else name: as_axis(name, values) for name, values in settings.items()
        }
        # The new axes come last, so that they also replace those that were given under another spelling.
        return Grid(tuple(without(dict(product), axes) | axes for product in self.products))


def grid(**settings: Any) -> Grid:
    """Every combination of the given values. A list or a range is an axis, and the rest keep their defaults.

    >>> len(Sweep("two", grid(conv_layers=0, kernels=[8, 16], lr=[0.1, 0.01])).runs())
    2
    """
    return Grid(({},)).set(**settings)


def _refuse_repeats(names: Iterable[str]) -> None:
    """Refuses two spellings of one setting. Two settings of a user's model may be spelt almost alike."""
    for first, second in itertools.combinations(names, 2):
        if bare(first) == bare(second) and not {first, second} <= expansion.every_setting().keys():
            raise UserError(f"{first} and {second} are one setting, given twice: put its values in one list")


@dataclass(frozen=True)
class Sweep:
    """A named set of runs.

    Args:
        name: What the store and MLflow list its runs under.
        grid: The settings of its runs, from `parity.grid`.
        follow_up_trials: The trials in the search around a run that beats chance: 20 by default, and 0 for none. A task
            with no verdict on chance gets such a search only if this is given.
    """

    name: str
    grid: Grid
    follow_up_trials: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip() or len(self.name) > 200:
            raise UserError("a sweep needs a name of 1 to 200 characters")
        if self.name.encode(errors="replace").decode() != self.name:
            raise UserError(f"the sweep's name {self.name!r} holds bytes that aren't UTF-8")
        if not isinstance(self.grid, Grid):
            raise UserError('a sweep takes a grid, as in Sweep("mine", grid(lr=[0.1, 0.01]))')
        if (trials := self.follow_up_trials) is not None and (not isinstance(trials, numbers.Integral) or trials < 0):
            raise UserError(f"follow_up_trials takes a whole number from 0, not {trials!r}")

    def runs(self, overrides: Axes | None = None, where: Axes | None = None) -> list[Run]:
        """Returns the distinct runs, after `overrides` replace settings and `where` keeps only some values."""
        return expansion.expand(self.name, self.grid.products, overrides or {}, where or {})

    def run(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        tracking_uri: str | None = None,
        set: Choices | None = None,
        where: Choices | None = None,
        sample: int | None = None,
        follow_up_trials: int | None = None,
        checkpoint_seconds: float = 60,
    ) -> "Results":
        """Trains whatever the store lacks, and returns the sweep's results. After an interrupt, call it again.

        The keywords are the options of `parity run`.

        Args:
            store: The folder or URI that holds the results. By default `PARITY_STORE`, or else ./mlruns.
            tracking_uri: The MLflow to mirror to. By default `MLFLOW_TRACKING_URI`, or else a file in the store.
            set: Settings to replace, as in `{"seed": [0, 1]}` or `"seed=0,1"`.
            where: Keeps only the runs with these values.
            sample: Keeps this many architectures, spread across the grid.
            follow_up_trials: Takes the place of the sweep's own.
            checkpoint_seconds: The time between a run's checkpoints.
        """
        from parity.api import run

        return run(self, store, tracking_uri, set, where, sample, follow_up_trials, checkpoint_seconds)
