"""How many distinct images does the recipe need?"""

import parity

grid = parity.protocol.recipe.set(train_set=[5_000, 100_000], eval_images=2_000, seed=range(2))
sweep = parity.Sweep("fixed_set", grid, follow_up_trials=0)

if __name__ == "__main__":
    parity.main(sweep)
