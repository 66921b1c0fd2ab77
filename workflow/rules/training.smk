"""Each experiment's jobs, which may run side by side, and the collection of their results."""

experiments = {experiment.name: experiment for experiment in settings.experiments}


rule train:
    input:
        after_cohort(STORE),
    output:
        touch(marker(plan, "train", "{name}/{job}")),
    log:
        "logs/train/{name}.{job}.log",
    params:
        experiment=lambda wildcards: experiments[wildcards.name].model_dump_json(),
    threads: lambda wildcards: experiments[wildcards.name].resources.threads
    resources:
        mem_mb=lambda wildcards: experiments[wildcards.name].resources.mem_mb,
        runtime=lambda wildcards: experiments[wildcards.name].resources.runtime,
        gpu=lambda wildcards: experiments[wildcards.name].resources.gpus,
    shell:
        "{brainprep} train-job . {wildcards.job} --experiment {params.experiment:q} > {log} 2>&1"


rule collect:
    input:
        lambda wildcards: [
            marker(plan, "train", f"{wildcards.name}/{job}") for job in experiments[wildcards.name].jobs()
        ],
    output:
        touch(marker(plan, "cohort", model_step("{name}"))),
    log:
        "logs/train/{name}.log",
    params:
        experiment=lambda wildcards: experiments[wildcards.name].model_dump_json(),
        step=lambda wildcards: model_step(wildcards.name),
    threads: 1
    resources:
        mem_mb=lambda wildcards: experiments[wildcards.name].resources.mem_mb,
        runtime=120,
    shell:
        "{brainprep} train-collect . --experiment {params.experiment:q} > {log} 2>&1"
        " && {brainprep} step done {params.step} >> {log} 2>&1"
