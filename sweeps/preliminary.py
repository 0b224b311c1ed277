"""The paper's preliminary experiments. Takes the options of `parity run`."""

import parity

sweep = parity.protocol.preliminary

if __name__ == "__main__":
    parity.main(sweep)
