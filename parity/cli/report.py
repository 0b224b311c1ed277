"""`parity report`."""
