"""Each experiment's jobs, which may run side by side, and the collection of their results.

An experiment that starts from another waits for that one's collection.
"""

import re

experiments = {experiment.name: experiment for experiment in settings.experiments}


def names_of(chosen):
    """A pattern for the names of some experiments."""
    return "|".join(re.escape(e.name) for e in settings.experiments if chosen(e)) or "(?!)"


rule train:
    input:
        lambda wildcards: after_cohort(STORE, *map(model_step, experiments[wildcards.name].needs)),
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
        nodes=1,  # torchrun --standalone cannot use GPUs on two nodes
    shell:
        "{brainprep} train-job . {wildcards.job} --experiment {params.experiment:q} > {log} 2>&1"


use rule train as pretrain with:
    wildcard_constraints:
        name=names_of(lambda experiment: experiment.objective),


# Under a name of their own, the jobs that want a GPU can be given a partition of their own.
use rule train as train_gpu with:
    wildcard_constraints:
        name=names_of(lambda experiment: experiment.resources.gpus),


ruleorder: train_gpu > pretrain > train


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
