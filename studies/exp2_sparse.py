"""Does the sparse start help Experiment 2's own architectures? A slice: 3×3 kernels and one hidden layer."""

import parity

_slice = parity.protocol.exp2.grid.set(kernel_size=3, fc_layers=1, fc_units=[8, 64], optimizer="adam", lr=1e-3)
grid = (
    _slice.set(conv_layers=1, kernels=[16, 64])
    + _slice.set(conv_layers=1, kernels=512, fc_units=8)
    + _slice.set(conv_layers=2, kernels=16)
)
sweep = parity.Sweep(
    "exp2_sparse",
    grid.set(init="sparse", train_images=102_400, eval_images=2_000, evals=4, always_test=True),
    follow_up_trials=0,
)

if __name__ == "__main__":
    parity.main(sweep)
