"""QC decisions and the store, then the report."""


rule store:
    input:
        after(SCANS, plan.batches),
    output:
        ended("cohort", STORE),
    log:
        "logs/cohort/store.{run}.log",
    retries: retries(TRIES)
    threads: 2
    resources:
        mem_mb=lambda wildcards, attempt: attempt * (2000 + len(plan.scans) // 2),
        runtime=lambda wildcards, attempt: attempt * (30 + len(plan.scans) // 50),
    shell:
        "{brainprep} step store > {log} 2>&1"


rule report:
    input:
        after_cohort(STORE),
    output:
        ended("cohort", REPORT),
    log:
        "logs/cohort/report.{run}.log",
    priority: 1  # QC can be read while models train
    retries: retries(TRIES)
    threads: 1
    resources:
        mem_mb=lambda wildcards, attempt: attempt * (2000 + len(plan.scans) // 5),
        runtime=lambda wildcards, attempt: attempt * (30 + len(plan.scans) // 200),
    shell:
        "{brainprep} step report > {log} 2>&1"
