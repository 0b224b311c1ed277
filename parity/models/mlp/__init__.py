"""The regression network of Teso-Fz-Betoño et al. (2022), and the remedies that they propose for it."""

from dataclasses import replace

from parity.core import work
from parity.core.registry import DESCENT, SEED, add, with_defaults
from parity.core.run import Model, Run, Task
from parity.core.settings import Setting, choice, flag, integer
from parity.core.work import Work

SURFACES = ("mexican_hat", "ackley", "cross_in_tray", "de_jong_5", "drop_wave")
TRAIN_SIDE, VALIDATION_SIDE = 79, 56
_EPOCHS = 100
# The weights take a few kilobytes, and half a minute to train again.
_TASK = Task(
    "surfaces",
    "parity.tasks.surfaces.data:Surface",
    "Surface {surface}".format_map,
    ("surface", "seed"),
    classifies=False,
    keeps_weights=True,
)


def hidden_sizes(run: Run) -> tuple[int, int]:
    return 100 * run.width, 20 * run.width


def _work(run: Run) -> Work:
    (first, second), branches = hidden_sizes(run), 2 if run.residual else 1
    total = work.dense(2, branches * first).plus(work.dense(first, branches * second)).plus(work.dense(second, 1))
    return total._replace(fused=not run.batch_norm)


def _conflict(run: Run) -> str | None:
    alone = run.batch_norm and run.batch_size == 1
    return "batch_norm needs more than one point in a step: add --set batch_size=79" if alone else None


def _label(run: Run) -> str:
    remedies = [name for name in ("residual", "batch_norm") if run.settings[name]]
    return " ".join([run.surface, "mlp{}x{}".format(*hidden_sizes(run)), *remedies])


add(
    Model(
        "mlp",
        _TASK,
        "parity.models.mlp.module:mlp",
        own=(
            Setting("width", integer(1, 64), 1, "Multiplies the hidden layers' 100 and 20 units"),
            Setting("residual", flag, False, "Give each hidden layer a linear shortcut past its ReLU"),
            Setting("batch_norm", flag, False, "Normalise before each ReLU; needs a batch_size above 1"),
        ),
        common=(
            *with_defaults(
                DESCENT,
                optimizer="momentum_0.01",
                lr=0.01,
                batch_size=1,
                train_images=_EPOCHS * TRAIN_SIDE**2,
                # The errors that training reaches are below the resolution of bf16.
                precision="float32",
            ),
            Setting("surface", choice(SURFACES), SURFACES[0], "The function to fit"),
            Setting("eval_images", integer(1, VALIDATION_SIDE**2), VALIDATION_SIDE**2, "Validation points"),
            replace(SEED, help="Chooses the starting weights and the order of the points"),
        ),
        mixes=("optimizer", "lr", "surface"),
        work=_work,
        label=_label,
        conflict=_conflict,
    )
)
