"""The experiments of Stabinger, Peer and Rodríguez-Sánchez (2020), as sweeps."""

from parity.sweep.declaration import Sweep, grid

LEARNING_RATES = [1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6]
OPTIMIZERS = ["ranger", "adam", "sgd"]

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

# A slice of Experiment 2 on a short budget, beside a control that is known to be learnable.
_short = exp2.grid.set(kernel_size=3, kernels=8, fc_layers=1, fc_units=8, train_images=51_200, eval_images=2_000)
demo = Sweep("demo", _short.set(conv_layers=[0, 1, 2]) + _short.set(conv_layers=1, patch_size=1))

SWEEPS = {sweep.name: sweep for sweep in (demo, exp2)}
