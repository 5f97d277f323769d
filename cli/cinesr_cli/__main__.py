from cinesr_cli.main import main

main()
