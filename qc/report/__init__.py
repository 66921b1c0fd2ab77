"""Static HTML reports that open from disk: one page for the cohort, and one for each scan."""

from typing import TYPE_CHECKING

from featurestore.lazy import lazy_names

if TYPE_CHECKING:
    from qc.report.scan_page import ScanRecord
    from qc.report.write import write_reports

__all__ = ["ScanRecord", "write_reports"]
__getattr__ = lazy_names(__name__, {"ScanRecord": "scan_page", "write_reports": "write"})
