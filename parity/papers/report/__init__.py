"""The sections that the two papers add to the report: their hypotheses, verdicts, tables and figures."""

from functools import partial

from parity.analysis import report
from parity.papers.report.sections import paper_sections

# Takes the general report's arguments, and adds the papers' sections if it has runs of their tasks.
write_report = partial(report.write_report, sections=paper_sections)

__all__ = ["paper_sections", "write_report"]
