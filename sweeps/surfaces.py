"""Five surfaces, each fitted plainly and with three remedies, on five seeds. Takes the options of `parity run`."""

import parity

sweep = parity.protocol.surfaces

if __name__ == "__main__":
    parity.main(sweep)
