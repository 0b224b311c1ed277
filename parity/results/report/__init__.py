"""The page that answers the paper's two hypotheses, from the ledger alone."""

from parity.results.report.page import write_report

__all__ = ["write_report"]
