"""Quality control: per-scan measures, cohort decisions and HTML reports."""
