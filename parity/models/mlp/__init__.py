"""The regression network of Teso-Fz-Betoño et al. (2022), and the remedies that they propose for it."""

from parity.core import work
from parity.core.run import Run
from parity.core.settings import Setting, flag, integer
from parity.core.specs import Model
from parity.core.work import Work


def hidden_sizes(run: Run) -> tuple[int, int]:
    return 100 * run.width, 20 * run.width


def _work(run: Run) -> Work:
    (first, second), branches = hidden_sizes(run), 2 if run.residual else 1
    total = (
        work.dense(run.channels, branches * first)
        .plus(work.dense(first, branches * second))
        .plus(work.dense(second, run.data_shape.outputs))
    )
    return total._replace(fused=not run.batch_norm)


def _conflict(run: Run) -> str | None:
    if len(run.data_shape.inputs or ()) != 1:
        return f"the model mlp takes one vector for each example, which the task {run.task} doesn't give"
    alone = run.batch_norm and run.batch_size == 1
    return "batch_norm needs more than one example in a step: add --set batch_size=79" if alone else None


def _label(run: Run) -> str:
    remedies = [name for name in ("residual", "batch_norm") if run.settings[name]]
    return " ".join([*filter(None, [run.built_in("surface")]), "mlp{}x{}".format(*hidden_sizes(run)), *remedies])


SPECS = [
    Model(
        "mlp",
        f"{__name__}.module:mlp",
        own=(
            Setting("width", integer(1, 64), 1, "Multiplies the hidden layers' 100 and 20 units"),
            Setting("residual", flag, False, "Give each hidden layer a linear shortcut past its ReLU"),
            Setting("batch_norm", flag, False, "Normalise before each ReLU; needs a batch_size above 1"),
        ),
        task="surfaces",
        mixes=("optimizer", "lr", "surface"),
        work=_work,
        label=_label,
        conflict=_conflict,
    )
]
