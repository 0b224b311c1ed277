"""The papers' experiments, as sweeps."""

from typing import Any

from parity.core.registry import REGISTRIES
from parity.sweep import declaration
from parity.sweep.declaration import Grid, Sweep
from parity.sweep.expansion import as_axis


def _built_in(**settings: Any) -> dict[str, Any]:
    """Returns settings that name the built-in parts, even if a script has since taken their names."""
    return {
        name: [REGISTRIES[name].built_in[each] for each in as_axis(name, values)] if name in REGISTRIES else values
        for name, values in settings.items()
    }


def grid(**settings: Any) -> Grid:
    return declaration.grid(**_built_in(**settings))


LEARNING_RATES = [1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
OPTIMIZERS = ["ranger", "adam", "sgd"]

# Stabinger, Peer and Rodríguez-Sánchez (2020), section 4.2.

exp1 = Sweep(
    "exp1",
    grid(
        model=["vgg16", "vgg19", "resnet18", "resnet34", "resnet50", "inception_v4", "efficientnet_b0"],
        pretrained=[False, True],
        optimizer=OPTIMIZERS,
        lr=LEARNING_RATES,
    ),
)

exp2 = Sweep(
    "exp2",
    grid(
        model="cnn",
        conv_layers=[0, 1, 2, 3, 4],
        kernel_size=[1, 3, 5, 7],
        kernels=[8, 16, 32, 64, 512],
        fc_layers=[0, 1, 2, 3],
        fc_units=[8, 64, 128, 512, 1024],
        optimizer=OPTIMIZERS,
        lr=LEARNING_RATES,
    ),
)

exp3 = Sweep(
    "exp3",
    grid(
        model="lstm",
        reads=["rows", "pixels"],
        hidden=[32, 128, 512],
        lstm_layers=[1, 2],
        bidirectional=[False, True],
        optimizer=OPTIMIZERS,
        lr=LEARNING_RATES,
    )
    + grid(
        model="svm",
        svm_kernel=["linear", "poly", "rbf"],
        degree=[2, 3, 9],
        gamma_scale=[0.1, 1, 10],
        c=[0.1, 1, 10, 100],
    ),
)

exp4 = Sweep("exp4", (exp1.grid + exp2.grid + exp3.grid).set(pre_attention=True))

# Section 3.3.
preliminary = Sweep(
    "preliminary",
    (
        grid(model="pooled_cnn", conv_layers=[1, 2, 3], kernels=[16, 64], fc_layers=[1, 2], fc_units=128)
        + grid(model="pooled_cnn", conv_layers=2, first_kernels=512, kernels=64, fc_layers=1, fc_units=512)
        + grid(model="handcrafted", init="he")
        + grid(model=["vgg16", "resnet18", "resnet50", "googlenet"], pretrained=[False, True])
    ).set(**_built_in(optimizer=["ranger", "radam"]), lr=LEARNING_RATES, train_set=[100_000, "unlimited"]),
)

# A slice of Experiment 2 on a short budget, beside a control that is known to be learnable.
_short = exp2.grid.set(kernel_size=3, kernels=8, fc_layers=1, fc_units=64, train_images=51_200, eval_images=2_000)
demo = Sweep("demo", _short.set(conv_layers=[0, 1, 2]) + _short.set(conv_layers=1, patch_size=1))

# Ours: a network that learns the task from random weights. studies/search.py and shortlist.py chose it, on seed 100.
recipe = grid(
    conv_layers=2, kernels=512, pointwise_kernels=32, head="max", init="sparse", init_shift=0.6, fc_units=64
).set(lr=3e-3, batch_size=64, train_images=38_400, evals=6, always_test=True)
# Each takes one ingredient away, and stops at the evaluation by which the recipe has passed 99% on every seed.
_ablations = recipe.set(init=["he", "signs", "shifted"]) + recipe.set(head="flatten") + recipe.set(conv_layers=1)
_shorter = {"train_images": 25_600, "evals": 4, "eval_images": 2_000}
solve = Sweep(
    "solve",
    (recipe + _ablations.set(**_shorter)).set(pre_attention=[False, True], seed=range(5)),
    follow_up_trials=0,
)

# Teso-Fz-Betoño et al. (2022): their network, then each remedy that they propose.
_fit = grid(model="mlp", surface=["mexican_hat", "ackley", "cross_in_tray", "de_jong_5", "drop_wave"], seed=range(5))
surfaces = Sweep(
    "surfaces",
    # Batch norm needs batches, so it has a plain twin with the same batch size.
    _fit + _fit.set(residual=True) + _fit.set(width=2) + _fit.set(batch_norm=[True, False], batch_size=79),
)

SWEEPS = {sweep.name: sweep for sweep in (demo, preliminary, exp1, exp2, exp3, exp4, solve, surfaces)}
