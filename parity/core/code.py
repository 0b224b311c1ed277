"""What the engine needs of a user's own code. `parity.user_code` provides it."""

from contextlib import AbstractContextManager
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

from parity.core.work import Work

if TYPE_CHECKING:
    from parity.core.run import Run

# For each setting that holds the hash of a user's code, the setting that holds that code's name.
NAMED_BY = {"model_code": "model", "optimizer_code": "optimizer"}


class Program(Protocol):
    """One run's own copy of the user's code, whose global variables no other run has touched."""

    # The user's functions by role: "model", "optimizer" or both.
    functions: dict[str, Any]
    modules: dict[str, ModuleType]
    # Whether the script has replaced a function or a class of a library.
    replaces_functions: bool

    def active(self) -> AbstractContextManager[None]:
        """Returns a context that must be open whenever the code runs."""


class Shipment(Protocol):
    """A run's code in the form in which it travels to a worker."""

    @property
    def work(self) -> Work | None:
        """The work of a user's model, as its dry run found it."""

    def open(self) -> Program: ...


class Code(Protocol):
    """A function or class that a user has declared as a model or an optimizer."""

    def version(self, run: "Run") -> str:
        """Returns the hash that stands for this code in the id of `run`, which needn't hold that hash yet."""

    def shipment(self, run: "Run") -> Shipment:
        """Returns all of the user's code that `run` needs, this part and any other."""
