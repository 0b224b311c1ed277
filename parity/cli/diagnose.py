"""`parity diagnose`."""
