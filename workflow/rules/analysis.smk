"""The statistics, norms and tables that the config declares. One of a brain-age gap waits for its model."""


def analysis_needs(wildcards):
    model = getattr(settings.analyses[wildcards.step], "gap_model", None)
    return after_cohort(STORE, model_step(model))


rule analysis:
    input:
        analysis_needs,
    output:
        ended("cohort", "{step}"),
    wildcard_constraints:
        step=r"(stats|norms|tables)-[\w.-]+",
    log:
        "logs/cohort/{step}.{run}.log",
    retries: retries(TRIES)
    threads: 2
    resources:
        mem_mb=lambda wildcards, attempt: attempt * 4000,
        runtime=lambda wildcards, attempt: attempt * (60 + len(plan.scans) // 20),
    shell:
        "{brainprep} step analysis {wildcards.step} > {log} 2>&1"
