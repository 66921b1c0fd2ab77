"""What the workflow's rules do: plan the work, process a scan, and gather the cohort."""
