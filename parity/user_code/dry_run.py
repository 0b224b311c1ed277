"""Builds a user's model or optimizer once for each way in which settings can change it, to learn what it needs.

This side only asks and remembers. `trials` does the building, in the process that `sandbox` keeps.
"""

import os
import platform
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any

import msgspec

from parity.runs.catalog import MODELS
from parity.core.code import Shipment
from parity.core.disk_cache import cache_subfolder
from parity.core.run import Run, digest
from parity.core.version import code_version
from parity.core.work import Work
from parity.user_code import sandbox
from parity.user_code.reads import Reads


@dataclass
class Finding:
    # The settings that the code looked at. It builds the same for any run that agrees in these.
    asked: dict[str, Any] = field(default_factory=dict)
    reads: Reads = field(default_factory=Reads)
    work: Work | None = None
    # What went wrong. That is only a warning unless it `hangs`: code that fails here may be right for a GPU.
    problem: str | None = None
    hangs: bool = False

    @cached_property
    def contents(self) -> list[object]:
        return self.reads.contents()


class Findings:
    """The dry runs of one version of one function. Those that went well are kept in the cache folder."""

    def __init__(self, role: str, fingerprint: str, shipment: Shipment) -> None:
        self.role, self.shipment = role, shipment
        self._known: dict[tuple[str, ...], dict[tuple[Any, ...], Finding]] = defaultdict(dict)
        where = platform.node(), sys.prefix, os.getcwd(), shipment.parcel.modules  # type: ignore[attr-defined]
        self._file = cache_subfolder("dry runs") / digest(role, fingerprint, where, version("torch"), code_version())
        with suppress(OSError):
            for line in self._file.read_bytes().splitlines():
                checksum, _, text = line.partition(b" ")
                if checksum.decode(errors="replace") == digest(text.hex()):
                    finding = msgspec.json.decode(text, type=Finding)
                    if not finding.reads.changed():
                        self._note(finding)

    def of(self, run: Run) -> Finding:
        for names, findings in self._known.items():
            if finding := findings.get(tuple(map(run.settings.get, names))):
                return finding
        finding = self._try(run)
        # A file that the code makes on first use, such as a cache, is an input from the second time on.
        if finding.reads.made and not finding.problem:
            finding = self._try(run)
        if not finding.problem:
            text = msgspec.json.encode(finding)
            with suppress(OSError), self._file.open("ab") as file:
                file.write(b"\n" + digest(text.hex()).encode() + b" " + text)
        return self._note(finding)

    def _note(self, finding: Finding) -> Finding:
        self._known[tuple(finding.asked)][tuple(finding.asked.values())] = finding
        return finding

    def _try(self, run: Run) -> Finding:
        finding = Finding()

        def hear(kind: str, value: Any) -> None:
            if kind == "asked":
                finding.asked[value] = run.settings.get(value)
            elif kind == "work":
                finding.work = value
            else:
                finding.reads.add(kind, value)

        # An optimizer is tried on the default model, so that one dry run serves for all.
        model = run.model_spec if self.role == "model" else MODELS["cnn"]
        defaults = {name: setting.default for name, setting in model.settings.items() if setting.default is not None}
        settings = run.settings if self.role == "model" else defaults | {"lr": run.lr}
        outcome = sandbox.call(f"try_{self.role}", Run(settings, model, run.optimizer_spec, self.shipment), hear)
        finding.problem, finding.hangs = outcome.problem, outcome.hangs
        if finding.problem:
            # Whether a file exists says nothing about a model that wasn't built.
            finding.reads.looked_for.clear()
        return finding
