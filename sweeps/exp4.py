"""Experiment 4: Experiments 1 to 3 with pre-attention. Takes the options of `parity run`."""

import parity

sweep = parity.protocol.exp4

if __name__ == "__main__":
    parity.main(sweep)
