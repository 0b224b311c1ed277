"""The two winners of `search.py`, each widened to Experiment 2's 512 kernels and tried on both kinds of image."""

import parity

_shared = parity.grid(conv_layers=2, kernels=512, pointwise_kernels=32, head="max", init="sparse", fc_units=64)
winners = _shared.set(init_shift=0.6, lr=3e-3, batch_size=64) + _shared.set(init_shift=0.657, lr=1.455e-3)
sweep = parity.Sweep(
    "shortlist",
    winners.set(train_images=25_600, eval_images=2_000, evals=4, seed=100, pre_attention=[False, True]),
    follow_up_trials=0,
)

if __name__ == "__main__":
    parity.main(sweep)
