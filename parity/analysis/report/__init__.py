"""The page that answers the paper's two hypotheses, from the ledger alone."""

from parity.analysis.report.page import write_report

__all__ = ["write_report"]
