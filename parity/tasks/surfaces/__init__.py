"""The five regression surfaces of Teso-Fz-Betoño et al. (2022), and their settings."""

from parity.core.settings import Setting, choice, integer
from parity.core.specs import DataShape, Task, with_defaults
from parity.core.training_settings import SEED, TRAINING

SURFACES = ("mexican_hat", "ackley", "cross_in_tray", "de_jong_5", "drop_wave")
TRAIN_SIDE, VALIDATION_SIDE = 79, 56
_EPOCHS = 100

SPECS = [
    Task(
        "surfaces",
        f"{__name__}.data:surface",
        own=(
            Setting("surface", choice(SURFACES), SURFACES[0], "The function to fit"),
            Setting("eval_images", integer(1, VALIDATION_SIDE**2), VALIDATION_SIDE**2, "Validation points"),
            SEED,
        ),
        overrides=with_defaults(
            TRAINING,
            optimizer="momentum_0.01",
            lr=0.01,
            batch_size=1,
            train_images=_EPOCHS * TRAIN_SIDE**2,
            # The errors that training reaches are below the resolution of bf16.
            precision="float32",
        ),
        shape=lambda _: DataShape((2,), 1),
        label="Surface {surface}".format_map,
        stream=("surface", "seed"),
        pictures=f"{__name__}.pictures",
    )
]
