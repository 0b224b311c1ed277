"""The results of a sweep, for Python: as DataFrames, and as trained modules."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from parity.analysis import export, summary
from parity.analysis.phrases import plural
from parity.analysis.scope import records_where
from parity.core.registry import REGISTRIES, make_run, task_label
from parity.core.run import Run
from parity.errors import UserError, suggest
from parity.store.ledger import Ledger, Record
from parity.sweep.declaration import Choices
from parity.sweep.ranking import merit
from parity.sweep.selection import Selection
from parity.sweep.versions import current_code

if TYPE_CHECKING:
    import numpy
    import pandas
    from torch import nn

_EXAMPLES_AT_A_TIME = 256


class Results:
    """Some runs of a store, as they stood when `Sweep.run` returned or `parity.load` was called.

    Wherever a run's id is asked for, its start is enough.
    """

    def __init__(self, ledger: Ledger, records: list[Record]) -> None:
        self._ledger, self._records = ledger, sorted(records, key=lambda record: (record.name, record.run_id))

    def __len__(self) -> int:
        return len(self._records)

    def __repr__(self) -> str:
        states = ", ".join(f"{count:,} {state}" for state, count in summary.counts(self._records).items() if count)
        return f"<Results: {plural(len(self), 'run')} in {self._ledger.store} ({states})>"

    def runs(self, where: Choices | None = None) -> "pandas.DataFrame":
        """Returns a row for each run, with the columns of `parity export`.

        Args:
            where: Keeps only the runs with these values, as in `{"lr": [0.1, 0.01]}` or `"lr=0.1,0.01"`.
        """
        return _frame(export.columns(self._where(where)))

    def curves(self, where: Choices | None = None) -> "pandas.DataFrame":
        """Returns a row for each evaluation: `run_id`, `images` trained on so far, and a column for each metric."""
        return _frame(export.curve_columns(self._where(where)))

    def best(self, where: Choices | None = None) -> str:
        """Returns the id of the finished run that did best on validation, by its task's objective."""
        finished = [record for record in self._where(where) if record.result.final]
        if len(labels := {task_label(record.settings) for record in finished}) != 1:
            found = f"these runs are of several tasks ({'; '.join(sorted(labels))}): choose one with where="
            raise UserError(found if labels else "none of these runs has finished")
        return max(finished, key=lambda record: (merit(record), -record.result.curve[-1].val_loss)).run_id

    def model(self, run_id: str, *, retrain: bool = False) -> "nn.Module":
        """Returns a run's trained module, in evaluation mode and on the CPU.

        Its weights are those that were tested, or the last ones if the run had no test. A task or a model of your own
        must be declared in this process, unedited: import its script, or give that to `parity.load`.

        Args:
            run_id: The run.
            retrain: Whether to train the run again if the store didn't keep its weights. Without it, the error says
                how long that would take.
        """
        from parity.analysis.trained import trained_module

        record = self._ledger.find(run_id)
        return trained_module(self._run(record), record.result, self._ledger.store, retrain)

    def examples(self, run_id: str, split: str = "validation", count: int | None = None) -> tuple[Any, Any]:
        """Returns the inputs and the targets of a split, as that run saw them.

        Args:
            run_id: The run.
            split: "train", "validation" or "test".
            count: The most to return. By default all that the run was scored on, or its first training batch.
        """
        import torch

        from parity.tasks.source import Source
        from parity.tasks.splits import size_of
        from parity.training.instance import fitted, initial_module, input_dtype

        source = Source(run := self._run(self._ledger.find(run_id)), torch.device("cpu"))
        if split not in (known := ["train", *source.sizes]):
            raise UserError(f"this run has no split {split!r}: {suggest(split, known)}")
        count = count or source.sizes.get(split) or run.settings.get("batch_size", 1)
        if split != "train":
            count = min(count, size_of(getattr(source.data, split)) or count)
        inputs, targets = source.draw(split, 0, count)
        return fitted(inputs, input_dtype(initial_module(run)) if run.optimizer_spec else torch.float32), targets

    def classify(self, run_id: str, inputs: Any, *, retrain: bool = False) -> "numpy.ndarray":
        """Returns the class that a run's module gives to each input.

        For the parity task it takes the images that `parity dataset` writes, and gives them the run's encoding.

        Args:
            run_id: The run.
            inputs: An array or a tensor with one example in each row, or a tuple or a dict of them.
            retrain: As for `model`.
        """
        import torch

        from parity.core.specs import load
        from parity.tasks import batches
        from parity.training.instance import fitted, input_dtype

        record = self._ledger.find(run_id)
        if record.result.curve and record.result.curve[0].val_accuracy is None:
            raise UserError(f"run {record.run_id[:8]} has no classes: call its `model` yourself")
        run, inputs = self._run(record), batches.as_inputs(inputs, "the inputs")
        if run.task_spec.encode:
            inputs = load(run.task_spec.encode)(run, inputs)
        module = self.model(run_id, retrain=retrain)
        call, dtype = batches.caller(module, inputs), input_dtype(module)

        def answers() -> Iterator[torch.Tensor]:
            for start in range(0, len(batches.tensors(inputs)[0]), _EXAMPLES_AT_A_TIME):
                outputs = call(fitted(batches.sliced(inputs, slice(start, start + _EXAMPLES_AT_A_TIME)), dtype))
                if not isinstance(outputs, torch.Tensor) or outputs.ndim != 2 or outputs.shape[1] < 2:
                    raise UserError("this module doesn't give a logit for each class: call its `model` yourself")
                yield outputs.argmax(1)

        with torch.no_grad():
            return torch.cat([torch.zeros(0, dtype=torch.long), *answers()]).numpy()

    def _where(self, where: Choices | None) -> list[Record]:
        return records_where(self._records, Selection.parse([], where or [], None).where)

    def _run(self, record: Record) -> Run:
        """Returns the run of a record, if the user's code that it needs is loaded as it was."""
        settings, short = record.settings, record.run_id[:8]
        for role, registry in REGISTRIES.items():
            if f"{role}_code" not in settings:
                continue
            if not ((part := registry.of(settings)) and part.code):
                raise UserError(
                    f"run {short} needs the {role} {settings[role]}, and a store holds no code: "
                    "declare it here, or give its script as parity.load(store, script=...)"
                )
            part.code.refresh()
            if current_code(role, settings) != settings[f"{role}_code"]:
                raise UserError(
                    f"the {role} {settings[role]}, or what it reads, has changed since run {short}: declare it as it "
                    f"was, or vouch for it with version={settings[f'{role}_code']!r}"
                )
        return make_run(settings)


def _frame(columns: export.Columns) -> "pandas.DataFrame":
    import pandas

    # Left to itself, pandas gives a column that is all empty no numeric type, and sorting by it then fails.
    empty = [
        name for name, column in columns.items() if name.startswith(("train_l", "val_", "test_")) and not any(column)
    ]
    return pandas.DataFrame(columns).astype(dict.fromkeys(empty, float))
