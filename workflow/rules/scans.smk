"""For each scan, one rule a stream and one for QC. A bad scan is a record with a reason, not a failed job."""

for order, stream in enumerate(settings.streams):

    rule:
        name:
            stream
        input:
            lambda wildcards, stream=stream: after(before(stream), wildcards.scan),
        output:
            touch(marker(plan, stream, "{scan}")),
        log:
            f"logs/{stream}/{{scan}}.log",
        params:
            stream=stream,
        priority: order  # finish scans before starting more
        threads: scan_threads(plan, workflow.cores if workflow.local_exec else 1)
        resources:
            mem_mb=lambda wildcards, attempt, stream=stream: attempt
            * scan_memory_mb(plan.scans[wildcards.scan].path, stream),
            runtime=30,
        shell:
            "{brainprep} step stream {params.stream} {wildcards.scan} > {log} 2>&1"
            " || {brainprep} step died {params.stream} {wildcards.scan} $? >> {log} 2>&1"


rule measure:
    input:
        lambda wildcards: after(settings.streams, wildcards.scan),
    output:
        touch(marker(plan, MEASURE, "{scan}")),
    log:
        "logs/measure/{scan}.log",
    priority: len(settings.streams)
    threads: 1
    resources:
        mem_mb=lambda wildcards: scan_memory_mb(plan.scans[wildcards.scan].path, "quasiraw"),
        runtime=10,
    shell:
        # QC excludes a scan that it could not measure, and says so.
        "{brainprep} step measure {wildcards.scan} > {log} 2>&1 || true"
