"""A reference stream's first scans go alone. Each of these rules fails to hold back the scans after it."""


def turn_of(stream, scan):
    """What a scan's job waits for."""
    first = plan.first_scans.get(stream, [scan])
    if scan == first[0]:
        return []
    return marker(plan.token, "after-first-scan" if scan in first else "after-first-scans", stream)


def first_scans_to_wait_for(wildcards):
    """Once the very first has succeeded, the others are like any scan."""
    after_first = checkpoints.after_first_scan.get(**wildcards).output
    if Outcomes(plan, wildcards.stream).has_worked:
        return after_first
    return after(wildcards.stream, plan.first_scans[wildcards.stream])


checkpoint after_first_scan:
    input:
        lambda wildcards: after(wildcards.stream, plan.first_scans[wildcards.stream][:1]),
    output:
        ended("after-first-scan", "{stream}"),
    localrule: True
    container:
        None
    priority: 2
    shell:
        "{on_host} step release {wildcards.stream}"


rule after_first_scans:
    input:
        first_scans_to_wait_for,
    output:
        ended("after-first-scans", "{stream}"),
    localrule: True
    container:
        None
    priority: 2
    shell:
        "{on_host} step release {wildcards.stream}"
