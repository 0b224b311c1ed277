"""Experiment 2: the grid of 1,296 convolutional networks. Takes the options of `parity run`."""

import parity

sweep = parity.protocol.exp2

if __name__ == "__main__":
    parity.main(sweep)
