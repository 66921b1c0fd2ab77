include: "workflow/Snakefile"


# Snakemake does not take its default target from an included file.
rule default:
    default_target: True
    localrule: True
    input:
        rules.all.input,
