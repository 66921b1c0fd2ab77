import os

from brainprep.workflow.job_server import become_job

# Idle OpenMP threads otherwise spin so long that a job takes 2.5 times as long on a busy machine.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
become_job()

from brainprep.cli.main import main  # noqa: E402 - a job that the server takes over needs none of this

main()
