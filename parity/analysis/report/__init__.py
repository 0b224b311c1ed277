"""The report: one HTML page about the runs of any task, made from the ledger alone."""

from parity.analysis.report.page import write_report

__all__ = ["write_report"]
