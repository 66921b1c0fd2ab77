"""Static HTML reports that open from disk: one page for the cohort, and one for each scan."""

from qc.report.scan_page import ScanRecord
from qc.report.write import write_reports

__all__ = ["ScanRecord", "write_reports"]
