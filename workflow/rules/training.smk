"""Each experiment's jobs, which may run side by side, and the collection of their results."""

import re

experiments = {experiment.name: experiment for experiment in settings.experiments}


rule train:
    input:
        after_cohort(STORE),
    output:
        ended("train", "{name}/{job}"),
    log:
        "logs/train/{name}.{job}.{run}.log",
    params:
        experiment=lambda wildcards: experiments[wildcards.name].model_dump_json(),
    retries: retries(TRIES)  # training resumes from its checkpoint
    threads: lambda wildcards: experiments[wildcards.name].resources.threads
    resources:
        mem_mb=lambda wildcards, attempt: attempt * experiments[wildcards.name].resources.mem_mb,
        runtime=lambda wildcards: experiments[wildcards.name].resources.runtime,
        gpu=lambda wildcards: experiments[wildcards.name].resources.gpus,
    shell:
        "{brainprep} train-job . {wildcards.job} --experiment {params.experiment:q} > {log} 2>&1"


# Under a name of their own, the jobs that want a GPU can be given a partition of their own.
use rule train as train_gpu with:
    wildcard_constraints:
        name="|".join(re.escape(e.name) for e in settings.experiments if e.resources.gpus) or "(?!)",


ruleorder: train_gpu > train


rule collect:
    input:
        lambda wildcards: after(f"train/{wildcards.name}", experiments[wildcards.name].jobs()),
    output:
        ended("cohort", model_step("{name}")),
    log:
        "logs/train/{name}.{run}.log",
    params:
        experiment=lambda wildcards: experiments[wildcards.name].model_dump_json(),
        step=lambda wildcards: model_step(wildcards.name),
    retries: retries(TRIES)
    threads: 1
    resources:
        mem_mb=lambda wildcards, attempt: attempt * experiments[wildcards.name].resources.mem_mb,
        runtime=120,
    shell:
        "{brainprep} train-collect . --experiment {params.experiment:q} > {log} 2>&1"
        " && {brainprep} step done {params.step} >> {log} 2>&1"
