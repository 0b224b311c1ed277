"""What the engine needs of a user's own code. `parity.user_code` provides it."""

from contextlib import AbstractContextManager
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol

from parity.core.blobs import Blob
from parity.core.work import Work

if TYPE_CHECKING:
    from parity.core.run import Run
    from parity.core.specs import DataShape
    from parity.tasks.data import Data

# For each setting that holds the hash of a user's code, the setting that holds that code's name. Such a hash is that
# of the code itself, and after a + that of the files, variables or data that the code reads, if there are any.
NAMED_BY = {"task_code": "task", "model_code": "model", "optimizer_code": "optimizer"}


class Program(Protocol):
    """One run's own copy of the user's code, whose global variables no other run has touched."""

    # The user's functions by role, such as "model".
    functions: dict[str, Any]
    modules: dict[str, ModuleType]
    # Whether the script has replaced a function or a class of a library.
    replaces_functions: bool

    def active(self) -> AbstractContextManager[None]:
        """Returns a context that must be open whenever the code runs."""


class Shipment(Protocol):
    """A run's code in the form in which it travels to a worker, with what its dry runs found."""

    @property
    def work(self) -> Work | None:
        """The work of a user's model."""

    @property
    def shape(self) -> "DataShape | None":
        """The shape of a user's data."""

    @property
    def data_key(self) -> str:
        """Equal for runs to which a user's task gives the same data."""

    @property
    def needs_closure(self) -> bool:
        """Whether a user's optimizer can't step without one."""

    @property
    def blobs(self) -> list[Blob]:
        """Its large parts, which are sent apart from it."""

    def open(self) -> Program:
        """Returns a new copy of the user's model and optimizer, of which there may be neither."""

    def data(self, run: "Run") -> tuple["Data", Program]:
        """Returns what a user's task gives, and the copy of its code. Each process builds them once."""


class Code(Protocol):
    """A function or class that a user has declared as a task, a model or an optimizer."""

    def version(self, run: "Run") -> str:
        """Returns the hash that stands for this code in the id of `run`, which needn't hold that hash yet."""

    def shipment(self, run: "Run") -> Shipment:
        """Returns all of the user's code that `run` needs, this part and any other."""

    def refresh(self) -> None:
        """Forgets what is known of the code, since a notebook may have changed what it reaches."""
