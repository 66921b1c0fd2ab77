"""QC decisions and the store, then the report."""


rule store:
    input:
        [marker(plan, MEASURE, scan) for scan in plan.scan_jobs[MEASURE]],
    output:
        touch(marker(plan, "cohort", STORE)),
    log:
        "logs/cohort/store.log",
    threads: 2
    resources:
        mem_mb=2000 + len(plan.scans) // 2,
        runtime=30 + len(plan.scans) // 50,
    shell:
        "{brainprep} step store > {log} 2>&1"


rule report:
    input:
        after_cohort(STORE),
    output:
        touch(marker(plan, "cohort", REPORT)),
    log:
        "logs/cohort/report.log",
    priority: 1  # QC can be read while models train
    threads: 1
    resources:
        mem_mb=2000 + len(plan.scans) // 5,
        runtime=30 + len(plan.scans) // 200,
    shell:
        "{brainprep} step report > {log} 2>&1"
