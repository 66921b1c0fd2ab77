from brainprep.cli.main import main

main()
