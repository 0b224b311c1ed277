"""A user's function as the engine sees it: a version for each run's id, and a shipment for the workers."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from parity.errors import UserError, describe
from parity.core.run import Run, digest
from parity.core.work import Work
from parity.user_code import reads
from parity.user_code.dry_run import Finding, Findings
from parity.user_code.ownership import place_of

if TYPE_CHECKING:
    from parity.user_code.fingerprint import Fingerprint
    from parity.user_code.shipping import Parcel, Program


@dataclass(frozen=True)
class Shipment:
    parcel: "Parcel"
    work: Work | None = None
    # The environment variables that the code reads, with the values that the driver has. None is one that isn't set.
    environment: dict[str, str | None] = field(default_factory=dict)
    # For each role, the files that its id covers. A role that is missing here may read any.
    files: dict[str, dict[str, str | None]] = field(default_factory=dict)
    # Why the run must not be tried.
    refusal: str | None = None

    def open(self) -> "Program":
        from parity.user_code.shipping import Program

        if self.refusal:
            raise UserError(self.refusal)
        program = Program(self.parcel, self.environment)
        for role, files in self.files.items():
            program.functions[role] = partial(_build_from, files, program.functions[role])
        return program


def _build_from(files: dict[str, str | None], build: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `build`, and refuses what it returns if it read anything but the files that the run's id stands for."""
    seen = reads.Reads()
    with reads.watching(seen.add):
        built = build(*arguments)
    # The others may be read later, in a forward pass.
    for path, checksum in ({path: reads.checksum(path) for path in files} | seen.files).items():
        if checksum is None or checksum in files.values() or path in seen.written or os.path.isdir(path):
            continue
        if path in files:
            raise UserError(f"{path} is not as it was when the sweep started: run again, which trains on it as it is")
        raise UserError(
            f"the code reads {path} here and didn't in its dry run, so the run's id doesn't cover that file: "
            "read it at the top of the script, or vouch for it with version="
        )
    return built


class UserCode:
    """It is hashed on first use, when the helpers further down the script exist too."""

    def __init__(self, role: str, function: Any, version: object = None) -> None:
        if version is not None and (
            isinstance(version, bool) or not isinstance(version, str | int | float) or version == ""
        ):
            raise UserError(f'version takes a text or a number, as in version="2", not {version!r}')
        self.role, self.function, self.pinned = role, function, None if version is None else str(version).strip()
        self._parcels: dict[tuple[UserCode, ...], Parcel] = {}
        self._shipments: dict[tuple[object, ...], Shipment] = {}

    def version(self, run: Run) -> str:
        if self.pinned:
            return self.pinned
        contents = self.finding(run).contents
        return digest(self._fingerprint.value, contents)[:12] if contents else self._fingerprint.value

    def finding(self, run: Run) -> Finding:
        """Returns what a dry run found for this run's settings."""
        return self._findings.of(run)

    def shipment(self, run: Run) -> Shipment:
        codes: dict[str, Any] = run.codes
        findings = {role: code.finding(run) for role, code in codes.items()}
        # Most runs of a sweep share one, which is then pickled once for a pack.
        if (key := (*codes.values(), *map(id, findings.values()))) not in self._shipments:
            self._shipments[key] = Shipment(
                self._parcel(*codes.values()),
                findings["model"].work if "model" in findings else None,
                {name: os.environ.get(name) for finding in findings.values() for name in finding.reads.variables},
                {role: finding.reads.files for role, finding in findings.items() if not codes[role].pinned},
                next((finding.problem for finding in findings.values() if finding.hangs), None),
            )
        return self._shipments[key]

    @cached_property
    def _fingerprint(self) -> "Fingerprint":
        from parity.user_code.fingerprint import Fingerprint

        return self._explaining("hash", lambda: Fingerprint(self.function))

    @cached_property
    def _findings(self) -> Findings:
        return Findings(self.role, self._fingerprint.value, Shipment(self._parcel(self)))

    def _parcel(self, *codes: "UserCode") -> "Parcel":
        """A model and an optimizer are pickled together, so that they still share whatever they share in the script."""
        from parity.user_code.shipping import Parcel

        if codes not in self._parcels:
            functions, reaches = {code.role: code.function for code in codes}, [c._fingerprint.reach for c in codes]
            self._parcels[codes] = self._explaining("send the workers", lambda: Parcel(functions, reaches))
        return self._parcels[codes]

    def _explaining(self, action: str, attempt: Callable[[], Any]) -> Any:
        try:
            return attempt()
        # Hashing imports the files that the code would, and those may raise anything.
        except (Exception, SystemExit) as error:
            cause = f"{place_of(error)}{describe(error)}"
            raise UserError(f"can't {action} the code of {self.function.__name__}: {cause}") from error
