"""A user's function as the engine sees it: a version for each run's id, and a shipment for the workers."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from parity.core.run import Run, digest
from parity.errors import UserError, describe
from parity.user_code.dry_run import Finding, Findings
from parity.user_code.ownership import place_of
from parity.user_code.shipment import Bundle, Shipment

if TYPE_CHECKING:
    from parity.user_code.fingerprint import Fingerprint


class UserCode:
    """It is hashed on first use, when the helpers further down the script exist too."""

    def __init__(self, role: str, function: Any, version: object = None) -> None:
        if isinstance(version, bool) or not isinstance(version, str | int | float | None) or version == "":
            raise UserError(f'version takes a text or a number, as in version="2", not {version!r}')
        self.role, self.function, self.pinned = role, function, None if version is None else str(version).strip()
        self.refresh()

    def refresh(self) -> None:
        for name in ("_fingerprint", "_findings"):
            vars(self).pop(name, None)
        self._made: dict[tuple[object, ...], Any] = {}

    def version(self, run: Run) -> str:
        if self.role == "task":
            # Its data counts even under a pinned version.
            return f"{(self.pinned or self._fingerprint.value).partition('+')[0]}+{self._data_version(run)}"
        if self.pinned:
            return self.pinned
        contents = self.finding(run).contents
        return self._fingerprint.value + (f"+{digest(contents)[:8]}" if contents else "")

    def finding(self, run: Run) -> Finding:
        """Returns what a dry run found for this run's settings. A task that fails there is refused."""
        if self.role == "model":
            return self._findings.of(run, _shipment(run, {"task": run.specs.codes.get("task")}))
        finding = self._findings.of(run)
        if self.role == "task" and finding.problem:
            raise UserError(f"the task {self.function.__name__} can't be used: {finding.problem}")
        return finding

    def shipment(self, run: Run) -> Shipment:
        shipment = _shipment(run, run.specs.codes)
        assert shipment is not None
        return shipment

    def _data_version(self, run: Run) -> str:
        """Returns a hash of the data. Runs that differ in their seed alone share it, so that they can be averaged."""
        own = self.finding(run)
        first = self._findings.of(Run(run.settings | {"seed": 0}, run.specs))
        assert own.facts is not None
        # A seed's data follows from the code and from that of seed 0, unless it comes from other files.
        if not first.facts or first.contents != own.contents or first.item_files != own.item_files:
            return digest(own.facts.checksum, own.contents)[:12]
        return digest(first.facts.checksum, first.contents)[:12]

    @cached_property
    def _fingerprint(self) -> "Fingerprint":
        from parity.user_code.fingerprint import Fingerprint

        return self._explaining("hash", lambda: Fingerprint(self.function))

    @cached_property
    def _findings(self) -> Findings:
        return Findings(self.role, self._fingerprint.value, Bundle(self._parcel([self])))

    def _parcel(self, codes: list["UserCode"]) -> Any:
        """A model and an optimizer are pickled together, so that they still share whatever they share in the script."""
        from parity.user_code.shipping import Parcel

        functions, reaches = {code.role: code.function for code in codes}, [code._fingerprint.reach for code in codes]
        key = tuple(code._fingerprint for code in codes)
        return self._once(key, lambda: self._explaining("send the workers", lambda: Parcel(functions, reaches)))

    def _bundle(self, run: Run, codes: list["UserCode"]) -> Bundle:
        reads = {code: code.finding(run).reads for code in codes}
        variables = {name: os.environ.get(name) for each in reads.values() for name in each.variables}
        files = {code.role: each.files for code, each in reads.items() if not code.pinned or code.role == "task"}
        return Bundle(self._parcel(codes), variables, files)

    def _once(self, key: tuple[object, ...], make: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _explaining(self, action: str, attempt: Callable[[], Any]) -> Any:
        try:
            return attempt()
        # Hashing imports the files that the code would, and those may raise anything.
        except (Exception, SystemExit) as error:
            cause = f"{place_of(error)}{describe(error)}"
            raise UserError(f"can't {action} the code of {self.function.__name__}: {cause}") from error


def _shipment(run: Run, parts: dict[str, Any]) -> Shipment | None:
    """Returns the shipment of these parts of a run. Most runs share theirs, which is then pickled once for a pack."""
    codes: dict[str, UserCode] = {role: code for role, code in parts.items() if code}
    if not codes:
        return None
    findings, owner, task = (
        {role: code.finding(run) for role, code in codes.items()},
        next(iter(codes.values())),
        codes.get("task"),
    )

    def make() -> Shipment:
        nothing = Finding()
        data, model, optimizer = (findings.get(role, nothing) for role in ("task", "model", "optimizer"))
        return Shipment(
            owner._bundle(run, [code for code in codes.values() if code is not task]),
            task._bundle(run, [task]) if task else None,
            data.facts,
            digest(task._fingerprint.value, data.asked, data.facts.checksum) if task and data.facts else "",
            model.work,
            optimizer.needs_closure,
            next((finding.problem for finding in findings.values() if finding.hangs), None),
        )

    return owner._once(tuple(findings.values()), make)
