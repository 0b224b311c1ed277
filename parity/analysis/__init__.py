"""What the ledger says, as tables, exports and summaries."""
