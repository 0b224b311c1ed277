"""Every model family on the patch_size=1 control, with and without pre-attention.

Each should beat chance, which shows that "at chance" on the paper's task isn't a broken pipeline.
"""

import parity
from parity import grid

small = {"train_images": 51_200, "eval_images": 500, "lr": 3e-3}
families = (
    grid(model="cnn", kernels=8, fc_units=64, **small)
    + grid(model="pooled_cnn", conv_layers=2, kernels=16, fc_units=64, **small)
    + grid(model="handcrafted", optimizer="sgd", lr=1e-9, train_images=1280, eval_images=500)
    + grid(model="lstm", reads="rows", hidden=32, lr=1e-2, train_images=307_200, eval_images=500)
    + grid(model="svm", svm_kernel="poly", degree=2, c=10, train_set=10_000, eval_images=500)
    + grid(model="resnet18", pretrained=True, lr=1e-4, batch_size=16, train_images=640, evals=1, eval_images=40)
)
sweep = parity.Sweep("controls", families.set(patch_size=1, pre_attention=[False, True]), follow_up_trials=0)

if __name__ == "__main__":
    parity.main(sweep)
