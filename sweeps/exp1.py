"""Experiment 1: seven ImageNet architectures, random and pretrained. Takes the options of `parity run`."""

import parity

sweep = parity.protocol.exp1

if __name__ == "__main__":
    parity.main(sweep)
