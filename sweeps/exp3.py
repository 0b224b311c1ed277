"""Experiment 3: LSTMs and support vector machines. Takes the options of `parity run`."""

import parity

sweep = parity.protocol.exp3

if __name__ == "__main__":
    parity.main(sweep)
