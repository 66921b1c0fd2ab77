from brainprep.workflow.job_server import become_job

become_job()

from brainprep.cli.main import main  # noqa: E402 - a job that the server takes over needs none of this

main()
