"""The Optuna search that chose the recipes of `solve`: one start and one budget, with and without pre-attention."""

import parity

# So few images that hardly a trial reaches 100%, which leaves the search something to rank. `solve` has other seeds.
start = parity.grid(
    conv_layers=2, kernels=192, pointwise_kernels=32, head="max", init="sparse", fc_units=64, lr=3e-3, batch_size=64
).set(train_images=25_600, eval_images=2_000, evals=4, seed=100, pre_attention=[False, True])
sweep = parity.Sweep("search", start)

if __name__ == "__main__":
    parity.main(sweep)
