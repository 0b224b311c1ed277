"""Calls a user's function once for each way in which settings can change what it builds, to learn what it needs.

This side only asks and remembers. `trials` does the building, in the process that `sandbox` keeps.
"""

import os
import platform
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import msgspec

from parity.core.disk_cache import cache_subfolder
from parity.core.run import Run, digest
from parity.core.version import code_version
from parity.core.work import Work
from parity.user_code import sandbox
from parity.user_code.reads import Reads
from parity.user_code.shipment import Bundle, DataFacts, Shipment

# Stands among the settings that a model looks at, for the kind of data that it is given. No setting has such a name.
_DATA = "its data"


@dataclass(eq=False)
class Finding:
    # The settings that the code looked at. It builds the same for any run that agrees in these.
    asked: dict[str, Any] = field(default_factory=dict)
    reads: Reads = field(default_factory=Reads)
    # These are found for a model, for an optimizer and for a task.
    work: Work | None = None
    needs_closure: bool = False
    facts: DataFacts | None = None
    # A hash of the names of the files that a task's datasets read.
    item_files: str = ""
    # What went wrong. For a model or an optimizer that is only a warning unless it `hangs`, since code that fails here
    # may be right for a GPU.
    problem: str | None = None
    hangs: bool = False

    @cached_property
    def contents(self) -> list[object]:
        return self.reads.contents()


class Findings:
    """The dry runs of one version of one function.

    Those that went well are kept in the cache folder, except for a task's, whose data may come from anywhere.
    """

    def __init__(self, role: str, fingerprint: str, bundle: Bundle) -> None:
        self.role, self.bundle = role, bundle
        self._known: dict[tuple[str, ...], dict[tuple[Any, ...], Finding]] = defaultdict(dict)
        where = platform.node(), sys.prefix, os.getcwd(), bundle.parcel.modules
        self._file = cache_subfolder("dry runs") / digest(role, fingerprint, where, version("torch"), code_version())
        with suppress(OSError):
            for line in self._file.read_bytes().splitlines():
                checksum, _, text = line.partition(b" ")
                if checksum.decode(errors="replace") == digest(text.hex()):
                    finding = msgspec.json.decode(text, type=Finding)
                    if not finding.reads.changed():
                        self._note(finding)

    def of(self, run: Run, task: Shipment | None = None) -> Finding:
        """`task` holds the user's task, if a model is to be tried on one."""
        view = _view(run, task) if self.role == "model" else run.settings
        for names, findings in self._known.items():
            if finding := findings.get(tuple(map(view.get, names))):
                return finding
        trial = Run(run.settings, run.specs, replace(task, trainer=self.bundle) if task else Shipment(self.bundle))
        finding = self._try(trial, view)
        # A file that the code makes on first use, such as a cache, is an input from the second time on.
        if finding.reads.made and not finding.problem:
            finding = self._try(trial, view)
        if not finding.problem and self.role != "task":
            text = msgspec.json.encode(finding)
            with suppress(OSError), self._file.open("ab") as file:
                file.write(b"\n" + digest(text.hex()).encode() + b" " + text)
        return self._note(finding)

    def _note(self, finding: Finding) -> Finding:
        self._known[tuple(finding.asked)][tuple(finding.asked.values())] = finding
        return finding

    def _try(self, run: Run, view: dict[str, Any]) -> Finding:
        finding = Finding({_DATA: view[_DATA]} if _DATA in view else {})

        def hear(kind: str, value: Any) -> None:
            if kind == "asked":
                finding.asked[value] = view.get(value)
            elif kind == "found":
                vars(finding).update(value)
            else:
                finding.reads.add(kind, value)

        finding.problem, finding.hangs = sandbox.call(f"try_{self.role}", run, hear)
        if finding.problem:
            # Whether a file exists says nothing about a model that wasn't built.
            finding.reads.looked_for.clear()
        return finding


def _view(run: Run, task: Shipment | None) -> dict[str, Any]:
    """Returns all that a model's build may depend on."""
    form = task.facts.form if task and task.facts else repr(run.data_shape)
    return run.settings | {_DATA: f"{run.task_spec.name} {form}"}
