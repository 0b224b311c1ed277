"""Where results are kept: the files, the lock on them, and the ledger."""
