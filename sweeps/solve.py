"""A network that learns the task, beside its ablations. Takes the options of `parity run`."""

import parity

sweep = parity.protocol.solve

if __name__ == "__main__":
    parity.main(sweep)
