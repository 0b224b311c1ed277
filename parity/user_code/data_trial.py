"""The dry run of a task: what its data holds, and whether that is sound."""

import math
import os
from dataclasses import asdict
from types import ModuleType
from typing import Any

from parity.core.disk_cache import remembered
from parity.core.run import digest
from parity.core.specs import DataShape
from parity.core.version import code_version
from parity.tasks import checks, splits
from parity.tasks.data import Data
from parity.user_code import reads
from parity.user_code.fingerprint import Fingerprint
from parity.user_code.shipment import DataFacts


def examine(data: Data, script: ModuleType | None) -> tuple[DataFacts, str]:
    """Returns the facts of completed data, and a hash of the names of the files that its datasets read."""
    surveys, files = {}, []
    for name in ("train", "validation", "test"):
        if splits.is_dataset(split := getattr(data, name)):
            surveys[name], read = _survey_once(split, name, script)
            files += read
        elif split is not None:
            surveys[name] = checks.survey(split, name)
    checks.compare(data, surveys)
    *inputs, (target_shape, is_float) = forms = surveys["train"].forms
    alike = len(inputs) == 1 and all(each.forms[0] == inputs[0] for each in surveys.values())
    is_plain = alike and inputs[0][0] is not None and surveys["train"].is_one_tensor
    outputs = math.prod(target_shape or ()) if is_float else 1 + max(each.highest for each in surveys.values())
    shape = DataShape(tuple(inputs[0][0] or ()) if is_plain else None, outputs)
    checksum = digest([each.checksum for each in surveys.values()])
    form = digest(shape, forms, [each.forms for each in surveys.values()], type(data.loss).__name__)
    return DataFacts(checksum, shape, form, checks.sketch(data)), digest(sorted(files))


def _survey_once(dataset: Any, name: str, script: ModuleType | None) -> tuple[checks.Survey, list[str]]:
    """Goes through a dataset, which takes as long as an epoch, unless it and its files are as they were last time."""
    fingerprint = Fingerprint(dataset, script)
    # The hash leaves out the script's folder, but another copy of a project may hold other files.
    question = "survey", name, fingerprint.value, str(fingerprint.folder), os.getcwd(), code_version()
    surveys = []

    def survey() -> dict[str, Any]:
        seen: dict[str, set[str]] = {"files": set(), "variables": set()}
        with reads.watching(lambda kind, path: seen.get(kind, set()).add(path)):
            surveys.append(asdict(checks.survey(dataset, name)))
        return {kind: sorted(names) for kind, names in seen.items()}

    def current() -> dict[str, Any]:
        return surveys[0] if surveys else asdict(checks.survey(dataset, name))

    read = remembered(question, survey)
    stamps = [*map(_stamp, read["files"]), *map(os.environ.get, read["variables"])]
    found = checks.Survey(**remembered((question, digest(stamps)), current))
    found.forms = [(shape, floats) for shape, floats in found.forms]
    return found, read["files"]


def _stamp(path: str) -> tuple[int, int] | None:
    return ((facts := os.stat(path)).st_size, facts.st_ctime_ns) if os.path.exists(path) else None
