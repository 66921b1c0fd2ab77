# Slurm, in place of the default profile:  brainprep run --slurm,  or  snakemake --workflow-profile profiles/slurm
# Each rule states its own memory, time, threads and GPUs, and a job that runs out of one gets more of it.
executor: slurm
jobs: 100
cores: 64  # for one job at most
max-jobs-per-timespan: 5/1s
latency-wait: 60
slurm-pass-command-as-script: true
keep-going: true
scheduler: greedy
nolock: true
drop-metadata: true

# default-resources:
#   slurm_account: my_project
#   slurm_partition: cpu
#   tmpdir: "'/scratch/local'"  # each node's own disk, if $TMPDIR is not that
# set-resources:
#   train_gpu:
#     slurm_partition: gpu
