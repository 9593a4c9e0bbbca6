from mapfold.cli.main import main

main()
