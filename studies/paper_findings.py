"""The paper's preliminary findings (section 3.3), on networks that one CPU core can train."""

import parity

wide = parity.grid(conv_layers=0, fc_layers=3, fc_units=512, optimizer="radam", batch_size=256, evals=15).set(
    train_images=1_500_000, train_set=[100_000, "unlimited"]
)
# Its fourth layer is a single ReLU. On seed 0 that starts dead, and on seed 4 it starts active on every image.
handcrafted = parity.grid(
    model="handcrafted", init="he", optimizer=["ranger", "radam"], lr=parity.protocol.LEARNING_RATES
).set(train_images=102_400, evals=2, seed=[0, 4])
sweep = parity.Sweep("paper_findings", wide + handcrafted, follow_up_trials=0)

if __name__ == "__main__":
    parity.main(sweep)
